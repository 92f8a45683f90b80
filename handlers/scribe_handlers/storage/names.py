"""The checks that keep a name from becoming an option or a path outside the root."""

import re
from collections.abc import Iterable

from scribe_handlers.storage.errors import InvalidName

_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_PULL_REF = re.compile(r"refs/(pull|merge-requests)/[0-9]{1,18}/head")
_MAX_BYTES = 200


def is_name(text: str) -> bool:
    """Whether `text` can be a repository's name inside its namespace, as `.github` can."""
    return (
        text.isprintable()
        and 0 < len(text.encode()) <= _MAX_BYTES
        and text == text.strip()
        and text not in (".", "..")
        and not text.startswith("-")
        and not text.endswith(".git")
        and not {"/", "\\", "\N{REPLACEMENT CHARACTER}"} & set(text)
    )


def is_namespace(text: str) -> bool:
    return is_name(text) and not text.startswith(".")


def is_repository(text: str) -> bool:
    namespace, _, name = text.partition("/")
    return is_namespace(namespace) and is_name(name)


def is_object_id(text: str) -> bool:
    return _OBJECT_ID.fullmatch(text) is not None


def is_pull_ref(text: str) -> bool:
    """Whether `text` is a ref at which a Git host keeps the head of a pull or merge request."""
    return _PULL_REF.fullmatch(text) is not None


def check_repository(repo: str) -> str:
    """Return `repo` if it is a valid `namespace/name`, and raise `InvalidName` if not."""
    if is_repository(repo):
        return repo
    if is_repository(repo.removesuffix(".git")):
        fix = "leave out the .git"
    else:
        fix = (
            f"write NAMESPACE/NAME, each part up to {_MAX_BYTES} bytes of printable text"
            " that doesn't start with a dash, nor the namespace with a dot"
        )
    raise InvalidName(f"{repo[:80]!r} is not a repository name: {fix}")


def check_object_ids(object_ids: Iterable[str]) -> list[str]:
    """Return the distinct IDs, of which there must be at least one."""
    distinct = sorted(set(object_ids))
    if not distinct or not all(map(is_object_id, distinct)):
        raise InvalidName("Expected one or more full object IDs in lower-case hexadecimal")
    return distinct
