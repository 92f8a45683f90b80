"""`scribe-worker jobs`: wake, list, inspect and steer single jobs."""

import json
import sys
from datetime import datetime
from typing import Any, Literal

import click
import msgspec

from scribe_worker import _loading, _steering
from scribe_worker._backend import Backend
from scribe_worker._kit import output
from scribe_worker._model import failure, validation
from scribe_worker.cli.root import settings_with
from scribe_worker.cli.session import with_backend
from scribe_worker.cli.wake import wake
from scribe_worker.errors import ConfigError, PublicError
from scribe_worker.records import NEVER, Event, Failure, JobId, JobRecord, JobState
from scribe_worker.settings import Settings
from scribe_worker.text import printable

STATES = [state.value for state in JobState]


@click.group()
def jobs() -> None:
    """Wake, list, inspect and steer jobs."""


jobs.add_command(wake)


@jobs.command("list")
@click.option("--type", help="Only this type.")
@click.option("--state", type=click.Choice(STATES), help="Only jobs in this state.")
@click.option("--queue", metavar="NAME", help="Only this queue.")
@output.json_option
def list_(type: str | None, state: str | None, queue: str | None, as_json: bool) -> None:
    """List the realm's jobs, by type and key."""
    if type is not None:
        validation.check_name("type", type)

    async def work(servers: Backend) -> None:
        columns = _Columns()
        if state == JobState.RUNNING:  # Only the queue knows, so it must answer.
            await servers.queue(servers.settings.queue).survey()
        after = None
        while True:
            page = await servers.store.records.page(None, type, after, 1000)
            now = await servers.store.jobs.now()
            found = [
                (job, job.state)
                for job in await _steering.with_running(servers, page.items)
                if queue in (None, job.queue) and state in (None, job.state)
            ]
            if as_json:
                for job, found_state in found:
                    output.print_json(_as_object(job, found_state))
            else:
                columns.print([_as_row(job, found_state, now) for job, found_state in found])
            if (after := page.after) is None:
                break
        if not as_json and not columns.widths:
            print("No jobs match." if type or state or queue else "No jobs.")

    with_backend(settings_with(), work)


class _Columns:
    """A table that prints as it goes, taking its widths from the first rows."""

    HEADINGS = ("TYPE", "KEY", "QUEUE", "STATE", "DUE", "ATTEMPTS", "FAILURE")

    def __init__(self) -> None:
        self.widths: list[int] = []

    def print(self, rows: list[tuple[str, ...]]) -> None:
        if rows and not self.widths:
            rows = [self.HEADINGS, *rows]
            self.widths = [min(48, max(map(len, column))) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(map(str.ljust, row, self.widths)).rstrip())


def _as_row(job: JobRecord, state: str, now: datetime) -> tuple[str, ...]:
    due = "never" if job.run_at >= NEVER else output.relative(job.run_at, now)
    why = job.failure and (job.failure.code or job.failure.error_class)
    cells = (job.type, job.key, job.queue, state, due, str(job.attempts), why or "")
    return tuple(map(printable, cells))


def _as_object(job: JobRecord, state: str) -> dict[str, Any]:
    return {**msgspec.to_builtins(job), "state": state}


@jobs.command()
@click.argument("type")
@click.argument("key")
@click.option("--app", metavar="MODULE:ATTR", help="The app whose remedies to show.")
@output.json_option
def show(type: str, key: str, app: str | None, as_json: bool) -> None:
    """Show a job, why it fails, how to fix that, and its history."""
    settings, id = settings_with(app=app), JobId.checked(type, key)

    async def work(servers: Backend) -> tuple[JobRecord | None, str, datetime, list[Event]]:
        job = await servers.store.records.get(id)
        if job is not None:
            [job] = await _steering.with_running(servers, [job])
        state = job.state if job else "retired"
        return job, state, await servers.store.jobs.now(), await servers.store.history.of(id)

    job, state, now, history = with_backend(settings, work)
    if job is None and not history:
        raise _no_such_job(id)
    remedy = job and _remedy(settings, job)
    if as_json:
        fields = _as_object(job, state) if job else {"type": type, "key": key, "state": state}
        output.print_json({**fields, "remedy": remedy, "history": history})
        return

    facts = {"Job": f"{type} {key}", "State": state}
    if job is not None:
        facts |= {
            "Queue": job.queue,
            "Due": "never"
            if job.run_at >= NEVER
            else f"{output.relative(job.run_at, now)} ({_at(job.run_at)})",
            "Payload": json.dumps(job.payload, ensure_ascii=False),
            "Attempts": str(job.attempts),
            "Last error": job.last_error or "",
            "Failure": failure.summary(job.failure) if job.failure else "",
            "Message": (job.failure and job.failure.message) or "",
        }
    for name, fact in facts.items():
        if fact:
            print(f"{name:<11} {printable(fact)}")
    if remedy:  # Never wrapped, so that its commands can be copied.
        print("\nRemedy", *(f"  {printable(line)}" for line in remedy.split("\n")), sep="\n")
    if history:
        print()
        rows = (
            (
                _at(e.at),
                e.kind + " (stale)" * e.stale,
                e.attempt,
                output.span(e.seconds),
                _detail(e),
            )
            for e in history
        )
        output.console().print(output.table(("WHEN", "RUN", ">ATTEMPT", ">TOOK", "DETAIL"), rows))


def _at(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC" if time else ""


def _detail(event: Event) -> str:
    counts = [f"{name} {amount}" for name, amount in event.counts.items()]
    return ", ".join([failure.summary(event.failure), *counts] if event.failure else counts)


_REMEDIES = {
    "invalid_payload": "Give it a payload that fits with `scribe-worker jobs wake TYPE KEY "
    "--payload JSON`, or deploy a handler that accepts this one.",
    "SIGKILL": "Something killed the process, most often the kernel for lack of memory.",
}


def _remedy(settings: Settings, job: JobRecord) -> str | None:
    code = (job.failure or Failure(error_class="")).code
    if code is None:
        return None
    try:
        if remedy := _loading.load(settings.app).remedies.get(code):
            return str(remedy(job))
    except Exception as error:
        why = error if isinstance(error, ConfigError) else failure.summary(failure.describe(error))
        print(f"scribe-worker: No remedy from the app: {printable(str(why))}", file=sys.stderr)
    return _REMEDIES.get(code)


def _no_such_job(id: JobId) -> PublicError:
    return PublicError(f"There is no job {id.type} {id.key!r}; see `scribe-worker jobs list`.")


def _steer(action: Literal["retry", "park", "cancel"], done: str, help: str) -> None:
    @jobs.command(action, help=help)
    @click.argument("type")
    @click.argument("key")
    @output.json_option
    def command(type: str, key: str, as_json: bool) -> None:
        id = JobId.checked(type, key)

        async def work(servers: Backend) -> None:
            if not await _steering.change(servers, action, [id]):
                raise _no_such_job(id)

        with_backend(settings_with(), work)
        if as_json:
            output.print_json({"type": type, "key": key, "done": action})
        else:
            print(f"{type} {printable(key)} {done}.")


_steer("retry", "is due now", "Make a waiting, retrying or parked job due now.")
_steer("park", "is parked until it is woken", "Keep a job from running until it is woken.")
_steer("cancel", "is cancelled", "Delete a job, and stop it if it is running.")
