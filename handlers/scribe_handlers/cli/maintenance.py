"""`scribe-admin leftovers` and `purge`. They only wake the jobs and read their payloads."""

import asyncio
import shlex
import uuid
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

import click
import msgspec

from scribe_handlers.cli.session import failure_of
from scribe_handlers.maintenance.model import LEFTOVERS, PURGE, SCAN_KEY, Purge, Report
from scribe_handlers.storage import check_repository
from scribe_worker import Client, JobRecord, connect
from scribe_worker._kit.output import json_option, print_json, print_table, say

T = TypeVar("T", Report, Purge)

_POLL_SECONDS = 0.2
_wait = click.option("--wait", is_flag=True, help="Show progress, and then the report.")
_last = click.option("--last", is_flag=True, help="Start nothing: read the one that was started.")


@click.command()
@_wait
@_last
@json_option
def leftovers(wait: bool, last: bool, as_json: bool) -> None:
    """Scan for data about repositories that are gone. Nothing is removed."""

    async def start(jobs: Client) -> None:
        await jobs.wake(LEFTOVERS, SCAN_KEY, payload={"request": uuid.uuid4().hex})

    report = _drive(LEFTOVERS, SCAN_KEY, Report, None if last else start, wait, _scanning)
    if as_json:
        print_json(report or Report())
    elif report is None:
        say("Scan requested. Follow it with: scribe-admin leftovers --last --wait")
    elif report.state != "done":
        say(_scanning(report))
    else:
        _print_report(report)


@click.command()
@click.argument("repo")
@click.option("--yes", "-y", is_flag=True, help="Don't ask first.")
@_wait
@_last
@json_option
def purge(repo: str, yes: bool, wait: bool, last: bool, as_json: bool) -> None:
    """Remove all that is kept about REPO, once the worker has proved that it is gone."""
    check_repository(repo)
    if not (yes or last):
        question = f"Remove the jobs, history, proposals and assets of {repo} for good?"
        click.confirm(question, abort=True, err=True)

    async def start(jobs: Client) -> None:
        # A purge that is under way keeps its payload, and with it its counts.
        job = await jobs.get(PURGE, repo)
        running = job and job.payload.get("outcome") == "running"
        await jobs.wake(PURGE, repo, payload=None if running else Purge(repo))

    report = _drive(PURGE, repo, Purge, None if last else start, wait, _purging)
    if as_json:
        print_json(report or Purge(repo))
    elif report is None:
        follow = shlex.join(["scribe-admin", "purge", repo, "--last", "--wait"])
        say(f"Purge requested. Follow it with: {follow}")
    elif report.outcome == "running":
        say(_purging(report))
    else:
        _print_purge(report)
    if report and report.outcome in ("present", "unverified"):
        why = report.reason or "it exists"
        rest = "nothing more" if report.removed else "nothing"
        raise click.ClickException(f"{repo} is not proved gone, so {rest} was removed: {why}")


def _drive(
    type: str,
    key: str,
    shape: type[T],
    start: Callable[[Client], Awaitable[None]] | None,
    wait: bool,
    progress: Callable[[T], str],
) -> T | None:
    """Start the job if asked to, and return its payload unless it was only started."""

    async def work() -> T | None:
        async with connect() as jobs:
            # A wake leaves earlier failures on the row; only a further one is news.
            earlier = await jobs.get(type, key)
            attempts = earlier.attempts if earlier and start else 0
            if start:
                await start(jobs)
                if not wait:
                    return None
            shown = None
            while job := await jobs.get(type, key):
                attempts = min(attempts, job.attempts)
                payload = msgspec.convert(job.payload, shape)
                if job.parked:
                    return payload
                if job.attempts > attempts:
                    raise _failing(job)
                if not wait:
                    return payload
                if (line := progress(payload)) != shown:
                    say(shown := line, err=True)
                await asyncio.sleep(_POLL_SECONDS)
            raise click.ClickException(f"There is no {type} job to read; start one without --last.")

    return asyncio.run(work())


def _failing(job: JobRecord) -> click.ClickException:
    return click.ClickException(f"{job.type} failed, and will retry: {failure_of(job)}")


def _scanning(report: Report) -> str:
    match report.state:
        case "counting":
            return f"Counting the stores: {sum(report.stores.values())} items so far."
        case "listing":
            return f"Walking the directory: {report.repositories} repositories so far."
        case "verifying":
            return f"Verifying: {report.gone} gone and {report.unverified} unverified so far."
    return "Waiting for a worker to scan."


def _purging(report: Purge) -> str:
    if report.removed:
        return f"Purging: {sum(report.removed.values())} items removed so far."
    return "Waiting for a worker to purge."


def _print_report(report: Report) -> None:
    say(f"Scanned at {report.finished_at:%Y-%m-%d %H:%M:%S} UTC.")
    say(f"Repositories in the directory: {report.repositories}")
    for namespace, reason in report.unlisted.items():
        say(f"Could not list {'the directory' if namespace == '/' else namespace}: {reason}")
    click.echo()
    _print_stores(">ITEMS", report.stores, report.skipped)
    click.echo()
    if report.leftovers:
        rows = (
            (x.repo, x.state, ", ".join(f"{n} {store}" for store, n in x.counts.items()), x.reason)
            for x in report.leftovers
        )
        print_table(("REPOSITORY", "STATE", "KEPT", "WHY" if report.unverified else ""), rows)
        click.echo()
    say(f"Leftovers: {report.gone} gone, {report.unverified} unverified.")
    if report.truncated:
        say(f"The report was cut to fit, and names {len(report.leftovers)}. Purge, and scan again.")
    if report.gone:
        say(f"To remove one: {shlex.join(['scribe-admin', 'purge', report.leftovers[0].repo])}")


def _print_purge(report: Purge) -> None:
    if report.outcome == "purged":
        say(f"Purged {report.target}. Items removed: {sum(report.removed.values())}")
    if report.outcome == "purged" or report.removed:
        _print_stores(">REMOVED", report.removed, report.skipped)


def _print_stores(heading: str, counts: Mapping[str, int], skipped: Mapping[str, str]) -> None:
    if counts:
        print_table(("STORE", heading), counts.items())
    for store, reason in skipped.items():
        say(f"Skipped {store}: {reason}")
