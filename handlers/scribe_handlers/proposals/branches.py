"""What a proposal's source and target name in a repository."""

from collections.abc import Iterable

from scribe_handlers.proposals.model import Heads, ProposalError
from scribe_handlers.storage import Refs
from scribe_handlers.storage.names import is_pull_ref


def spelled(name: str) -> str:
    """A name as storage spells it, with `\\xNN` for each byte that isn't UTF-8.

    Python hands over such bytes of a command line or a file's name as lone surrogates.
    """
    try:
        return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:
        raise ProposalError("A branch's name must be valid text.") from None


def pull_refs(sources: Iterable[str]) -> set[str]:
    return set(filter(is_pull_ref, sources))


def heads_of(refs: Refs, source: str, target: str) -> Heads:
    # The host's own ref comes first, so that nobody can stand in for it by pushing a branch.
    source_head = refs.pulls.get(source) or refs.heads.get(source)
    return Heads(source_head, refs.heads.get(target))


def require(repo: str, name: str, head: str | None) -> None:
    if head is not None:
        return
    fix = "push it, or check its name"
    if name.startswith("refs/heads/"):
        fix = f"leave out refs/heads/, and write {name.removeprefix('refs/heads/')[:200]!r}"
    raise ProposalError(f"{repo} has no branch {name[:200]!r}; {fix}.")


def require_source(repo: str, name: str, head: str | None) -> None:
    """A source can be a pull ref too."""
    in_full = f"refs/{name}"
    if head is None and is_pull_ref(in_full):
        raise ProposalError(f"{repo} has no branch {name!r}; write a pull ref as {in_full!r}.")
    require(repo, name, head)


def require_two(source: str, target: str) -> None:
    if source == target:
        raise ProposalError("The source and the target are one branch; name two.")
