"""The `ls-refs` command of git's wire protocol, version 2."""

from collections.abc import Awaitable, Callable, Collection, Iterator

from scribe_handlers.storage.errors import InvalidName, StorageError, UnexpectedStatus
from scribe_handlers.storage.names import is_object_id, is_pull_ref
from scribe_handlers.storage.protocol import INCARNATION_REF, Refs

_HEADS = "refs/heads/"
_SYMREF = f"symref-target:{_HEADS}"
_DELIMITER = "0001"
_END = "0000"


async def ls_refs(
    repo: str, exchange: Callable[[bytes], Awaitable[bytes]], pulls: Collection[str]
) -> Refs:
    """Read a repository's refs through `exchange`, which sends a request to its upload-pack."""
    if not all(map(is_pull_ref, pulls)):
        raise InvalidName("A pull ref is refs/pull/NUMBER/head or refs/merge-requests/NUMBER/head")
    failure = StorageError(
        f"Repository {repo} gave no complete list of refs: check it with git fsck,"
        " and that its server speaks version 2 of git's protocol",
        code="repository_unreadable",
    )
    # Asking for the server's capabilities first would double the requests. A SHA-256 repository
    # hangs up on the first form instead, and gets the second. Git's own backend and Gitea report
    # the hang-up as an empty 200, and GitLab as a 500.
    for capabilities in ([], ["object-format=sha256"]):
        try:
            reply = await exchange(_request(capabilities, pulls))
        except UnexpectedStatus as error:
            if error.status != 500:
                raise
            failure = error
            continue
        try:
            return _parse(reply, set(pulls))
        except ValueError:
            continue
    raise failure


def _request(capabilities: list[str], pulls: Collection[str]) -> bytes:
    prefixes = ["HEAD", _HEADS, INCARNATION_REF, *pulls]
    command = _packets(["command=ls-refs", *capabilities])
    arguments = _packets(["symrefs", *(f"ref-prefix {prefix}" for prefix in prefixes)])
    return f"{command}{_DELIMITER}{arguments}{_END}".encode()


def _packets(lines: list[str]) -> str:
    """A packet's length counts its own four digits and the newline."""
    return "".join(f"{len(line) + 5:04x}{line}\n" for line in lines)


def _lines(reply: bytes) -> Iterator[str]:
    # A corrupt repository can answer 200 with nothing, so only the closing 0000 ends the list.
    at = 0
    while size := int(reply[at : at + 4], 16):
        if size < 4 or at + size > len(reply):
            raise ValueError("truncated packet")
        line = reply[at + 4 : at + size]
        # No ref name contains a backslash, so escaped bytes collide with no other name.
        yield line.decode(errors="backslashreplace").removesuffix("\n")
        at += size
    if reply[at:] != _END.encode():
        raise ValueError("no closing packet")


def _parse(reply: bytes, wanted_pulls: set[str]) -> Refs:
    heads: dict[str, str] = {}
    pulls: dict[str, str] = {}
    incarnation = ""
    default = None
    for line in _lines(reply):
        oid, name, *attributes = line.split(" ")
        if not is_object_id(oid):
            raise ValueError("not an object ID")
        if name.startswith(_HEADS):
            heads[name.removeprefix(_HEADS)] = oid
        elif name in wanted_pulls:
            pulls[name] = oid
        elif name == INCARNATION_REF:
            incarnation = oid
        elif name == "HEAD" and attributes:
            default = attributes[0].removeprefix(_SYMREF)
    return Refs(heads, incarnation, default if default in heads else None, pulls)
