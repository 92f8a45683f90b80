"""Measures scribe-worker beside its peers, and prints one JSON line for each case.

Use a quiet machine, and compare figures only within one run. All parts take about 40 minutes.
"""

import argparse
import json
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial

from bench import dispatch, measures
from bench.lab import HERE, OURS, PEERS, peers_python

Cases = dict[str, Callable[[], dict[str, float]]]

PARTS = ("peers", "large", "cpu", "wiped", "slots", "dispatch", "proposals")
LARGE = (OURS, "celery", "dramatiq-prefetch", "pgqueuer-defaults")


def compare(name: str) -> dict[str, float]:
    single = measures.single_wakes() if name == OURS else {}
    return measures.drain(name) | single | measures.idle(name)


def proposals() -> dict[str, float]:
    output = subprocess.check_output([sys.executable, "-m", "bench.proposals"])
    return {name: x for name, x in json.loads(output).items() if isinstance(x, int | float)}


def cases(part: str, peers: list[str]) -> Cases:
    return {
        "peers": {name: partial(compare, name) for name in peers},
        "large": {name: partial(measures.drain, name, 50_000) for name in peers if name in LARGE},
        "cpu": {OURS: measures.cpu_per_job},
        "wiped": {f"rate {rate}": partial(measures.wiped, rate) for rate in (100, 0)},
        "slots": {OURS: measures.slots_busy},
        "dispatch": {
            f"{count} {rows}": partial(dispatch.cost, rows, count)
            for rows, size in dispatch.SIZES.items()
            for count in (1000, size)
        },
        "proposals": {OURS: proposals},
    }[part]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--runs", type=int, default=3, help="runs to take the median of (3)")
    parser.add_argument("--chart", metavar="PNG", help="also draw the part `peers`")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as on Ctrl-C.

    with tempfile.NamedTemporaryFile("w", buffering=1) as results:
        for part in options.parts:
            todo = cases(part, options.peers)
            # Round by round, so that a drift in the machine's speed touches every case alike.
            # A dispatch case is already a median of many rounds.
            runs = 1 if part == "dispatch" else options.runs
            rounds = [{case: run() for case, run in todo.items()} for _ in range(runs)]
            for case in todo:
                samples = {
                    name: [round(each[case][name], 2) for each in rounds]
                    for name in rounds[0][case]
                }
                medians = {name: statistics.median(values) for name, values in samples.items()}
                line = json.dumps({"part": part, "case": case, **medians, "runs": samples})
                for file in (sys.stdout, results):
                    print(line, file=file, flush=True)
        if options.chart:
            draw = [peers_python(), str(HERE / "chart.py"), results.name, options.chart]
            subprocess.run(draw, check=True)


main()
