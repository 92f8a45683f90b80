"""Finds where a marked repository went. Its marker moves with it when its folder is renamed."""

from typing import NamedTuple

from scribe_handlers.assets import state as assets
from scribe_handlers.proposals.store import ProposalStore
from scribe_handlers.storage import Presence, RepositoryHidden, RepositoryStorage, StorageError
from scribe_worker import Client, Signal

PAGE = 100


class MarkerPage(NamedTuple):
    names: dict[str, str]
    """The repository that carries each marker."""
    doubt: str
    """Why a marker could be in this part of the directory unseen, or ""."""
    cursor: str | None


async def stored_markers(jobs: Client, repo: str) -> set[str]:
    """The markers of the repositories whose data is stored under this name."""
    markers = await ProposalStore(jobs).incarnations(repo)
    markers |= await assets.incarnations(jobs, repo)
    return markers - {""}


async def read_markers(
    storage: RepositoryStorage, cursor: str | None, signal: Signal
) -> MarkerPage:
    """Read the marker of each repository on one page of the directory."""
    page = await storage.list_repositories(cursor, limit=PAGE)
    names = {}
    doubt = next(iter(page.unlisted.values()), "")
    for repo in page.repositories:
        signal.check()
        try:
            refs = await storage.read_refs(repo)
        except RepositoryHidden as hidden:
            if hidden.denied:  # Or else the folder is no repository.
                doubt = f"The worker may not read {repo}"
        except StorageError as error:
            doubt = str(error)
        else:
            if refs.incarnation:
                names[refs.incarnation] = repo
    return MarkerPage(names, doubt, page.cursor)


def after_search(repo: str, presence: Presence, found_at: str, doubt: str) -> Presence:
    """Correct storage's answer about a missing repository by the search for its markers."""
    if found_at == repo:  # It came back during the search.
        return Presence("present")
    if found_at:
        return Presence("renamed", renamed_to=found_at)
    if doubt and presence.state == "gone":
        return Presence("unverified", f"{repo} may have been renamed. {doubt}")
    return presence
