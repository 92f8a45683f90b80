"""The `ls-refs` command of git's wire protocol, version 2."""

from collections.abc import Awaitable, Callable, Iterator

from scribe_handlers.storage.errors import StorageError
from scribe_handlers.storage.protocol import INCARNATION_REF, Refs

_HEADS = "refs/heads/"
_SYMREF = f"symref-target:{_HEADS}"


async def ls_refs(repo: str, exchange: Callable[[bytes], Awaitable[bytes]]) -> Refs:
    """Read a repository's refs through `exchange`, which sends a request to its upload-pack."""
    # Asking for the server's capabilities first would double the requests. A SHA-256 repository
    # hangs up on the first form instead, and gets the second.
    for capabilities in ([], ["object-format=sha256"]):
        reply = await exchange(_request(capabilities))
        try:
            return _parse(reply)
        except ValueError:
            continue
    raise StorageError(
        f"Repository {repo} gave no complete list of refs: check it with git fsck,"
        " and that its server speaks version 2 of git's protocol",
        code="repository_unreadable",
    )


def _request(capabilities: list[str]) -> bytes:
    def packets(*lines: str) -> str:
        return "".join(f"{len(line) + 5:04x}{line}\n" for line in lines)

    prefixes = (f"ref-prefix {prefix}" for prefix in ("HEAD", _HEADS, INCARNATION_REF))
    command = packets("command=ls-refs", *capabilities)
    return f"{command}0001{packets('symrefs', *prefixes)}0000".encode()


def _lines(reply: bytes) -> Iterator[str]:
    # A corrupt repository can answer 200 with nothing, so only the closing 0000 ends the list.
    at = 0
    while size := int(reply[at : at + 4], 16):
        if size < 4 or at + size > len(reply):
            raise ValueError("truncated packet")
        # No ref name contains a backslash, so escaped bytes collide with no other name.
        yield reply[at + 4 : at + size].decode(errors="backslashreplace").removesuffix("\n")
        at += size
    if reply[at:] != b"0000":
        raise ValueError("no closing packet")


def _parse(reply: bytes) -> Refs:
    heads: dict[str, str] = {}
    incarnation, default = "", None
    for line in _lines(reply):
        oid, name, *attributes = line.split(" ")
        if len(bytes.fromhex(oid)) not in (20, 32):
            raise ValueError("not an object ID")
        if name.startswith(_HEADS):
            heads[name.removeprefix(_HEADS)] = oid
        elif name == INCARNATION_REF:
            incarnation = oid
        elif name == "HEAD" and attributes:
            default = attributes[0].removeprefix(_SYMREF)
    return Refs(heads, incarnation, default if default in heads else None)
