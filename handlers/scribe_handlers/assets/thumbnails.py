"""One realm's thumbnails: `<realm>/<namespace>/<name>/<oid[:2]>/<oid>.webp`.

Each repository has its own copies, so that purging one takes nothing from another.
"""

import errno
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from scribe_handlers.assets.settings import thumbnail_dir
from scribe_handlers.storage import check_repository
from scribe_worker import ConfigError


class Thumbnails:
    def __init__(self, realm: str) -> None:
        self._root = thumbnail_dir() / realm.replace("/", "%")  # No realm's name holds a %.

    def identity(self) -> str:
        """A token that lasts as long as the folder does."""
        marker = self._root / ".identity"
        with self._explained():
            if not marker.exists():
                _write(marker, secrets.token_hex(16).encode())
            return marker.read_text()

    def path(self, repo: str, oid: str) -> Path:
        return self._root / check_repository(repo) / oid[:2] / f"{oid}.webp"

    def put(self, repo: str, oid: str, image: bytes) -> None:
        with self._explained():
            _write(self.path(repo, oid), image)

    def shards(self, after: Sequence[str] = ()) -> Iterator[tuple[str, str, str]]:
        """Each (namespace, name, shard) folder that sorts after the one given."""
        last = list(after)
        for namespace in _folders(self._root):
            if [namespace] < last[:1]:
                continue
            for name in _folders(self._root / namespace):
                if [namespace, name] < last[:2]:
                    continue
                for shard in _folders(self._root / namespace / name):
                    if [namespace, name, shard] > last:
                        yield namespace, name, shard

    def count(self, shard: Sequence[str]) -> int:
        return len(_entries(self._root.joinpath(*shard), folders=False))

    def files(self, repo: str, after: str = "") -> Iterator[str]:
        """A repository's files in order, as `shard/name`, half-written ones included."""
        folder = self._root / check_repository(repo)
        last = after.split("/")
        for shard in _folders(folder):
            if shard >= last[0]:
                names = _entries(folder / shard, folders=False)
                yield from (f"{shard}/{name}" for name in names if [shard, name] > last)

    def remove(self, repo: str, files: Sequence[str]) -> int:
        folder = self._root / check_repository(repo)
        removed = 0
        with self._explained():
            for file in files:
                with suppress(FileNotFoundError):
                    (folder / file).unlink()
                    removed += 1
        _remove_empty_folders(folder)
        return removed

    def move(self, repo: str, new_name: str, files: Sequence[str]) -> None:
        """A file is named by its content, so one that it replaces was the same picture."""
        source = self._root / check_repository(repo)
        target = self._root / check_repository(new_name)
        with self._explained():
            for file in files:
                (target / file).parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):
                    (source / file).replace(target / file)
        _remove_empty_folders(source)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            code = errno.errorcode.get(error.errno or 0, "EIO")
            raise ConfigError(
                f"Can't write to {self._root.parent} ({code}):"
                " SCRIBE_THUMBNAIL_DIR must be a writable folder with free space",
                code=code,
            ) from None


def _write(path: Path, content: bytes) -> None:
    """A file's presence says that it is done, so it must appear whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _remove_empty_folders(repository: Path) -> None:
    shards = [repository / shard for shard in _folders(repository)]
    for folder in (*shards, repository):
        with suppress(OSError):
            folder.rmdir()


def _folders(parent: Path) -> list[str]:
    return _entries(parent, folders=True)


def _entries(parent: Path, *, folders: bool) -> list[str]:
    try:
        with os.scandir(parent) as listing:
            return sorted(
                entry.name for entry in listing if entry.is_dir(follow_symlinks=False) == folders
            )
    except FileNotFoundError:
        return []
