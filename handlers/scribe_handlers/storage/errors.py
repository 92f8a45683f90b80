"""What storage raises. Every message is written here, so all of them are safe to store."""

from scribe_worker import PublicError

REPOSITORY_HIDDEN = "worker_repository_hidden"


class StorageError(PublicError):
    """Storage could not answer: an outage, a refusal or a damaged repository."""


class RepositoryHidden(StorageError):
    """The repository is missing or not granted. Only `presence` can prove which."""

    def __init__(self, repo: str, *, denied: bool = False) -> None:
        super().__init__(
            f"Repository {repo} does not exist, or the worker may not read it",
            code=REPOSITORY_HIDDEN,
        )
        self.repo = repo
        self.denied = denied


class MissingObjects(StorageError):
    """The repository lacks an object that was asked for, as after a force push and a prune."""

    def __init__(self, repo: str) -> None:
        super().__init__(
            f"Repository {repo} no longer holds an object that was asked for",
            code="repository_object_missing",
        )


class GitError(StorageError):
    """A git command failed. `stderr` is for the caller's decisions: never log or store it."""

    def __init__(self, message: str, *, code: str = "git_failed", stderr: bytes = b"") -> None:
        super().__init__(message, code=code)
        self.stderr = stderr


class InvalidName(PublicError, ValueError):
    """Not a repository name, or not an object ID."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code="invalid_name")
