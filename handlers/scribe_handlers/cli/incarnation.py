"""`scribe-admin incarnation`: the one command that writes to a repository."""

import secrets
from pathlib import Path

import click

from scribe_handlers.cli.proposals import with_client
from scribe_handlers.proposals.model import Tracked
from scribe_handlers.proposals.store import ProposalStore
from scribe_handlers.storage import INCARNATION_REF, GitError, run_git
from scribe_handlers.storage.file import FileStorage
from scribe_handlers.wiring import configured_storage
from scribe_worker import Client, PublicError


@click.command()
@click.argument("repo")
@click.option("--force", is_flag=True, help="Write a new marker, and stop tracking its proposals.")
def incarnation(repo: str, force: bool) -> None:
    """Mark a repository, to tell it from any other that has had or will have its name.

    Prints the marker. Needs a file:// endpoint, so run it where the repositories are.
    """

    async def work(jobs: Client) -> str:
        storage = configured_storage()
        current = (await storage.read_refs(repo)).incarnation
        if current and not force:
            return current
        if not isinstance(storage, FileStorage):
            raise PublicError(
                "Remote storage is read-only; run this on its server, "
                "with SCRIBE_STORAGE_ENDPOINT=file:///path/to/repositories."
            )
        _, _, active = await ProposalStore(jobs).batch(Tracked(repo, current), 1, 1)
        if active and not force:
            raise PublicError(
                f"{repo} has open proposals, which a marker would leave untracked; "
                "close them first, or pass --force."
            )
        try:
            return await _mark(storage.git_dir(repo), current)
        except GitError:
            raise PublicError(f"Can't write to {repo}; run this as its owner.") from None

    click.echo(with_client(work))


async def _mark(git_dir: Path, current: str) -> str:
    content = f"{secrets.token_hex(16)}\n".encode()
    marker = (await run_git("hash-object", "-w", "--stdin", git_dir=git_dir, stdin=content)).text
    no_hooks = {"core.hooksPath": "/dev/null"}
    await run_git("update-ref", INCARNATION_REF, marker, current, git_dir=git_dir, config=no_hooks)
    return marker
