"""`status`: the realm's backlog and replicas."""

import click
import msgspec
from rich.console import Group, RenderableType

from scribe_worker._backend import Backend
from scribe_worker._kit import output
from scribe_worker._queue.protocol import Report
from scribe_worker._store.protocol import Backlog, is_paused
from scribe_worker.cli.root import settings_with
from scribe_worker.cli.session import with_backend
from scribe_worker.errors import ConfigError, Unavailable


class Snapshot(msgspec.Struct):
    realm: str
    paused: list[str]
    backlogs: list[Backlog]
    replicas: list[tuple[str, Report]] = []  # Each with its queue.
    running: dict[tuple[str, str], int] = {}  # By queue and type.
    valkey_error: str | None = None


async def take(servers: Backend) -> Snapshot:
    lanes = await servers.store.controls.types()
    snapshot = Snapshot(
        servers.settings.realm,
        (await servers.store.jobs.read()).paused,
        await servers.store.controls.backlogs(lanes),
    )
    try:
        for queue in sorted({servers.settings.queue, *(queue for queue, _ in lanes)}):
            reports = await servers.queue(queue).survey()
            snapshot.replicas += [(queue, report) for report in reports]
            for report in reports:
                for type, count in (report.running or {}).items():
                    snapshot.running[queue, type] = snapshot.running.get((queue, type), 0) + count
    except (Unavailable, ConfigError) as error:
        snapshot.valkey_error = str(error)
    for backlog in snapshot.backlogs:
        backlog.due = max(0, backlog.due - snapshot.running.get((backlog.queue, backlog.type), 0))
    return snapshot


def render(snapshot: Snapshot) -> RenderableType:
    parts: list[RenderableType] = []
    if snapshot.valkey_error:
        parts.append(output.text(snapshot.valkey_error, "red"))
    if snapshot.paused:
        paused = ", ".join(entry.replace(":", " ", 1) for entry in snapshot.paused)
        parts.append(output.text(f"Paused: {paused}", "yellow"))
    parts += [""] * bool(parts)
    parts += [_backlogs(snapshot) if snapshot.backlogs else "No jobs.", ""]
    parts.append(_replicas(snapshot) if snapshot.replicas else "No replica is running.")
    return Group(*parts)


def _backlogs(snapshot: Snapshot) -> RenderableType:
    headings = (
        "QUEUE",
        "TYPE",
        ">DUE",
        ">RUNNING",
        ">LATER",
        ">RETRYING",
        ">PARKED",
        ">OLDEST DUE",
    )
    rows = []
    for each in snapshot.backlogs:
        paused = is_paused(snapshot.paused, each.queue, each.type)
        # Rows are counted earliest first, so a capped count is exact up to the last kind seen.
        more = "+" * each.capped
        more_later = more * (not each.parked)
        rows.append(
            (
                each.queue,
                output.text(each.type, "yellow" * paused),
                f"{each.due}{more_later * (not each.scheduled + each.retrying)}",
                snapshot.running.get((each.queue, each.type), 0),
                f"{each.scheduled}{more_later}",
                output.text(f"{each.retrying}{more_later}", "red" * bool(each.retrying)),
                f"{each.parked}{more}",
                output.span(each.lag) if each.due else "",
            )
        )
    table = output.table(headings, rows)
    if any(each.capped for each in snapshot.backlogs):
        return Group(table, output.text("+ only the earliest later jobs are told apart", "dim"))
    return table


def _replicas(snapshot: Snapshot) -> RenderableType:
    rows = (
        (
            f"{report.host}:{report.pid}" + " (draining)" * report.draining,
            queue,
            f"{sum(slot is not None for slot in report.slots)}/{len(report.slots)}",
            output.span(report.uptime),
            *(report.totals[name] for name in ("completed", "failed", "crashed")),
        )
        for queue, report in snapshot.replicas
    )
    return output.table(("REPLICA", "QUEUE", ">BUSY", ">UP", ">DONE", ">FAILED", ">CRASHED"), rows)


@click.command()
@click.option("--queue", metavar="NAME", help="Look for replicas here too, even if it has no jobs.")
@output.json_option
def status(queue: str | None, as_json: bool) -> int:
    """Show the backlog by queue and type, the replicas, and what is paused."""
    snapshot = with_backend(settings_with(queue=queue), take)
    if as_json:
        shown = ("host", "pid", "draining", "uptime", "slots", "totals")
        backlogs = [
            {**msgspec.to_builtins(b), "running": snapshot.running.get((b.queue, b.type), 0)}
            for b in snapshot.backlogs
        ]
        replicas = [
            {"queue": queue, **{name: getattr(report, name) for name in shown}}
            for queue, report in snapshot.replicas
        ]
        output.print_json(
            {
                "realm": snapshot.realm,
                "paused": snapshot.paused,
                "backlog": backlogs,
                "replicas": replicas,
                "valkeyError": snapshot.valkey_error,
            }
        )
    else:
        output.console().print(render(snapshot))
    return int(snapshot.valkey_error is not None)
