"""`top`: `status`, live, with rates, slots and the latest failures."""

import asyncio
import time
from collections import deque
from contextlib import suppress

import click
from rich.console import Group, RenderableType
from rich.live import Live

from scribe_worker._backend import Backend
from scribe_worker._kit import output
from scribe_worker.cli import status
from scribe_worker.cli.root import settings_with
from scribe_worker.cli.session import with_backend
from scribe_worker.errors import PublicError, Unavailable

RATE_SAMPLES = 6


def rates(recent: deque[status.Snapshot]) -> dict[str, float]:
    """Runs a second, from each replica's first and last report, by that replica's own clock."""
    found = {"completed": 0.0, "failed": 0.0, "crashed": 0.0}
    first = {r.replica: r for snapshot in reversed(recent) for _, r in snapshot.replicas}
    for _, last in recent[-1].replicas:
        if (seconds := last.uptime - first[last.replica].uptime) > 0:
            for name in found:
                found[name] += (last.totals[name] - first[last.replica].totals[name]) / seconds
    return found


def render(recent: deque[status.Snapshot]) -> RenderableType:
    snapshot = recent[-1]
    speeds = "  ".join(f"{name} {rate:.1f}/s" for name, rate in rates(recent).items())
    title = f"realm {snapshot.realm}  {time.strftime('%H:%M:%S')}  {speeds}"
    parts: list[RenderableType] = [output.text(title, "bold reverse"), "", status.render(snapshot)]
    reports = [report for _, report in snapshot.replicas]
    if failures := [each for report in reports for each in report.failures[::-1]][:5]:
        rows = ((f"{type} {key[:40]}", output.text(why, "red")) for type, key, why in failures)
        parts += ["", output.table(("FAILED LATELY", "WHY"), rows)]
    slots = [
        (f"{report.host}:{report.pid}", number, output.span(slot.seconds), slot.type, slot.key[:40])
        for report in reports
        for number, slot in enumerate(report.slots, 1)
        if slot is not None
    ]
    if slots:
        parts += ["", output.table(("RUNNING ON", ">SLOT", ">FOR", "TYPE", "KEY"), slots)]
    return Group(*parts)


@click.command()
@click.option("--queue", metavar="NAME", help="Look for replicas here too, even if it has no jobs.")
def top(queue: str | None) -> None:
    """Watch replicas, slots, backlog, rates and failures. Ctrl-C leaves."""
    console = output.console()
    if not console.is_terminal:
        raise PublicError("`top` needs a terminal; use `scribe-worker status` in scripts.")

    async def watch(servers: Backend) -> None:
        recent: deque[status.Snapshot] = deque(maxlen=RATE_SAMPLES)
        with Live(console=console, screen=True, auto_refresh=False) as live:
            while True:
                began = time.monotonic()
                try:
                    recent.append(await status.take(servers))
                    live.update(render(recent), refresh=True)
                except Unavailable as error:
                    live.update(output.text(error, "red"), refresh=True)
                # Watching a large backlog must not slow its drain.
                await asyncio.sleep(max(1, 9 * min(1, time.monotonic() - began)))

    with suppress(KeyboardInterrupt):
        with_backend(settings_with(queue=queue), watch)
