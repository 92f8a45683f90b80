"""What storage raises. Every message is written here, so all of them are safe to store."""

import shlex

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


class RepositoryRenamed(StorageError):
    """Storage says that the repository has another name now."""

    def __init__(self, repo: str, new_name: str) -> None:
        command = shlex.join(["scribe-admin", "rename", repo, new_name])
        super().__init__(f"Repository {repo} was renamed: run {command}", code="repository_renamed")
        self.new_name = new_name


class UnexpectedStatus(StorageError):
    def __init__(self, status: int, what: str) -> None:
        message = f"Storage answered HTTP {status} for {what}"
        if 300 <= status < 400:
            message += (
                ": redirects are not followed, so set SCRIBE_STORAGE_ENDPOINT to the final URL"
            )
        super().__init__(message, code="storage_unavailable")
        self.status = status


class TokenRefused(PublicError):
    """Not a StorageError: it says nothing of any repository, so not even a forced purge goes on."""

    def __init__(self) -> None:
        super().__init__(
            "Storage refused the token: put a valid one in the file that"
            " SCRIBE_STORAGE_TOKEN_FILE names, and check SCRIBE_STORAGE_USER",
            code="storage_token_refused",
        )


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
