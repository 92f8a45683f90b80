"""`scribe-admin assets`: enable the asset jobs, and read what they have made."""

import shlex
from typing import Literal

import click

from scribe_handlers.api import AssetJobStatus
from scribe_handlers.api.assets import MAX_MATCHES
from scribe_handlers.assets import state
from scribe_handlers.assets.changes import KINDS
from scribe_handlers.cli.session import with_admin
from scribe_worker._kit.output import json_option, print_json, print_table, say


@click.group()
def assets() -> None:
    """Index a repository's files and make thumbnails. REPO is NAMESPACE/NAME."""


@assets.command()
@click.argument("repo")
@click.option("--only", type=click.Choice(["index", "derive"]), help="One job, not both.")
@click.option("--rebuild", is_flag=True, help="Go over every file again, skipped ones too.")
def enable(repo: str, only: Literal["index", "derive"] | None, rebuild: bool) -> None:
    """Follow a repository's default branch from now on. Run it again to check at once."""
    woken = with_admin(lambda admin: admin.assets.enable(repo, only=only, rebuild=rebuild))
    for type in state.TYPES:
        if type.name in woken:
            say(f"Woke {type} for {repo}; it runs on scribe-worker --queue {type.queue}.")


@assets.command()
@click.argument("repo")
@json_option
def status(repo: str, as_json: bool) -> None:
    """Show how far both jobs have got, why one fails, and the images that were skipped."""
    found = with_admin(lambda admin: admin.assets.status(repo))
    if as_json:
        print_json(found)
        return
    say(f"index   {_summary(found.index, state.INDEX, repo)}")
    say(f"derive  {_summary(found.derive, state.DERIVE, repo)}")
    if not found.skipped:
        return
    heading = f"Images with no thumbnail: {found.skipped_count}"
    if len(found.skipped) < found.skipped_count:
        heading += f", of which {len(found.skipped)} are shown"
    click.echo()
    say(heading)
    rows = sorted((skip.path, skip.reason, skip.oid[:12]) for skip in found.skipped)
    print_table(("PATH", "REASON", "OBJECT"), rows)


def _summary(job: AssetJobStatus, type: state.AssetType, repo: str) -> str:
    match job.state:
        case "disabled":
            return f"not enabled; run scribe-admin assets enable {shlex.quote(repo)}"
        case "failing":
            show = shlex.join(["scribe-worker", "jobs", "show", type.name, repo])
            return f"failing: {job.error}. See {show}"
        case "waiting":
            return f"waiting for scribe-worker --queue {type.queue}"
        case "working" if job.current and job.current.total:
            return f"working: {job.current.position} of {job.current.total} changes"
        case "working":
            return "working"
    if job.commit is None:
        return f"{job.state}: there is no commit on a default branch"
    return f"{job.state} at {job.commit[:12]}"


@assets.command()
@click.argument("words", nargs=-1)
@click.option("--repo", help="Only this repository.")
@click.option("--kind", type=click.Choice(KINDS), help="Only this kind of file.")
@click.option("--limit", type=click.IntRange(1, MAX_MATCHES), default=50, show_default=True)
@json_option
def search(
    words: tuple[str, ...], repo: str | None, kind: str | None, limit: int, as_json: bool
) -> None:
    """List the files whose paths contain all the WORDS, ignoring case and accents."""
    query = " ".join(words)
    found = with_admin(lambda admin: admin.assets.search(query, repo=repo, kind=kind, limit=limit))
    files = found.files
    if as_json:
        for file in files:
            print_json(file)
    elif files:
        rows = ((file.repo, file.path, file.kind, file.size, file.oid[:12]) for file in files)
        print_table(("REPOSITORY", "PATH", "KIND", ">BYTES", "OBJECT"), rows)
    else:
        say("No file matches.")
    if found.total > len(files):
        say(f"These are {len(files)} of {found.total}; add a word, or raise --limit.", err=True)
