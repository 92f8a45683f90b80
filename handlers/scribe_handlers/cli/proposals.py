"""`scribe-admin proposals`: open, change and read proposals."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar, get_args

import click
import msgspec

from scribe_handlers.proposals import changes
from scribe_handlers.proposals.model import ACTIVE, JOB_TYPE, Proposal, State, Tracked
from scribe_handlers.proposals.store import ProposalStore
from scribe_handlers.settings import StorageSettings
from scribe_handlers.storage import check_repository
from scribe_handlers.wiring import configured_storage
from scribe_worker import Client, connect
from scribe_worker._kit.output import json_option, print_json, print_table, say

T = TypeVar("T")

_COUNT = click.IntRange(1, 2**53)
_number = click.argument("number", type=_COUNT)
_if_version = click.option(
    "--if-version", type=_COUNT, metavar="N", help="Refuse unless it is still at this version."
)
_STATE_CHANGES = {
    "draft": "Turn an open proposal into a draft.",
    "ready": "Turn a draft into an open proposal.",
    "close": "Close a proposal, which pins its comparison.",
    "archive": "Archive a proposal, which pins its comparison.",
    "reopen": "Track a closed, archived or merging proposal again.",
    "merging": "Record that a merge has begun elsewhere. Merges nothing.",
    "merged": "Record that a proposal was merged elsewhere. This is final.",
}


def with_client(work: Callable[[Client], Awaitable[T]]) -> T:
    async def main() -> T:
        try:
            async with connect() as jobs:
                return await work(jobs)
        finally:
            if StorageSettings.from_env().endpoint:
                await configured_storage().close()

    return asyncio.run(main())


@click.group()
def proposals() -> None:
    """Open, change and read proposals. REPO is NAMESPACE/NAME."""


@proposals.command("open")
@click.argument("repo")
@click.argument("source")
@click.argument("target")
@click.option("--title", help="The default is the source branch's name.")
@click.option("--draft", is_flag=True, help="Open it as a draft.")
@json_option
def open_(repo: str, source: str, target: str, as_json: bool, **options: Any) -> None:
    """Propose merging branch SOURCE into branch TARGET."""
    opened = with_client(
        lambda jobs: changes.open_proposal(ProposalStore(jobs), repo, source, target, **options)
    )
    _confirm(opened, as_json)


@proposals.command()
@click.argument("repo")
@_number
@click.option("--title", help="A new title.")
@click.option("--source", metavar="BRANCH", help="A new source branch.")
@click.option("--target", metavar="BRANCH", help="A new target branch.")
@_if_version
@json_option
def edit(**options: Any) -> None:
    """Change a proposal's title or branches."""
    if all(options[name] is None for name in ("title", "source", "target")):
        raise click.UsageError("Give --title, --source or --target.")
    _change("edit", **options)


def _change(action: str, repo: str, number: int, as_json: bool, **options: Any) -> None:
    changed = with_client(
        lambda jobs: changes.change_proposal(ProposalStore(jobs), repo, number, action, **options)
    )
    _confirm(changed, as_json)


def _add_state_change(action: str, summary: str) -> None:
    @proposals.command(action, help=summary)
    @click.argument("repo")
    @_number
    @_if_version
    @json_option
    def command(**options: Any) -> None:
        _change(action, **options)


for _action, _summary in _STATE_CHANGES.items():
    _add_state_change(_action, _summary)


@proposals.command("list")
@click.argument("repo")
@click.option(
    "--state", "states", type=click.Choice(get_args(State)), multiple=True, help="Only this state."
)
@json_option
def list_(repo: str, states: tuple[str, ...], as_json: bool) -> None:
    """List a repository's proposals, with their comparisons."""
    check_repository(repo)

    async def work(jobs: Client) -> None:
        found = []
        async for proposal in ProposalStore(jobs).all(repo):
            if states and proposal.state not in states:
                continue
            if as_json:
                print_json(proposal)
            else:
                found.append(proposal)
        if found:
            _print_table(found)
            await _warn(jobs, found)
        elif not as_json:
            click.echo(f"{repo} has no {' or '.join(states)}{' ' * bool(states)}proposals.")

    with_client(work)


@proposals.command()
@click.argument("repo")
@_number
@json_option
def show(repo: str, number: int, as_json: bool) -> None:
    """Show a proposal, its comparison and its feed."""

    async def work(jobs: Client) -> None:
        store = ProposalStore(jobs)
        proposal = await changes.find(store, repo, number)
        events = await store.events(repo, number)
        if as_json:
            print_json(msgspec.to_builtins(proposal) | {"events": events})
            return
        lines: list[tuple[str, object]] = [
            ("Proposal", f"{repo} #{number}: {proposal.title}"),
            ("State", f"{proposal.state}, version {proposal.version}"),
            ("Branches", f"{proposal.source} -> {proposal.target}"),
            ("Status", _status(proposal)),
        ]
        if found := proposal.comparison:
            unlisted = found.conflict_count - len(found.conflicts)
            lines += [
                ("Source head", found.source_head),
                ("Target head", found.target_head),
                ("Merge base", found.merge_base),
                ("Ahead", found.ahead),
                ("Behind", found.behind),
                ("Changed files", found.changed_files),
                *(("Conflict", path) for path in found.conflicts),
                ("Conflict", f"and {unlisted} more" if unlisted else None),
            ]
        lines += [("Event", f"{event.at:%Y-%m-%d %H:%M:%S} UTC {event.kind}") for event in events]
        for label, value in lines:
            if value is not None:
                say(f"{label:<14} {value}")
        await _warn(jobs, [proposal])

    with_client(work)


def _confirm(proposal: Proposal, as_json: bool) -> None:
    if as_json:
        print_json(proposal)
    else:
        branches = f"{proposal.source} -> {proposal.target}"
        say(f"{proposal.repo} #{proposal.number} ({branches}) is {proposal.state}.")


def _status(proposal: Proposal) -> str:
    if proposal.failure:
        return f"failed ({proposal.failure})"
    if proposal.comparison:
        return proposal.comparison.status
    return "pending" if proposal.state in ACTIVE else "not compared"


def _print_table(found: Sequence[Proposal]) -> None:
    headings = (">#", "STATE", "BRANCHES", "STATUS", ">AHEAD", ">BEHIND", ">FILES", "TITLE")
    print_table(headings, map(_row, found))


def _row(proposal: Proposal) -> list[object]:
    last = proposal.comparison
    counts = (last.ahead, last.behind, last.changed_files) if last else (None,) * 3
    branches = f"{proposal.source} -> {proposal.target}"
    cells = proposal.number, proposal.state, branches, _status(proposal), *counts, proposal.title
    return ["-" if cell is None else cell for cell in cells]


async def _warn(jobs: Client, shown: Sequence[Proposal]) -> None:
    """Say so if comparisons that look current are not being kept fresh."""
    active: dict[Tracked, int] = {p.tracked: p.number for p in shown if p.state in ACTIVE}
    for tracked, number in active.items():
        job = await jobs.get(JOB_TYPE, tracked.key)
        if job is None:
            warning = (
                f"No job tracks #{number} or others of its incarnation. "
                "If the repository was replaced, close them; if not, restart a worker."
            )
        elif job.failure:
            warning = f"Tracking is failing: {job.failure.message or job.failure.error_class}"
        else:
            continue
        say(warning, err=True)
