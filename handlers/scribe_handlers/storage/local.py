"""A throw-away git directory that borrows another's objects."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from scribe_handlers.storage.errors import GitError
from scribe_handlers.storage.git import DEFAULT_MAX_BYTES, GitResult, config_environment, run_git

# Git exits 128 whatever went wrong, so only its words, fixed by LC_ALL=C, tell of damage.
DAMAGE = re.compile(
    rb"corrupt|inflate|bad object refs/|bad tree object|missing (blob|tree)"
    rb"|(unable to|could not|failed to) read (tree|object|blob|delta|\(?[0-9a-f]{40})",
    re.IGNORECASE,
)


def init_bare(path: Path, sample_object_id: str) -> None:
    """Lay out an empty bare repository, without the cost of a `git init` process."""
    for folder in ("objects/info", "refs"):
        (path / folder).mkdir(parents=True, exist_ok=True)
    algorithm = "sha256" if len(sample_object_id) == 64 else "sha1"
    (path / "config").write_text(
        "[core]\nrepositoryformatversion = 1\nbare = true\n"
        f"[extensions]\nobjectformat = {algorithm}\n"
    )
    (path / "HEAD").write_text("ref: refs/heads/unborn\n")


class LocalRepository:
    """A bare git directory with no refs, valid inside its `async with` block.

    What a command writes (`merge-tree --write-tree` does) lands here and is discarded. The source's
    configuration, hooks and replacement refs play no part.
    """

    def __init__(self, path: Path, objects: Path, sample_object_id: str) -> None:
        self.path = path
        self.saw_damage = False
        init_bare(path, sample_object_id)
        (path / "objects/info/alternates").write_bytes(bytes(objects) + b"\n")

    async def git(
        self,
        command: str,
        *args: str,
        stdin: bytes = b"",
        ok: Collection[int] = (0,),
        timeout: float | None = None,
        max_bytes: int = DEFAULT_MAX_BYTES,
        attributes_of: str | None = None,
    ) -> GitResult:
        """`run_git` in this directory. A mirror that a command finds damaged is rebuilt.

        The .gitattributes of the commit `attributes_of` apply, with git 2.43 or later. They can
        name only the programs that the configuration defines, and this directory's defines none.
        """
        # Older versions ignore this key. --attr-source is older, but crashed merge-tree until then.
        env = config_environment("attr.tree", attributes_of) if attributes_of else None
        try:
            result = await run_git(
                command,
                *args,
                git_dir=self.path,
                stdin=stdin,
                ok=ok,
                timeout=timeout,
                max_bytes=max_bytes,
                env=env,
            )
        except GitError as error:
            self._note_damage(error.stderr)
            raise
        self._note_damage(result.stderr)
        return result

    def _note_damage(self, stderr: bytes) -> None:
        if DAMAGE.search(stderr):
            self.saw_damage = True


async def holds(git_dir: Path, object_ids: Sequence[str]) -> bool:
    """Whether every one of these objects is in the repository."""
    request = "".join(f"{oid}\n" for oid in object_ids).encode()
    result = await run_git(
        "cat-file", "--batch-check=%(objectname)", git_dir=git_dir, stdin=request, ok=(0, 128)
    )
    return result.status == 0 and result.stdout == request
