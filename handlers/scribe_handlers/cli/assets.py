"""`scribe-admin assets`: enable the asset jobs, and read what they have made."""

import asyncio
import shlex
from typing import Any

import click

from scribe_handlers.assets import state
from scribe_handlers.assets.changes import KINDS
from scribe_handlers.assets.documents import File, open_documents
from scribe_handlers.assets.state import Progress
from scribe_handlers.cli.session import failure_of
from scribe_handlers.settings import StorageSettings
from scribe_handlers.storage import check_repository
from scribe_handlers.wiring import open_storage
from scribe_worker import JobRecord, connect
from scribe_worker._kit.output import json_option, print_json, print_table, say

_SKIPS_SHOWN = 100


@click.group()
def assets() -> None:
    """Index a repository's files and make thumbnails. REPO is NAMESPACE/NAME."""


@assets.command()
@click.argument("repo")
@click.option("--only", type=click.Choice(["index", "derive"]), help="One job, not both.")
@click.option("--rebuild", is_flag=True, help="Go over every file again, skipped ones too.")
def enable(repo: str, only: str | None, rebuild: bool) -> None:
    """Follow a repository's default branch from now on. Run it again to check at once."""
    check_repository(repo)
    types = [f"assets.{only}"] if only else list(state.QUEUES)

    async def work() -> None:
        # A mistyped name would make jobs that fail for ever, so look first where that is possible.
        if (settings := StorageSettings.from_env()).endpoint:
            storage = open_storage(settings)
            try:
                await storage.read_refs(repo)
            finally:
                await storage.close()
        async with connect() as jobs:
            await state.enable(jobs, repo, types, rebuild=rebuild)

    asyncio.run(work())
    for type in types:
        say(f"Woke {type} for {repo}; it runs on scribe-worker --queue {state.QUEUES[type]}.")


@assets.command()
@click.argument("repo")
@json_option
def status(repo: str, as_json: bool) -> None:
    """Show how far both jobs have got, why one fails, and the images that were skipped."""
    check_repository(repo)

    async def work() -> dict[str, Any]:
        async with connect() as jobs:
            await state.install(jobs)
            found: dict[str, Any] = {"repo": repo}
            for type in state.QUEUES:
                job = await jobs.get(type, repo)
                progress = await state.checkpoint(jobs, repo, type).load()
                found[type.removeprefix("assets.")] = _status(job, progress)
            found["skippedCount"], found["skipped"] = await state.skipped(jobs, repo, _SKIPS_SHOWN)
            return found

    found = asyncio.run(work())
    if as_json:
        print_json(found)
        return
    for name in ("index", "derive"):
        say(f"{name:<7} {_summary(found[name], f'assets.{name}', repo)}")
    if skips := found["skipped"]:
        shown = "" if len(skips) == found["skippedCount"] else f", of which {len(skips)} are shown"
        click.echo(f"\nImages with no thumbnail: {found['skippedCount']}{shown}")
        rows = sorted((skip.path, skip.reason, skip.oid[:12]) for skip in skips)
        print_table(("PATH", "REASON", "OBJECT"), rows)


def _status(job: JobRecord | None, progress: Progress | None) -> dict[str, Any]:
    current = progress.current if progress else None
    if job is None:
        name = "disabled"
    elif job.parked:
        name = "parked"
    elif job.attempts:
        name = "failing"
    else:
        name = "waiting" if progress is None else "working" if current else "current"
    return {
        "state": name,
        "commit": progress.commit if progress else None,
        "pass": current,
        "error": failure_of(job) if job and job.attempts else None,
        "code": job.failure.code if job and job.failure else None,
    }


def _summary(found: dict[str, Any], type: str, repo: str) -> str:
    match found["state"]:
        case "disabled":
            return f"not enabled; run scribe-admin assets enable {shlex.quote(repo)}"
        case "failing":
            show = shlex.join(["scribe-worker", "jobs", "show", type, repo])
            return f"failing: {found['error']}. See {show}"
        case "waiting":
            return f"waiting for scribe-worker --queue {state.QUEUES[type]}"
        case "working":
            total = found["pass"].total
            return "working" + (f": {found['pass'].position} of {total} changes" if total else "")
    if found["commit"] is None:
        return f"{found['state']}: there is no commit on a default branch"
    return f"{found['state']} at {found['commit'][:12]}"


@assets.command()
@click.argument("words", nargs=-1)
@click.option("--repo", help="Only this repository.")
@click.option("--kind", type=click.Choice(KINDS), help="Only this kind of file.")
@click.option("--limit", type=click.IntRange(1, 10_000), default=50, show_default=True)
@json_option
def search(
    words: tuple[str, ...], repo: str | None, kind: str | None, limit: int, as_json: bool
) -> None:
    """List the files whose paths contain all the WORDS, ignoring case and accents."""
    if repo is not None:
        check_repository(repo)
    # Bytes that aren't UTF-8 are spelled as they are in an indexed path.
    raw = " ".join(words).encode(errors="surrogateescape")
    if len(raw) > 500:
        raise click.UsageError("The words may be 500 bytes in all; search for a part of the path.")

    async def work() -> tuple[int, list[File]]:
        async with open_documents(connect().realm) as documents:
            wanted = raw.decode(errors="backslashreplace").split()
            return await documents.search(wanted, repo=repo, kind=kind, limit=limit)

    total, files = asyncio.run(work())
    if as_json:
        for file in files:
            print_json(file)
    elif files:
        rows = ((f.repo, f.path, f.kind, f.size, f.oid[:12]) for f in files)
        print_table(("REPOSITORY", "PATH", "KIND", ">BYTES", "OBJECT"), rows)
    else:
        say("No file matches.")
    if total > len(files):
        say(f"These are {len(files)} of {total}; add a word, or raise --limit.", err=True)
