"""`chart.py RESULTS IMAGE` draws what scripts/bench printed."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

PANELS = {
    "drain_per_s": "Drain, jobs/s (more is better)",
    "latency_p50_ms": "Enqueue to start, p50 ms (less is better)",
    "idle_pss_mb": "Idle memory, MB (less is better)",
}

lines = map(json.loads, Path(sys.argv[1]).read_text().splitlines())
rows = sorted((row for row in lines if row["part"] == "peers"), key=lambda row: row["drain_per_s"])
names = [row["case"] for row in rows]
colours = ["#1f6feb" if name == "scribe-worker" else "#afb8c1" for name in names]
figure = Figure(figsize=(11, 3.2), layout="constrained")
for axes, (field, title) in zip(figure.subplots(1, 3, sharey=True), PANELS.items(), strict=True):
    bars = axes.barh(names, [row[field] for row in rows], color=colours)
    axes.bar_label(bars, fmt="{:,.1f}" if "ms" in field else "{:,.0f}", padding=3)
    axes.set_title(title, fontsize=10, loc="left")
    axes.margins(x=0.2)
    axes.set_xticks([])
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
figure.savefig(sys.argv[2], dpi=110, metadata={"Software": None})
