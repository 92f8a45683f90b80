"""Marks a repository. Nothing else in this package writes to one."""

import secrets
from pathlib import Path

from scribe_handlers.proposals.model import TRACK, Tracked
from scribe_handlers.proposals.store import ProposalStore
from scribe_handlers.proposals.stranded import UNMARKED
from scribe_handlers.storage import INCARNATION_REF, GitError, RepositoryStorage, run_git
from scribe_handlers.storage.file import FileStorage
from scribe_worker import Client, PublicError


async def mark(
    jobs: Client, storage: RepositoryStorage, repo: str, force: bool, adopt: str | None
) -> str:
    store = ProposalStore(jobs)
    marker = (await storage.read_refs(repo)).incarnation
    adopted = set()
    if adopt is not None:
        adopted.add(await _incarnation_named(store, repo, adopt, marker))
    if force:
        marker = await _write_marker(storage, repo, marker, _new_content(""))
    elif not marker:
        # Proposals with no incarnation count as an unmarked repository's own, and stay so.
        adopted.add("")
        await store.highest_number(repo)  # If the database is down, fail before the marker is set.
        content = await _lost_content(storage, repo, adopt) or _new_content(_first_note(repo))
        marker = await _write_marker(storage, repo, marker, content)
    elif _first_note(repo).encode() in await _content(storage, repo, marker):
        adopted.add("")  # The call that wrote the marker may have been cut short.
    if adopted:
        tracked = Tracked(repo, marker)
        await store.adopt(tracked, adopted - {marker})
        await _resume(jobs, store, tracked)
    return marker


async def _incarnation_named(store: ProposalStore, repo: str, name: str, marker: str) -> str:
    """The current marker and "unmarked" always pass, so that an adoption can be repeated."""
    if name == UNMARKED:
        return ""
    known = (await store.incarnations(repo) | {marker}) - {""}
    if name not in known:
        choices = ", ".join([*sorted(known), UNMARKED])
        raise PublicError(
            f"No proposal of {repo} has the incarnation {name[:80]!r}; name one of: {choices}."
        )
    return name


async def _resume(jobs: Client, store: ProposalStore, tracked: Tracked) -> None:
    job = await jobs.get(TRACK, tracked.key)
    is_parked = job is not None and job.parked
    if not is_parked and tracked in await store.tracked_in(tracked.repo):
        await jobs.wake_many([store.wake(tracked)])


def _first_note(repo: str) -> str:
    """A marker with this line takes over the proposals that were opened without one."""
    return f"first marker of {repo}\n"


def _new_content(note: str) -> bytes:
    return f"{secrets.token_hex(16)}\n{note}".encode()


async def _lost_content(storage: RepositoryStorage, repo: str, adopt: str | None) -> bytes:
    """Git keeps a deleted marker's blob until it prunes, and the same content has the same ID."""
    if adopt is None or adopt == UNMARKED:
        return b""
    return await _content(storage, repo, adopt)


async def _content(storage: RepositoryStorage, repo: str, marker: str) -> bytes:
    """Empty if there is no such blob at hand."""
    if not isinstance(storage, FileStorage):
        return b""
    try:
        blob = await run_git("cat-file", "blob", marker, git_dir=storage.git_dir(repo))
    except GitError:
        return b""
    return blob.stdout


async def _write_marker(storage: RepositoryStorage, repo: str, current: str, content: bytes) -> str:
    if not isinstance(storage, FileStorage):
        raise PublicError(
            "Remote storage is read-only; run this on its server, "
            "with SCRIBE_STORAGE_ENDPOINT=file:///path/to/repositories."
        )
    try:
        return await _replace_ref(storage.git_dir(repo), current, content)
    except GitError:
        raise PublicError(f"Can't write to {repo}; run this as its owner.") from None


async def _replace_ref(git_dir: Path, current: str, content: bytes) -> str:
    written = await run_git("hash-object", "-w", "--stdin", git_dir=git_dir, stdin=content)
    marker = written.text
    no_hooks = {"core.hooksPath": "/dev/null"}
    await run_git("update-ref", INCARNATION_REF, marker, current, git_dir=git_dir, config=no_hooks)
    return marker
