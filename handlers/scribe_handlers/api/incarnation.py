"""Marks a repository. Nothing else in this package writes to one."""

import secrets
from pathlib import Path

from scribe_handlers.proposals.model import Tracked
from scribe_handlers.proposals.store import ProposalStore
from scribe_handlers.storage import INCARNATION_REF, GitError, RepositoryStorage, run_git
from scribe_handlers.storage.file import FileStorage
from scribe_worker import Client, PublicError


async def mark(jobs: Client, storage: RepositoryStorage, repo: str, force: bool) -> str:
    refs = await storage.read_refs(repo)
    if refs.incarnation and not force:
        return refs.incarnation
    if not isinstance(storage, FileStorage):
        raise PublicError(
            "Remote storage is read-only; run this on its server, "
            "with SCRIBE_STORAGE_ENDPOINT=file:///path/to/repositories."
        )
    if not force and Tracked(repo) in await ProposalStore(jobs).tracked_in(repo):
        raise PublicError(
            f"{repo} has open proposals, which a marker would leave untracked; "
            "close them first, or pass --force."
        )
    try:
        return await _write_marker(storage.git_dir(repo), refs.incarnation)
    except GitError:
        raise PublicError(f"Can't write to {repo}; run this as its owner.") from None


async def _write_marker(git_dir: Path, current: str) -> str:
    content = f"{secrets.token_hex(16)}\n".encode()
    written = await run_git("hash-object", "-w", "--stdin", git_dir=git_dir, stdin=content)
    marker = written.text
    no_hooks = {"core.hooksPath": "/dev/null"}
    await run_git("update-ref", INCARNATION_REF, marker, current, git_dir=git_dir, config=no_hooks)
    return marker
