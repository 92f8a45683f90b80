"""The checks that keep a name from becoming an option or a path outside the root."""

import re
from collections.abc import Iterable

from scribe_handlers.storage.errors import InvalidName

_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_MAX_BYTES = 200


def is_segment(text: str) -> bool:
    """Whether `text` can be a namespace, or a repository's name inside one."""
    return (
        text.isprintable()
        and 0 < len(text.encode()) <= _MAX_BYTES
        and text == text.strip()
        and not text.startswith((".", "-"))
        and not text.endswith(".git")
        and not {"/", "\\", "\N{REPLACEMENT CHARACTER}"} & set(text)
    )


def check_repository(repo: str) -> str:
    """Return `repo` if it is a valid `namespace/name`, and raise `InvalidName` if not."""
    namespace, _, name = repo.partition("/")
    if is_segment(namespace) and is_segment(name):
        return repo
    if is_segment(namespace) and is_segment(name.removesuffix(".git")):
        fix = "leave out the .git"
    else:
        fix = (
            f"write NAMESPACE/NAME, each part up to {_MAX_BYTES} bytes of printable text"
            " that doesn't start with a dot or a dash"
        )
    raise InvalidName(f"{repo[:80]!r} is not a repository name: {fix}")


def check_object_ids(object_ids: Iterable[str]) -> list[str]:
    """Return the distinct IDs, of which there must be at least one."""
    distinct = sorted(set(object_ids))
    if not distinct or not all(_OBJECT_ID.fullmatch(oid) for oid in distinct):
        raise InvalidName("Expected one or more full object IDs in lower-case hexadecimal")
    return distinct
