"""Reader grants: empty files that nginx looks for, laid out as scribe-git.conf describes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scribe_handlers.storage import InvalidName, check_repository
from scribe_handlers.storage.names import is_namespace
from scribe_worker import PublicError


class Grants:
    """One account's grants. A scope is a namespace, or one `namespace/name`."""

    def __init__(self, root: Path, account: str) -> None:
        # Creating it here would let a grant on the wrong machine look as if it had worked.
        if not root.is_dir():
            raise PublicError(
                f"{root} is not a folder: run this on the storage server, with SCRIBE_GRANTS_DIR"
                " set to the folder of grants that nginx reads"
            )
        self._root = root
        self._account = account

    def add(self, scope: str) -> None:
        marker = self._marker(scope)
        with self._explained():
            for folder in reversed(marker.parents[:-1]):
                with suppress(FileExistsError):
                    (self._root / folder).mkdir()
                    (self._root / folder).chmod(0o755)  # nginx must get in, whatever the umask.
            (self._root / marker).touch()

    def remove(self, scope: str) -> None:
        marker = self._marker(scope)
        with self._explained():
            if not (self._root / marker).exists():
                raise PublicError(
                    f"{self._account} has no grant on {scope}:"
                    f" see scribe-admin access grants {self._account}"
                )
            (self._root / marker).unlink()
        # An empty `namespaces` folder would still open the root listing.
        with suppress(OSError):
            for folder in marker.parents[:-1]:
                (self._root / folder).rmdir()

    def scopes(self) -> list[str]:
        folder = self._root / self._account
        namespaces = [marker.name for marker in folder.glob("namespaces/*")]
        repositories = [
            f"{marker.parent.name}/{marker.name}" for marker in folder.glob("repositories/*/*")
        ]
        return sorted(scope for scope in namespaces + repositories if scope.isprintable())

    def _marker(self, scope: str) -> Path:
        namespace = scope.removesuffix("/")
        if is_namespace(namespace):
            return Path(self._account, "namespaces", namespace)
        if "/" not in scope:
            raise InvalidName(
                f"{scope[:80]!r} is not a namespace: write NAMESPACE or NAMESPACE/NAME"
            )
        return Path(self._account, "repositories", check_repository(scope))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise PublicError(
                f"Can't change the grants in {self._root} ({error.strerror}):"
                " run this as a user who may write there"
            ) from None
