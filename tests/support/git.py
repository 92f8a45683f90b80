"""Builds real Git repositories for tests, with plain git and none of the product's code."""

import os
import subprocess
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "LC_ALL": "C",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_AUTHOR_NAME": "Test",
    "GIT_AUTHOR_EMAIL": "test@example.com",
    "GIT_COMMITTER_NAME": "Test",
    "GIT_COMMITTER_EMAIL": "test@example.com",
}


def git(folder: Path, *args: str, stdin: bytes = b"", ok: Sequence[int] = (0,)) -> str:
    """Run git in `folder` and return its output, stripped."""
    done = subprocess.run(
        ["git", *args], cwd=folder, input=stdin, env=ENVIRONMENT, capture_output=True, timeout=60
    )
    assert done.returncode in ok, done.stderr.decode(errors="replace")
    return done.stdout.decode(errors="backslashreplace").strip()


class Repo:
    """`Repo.create(root, "team/app").commit("main", {"a.txt": "text"})`"""

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        self._commits = 0

    @classmethod
    def create(
        cls,
        root: Path,
        name: str,
        *,
        bare: bool = True,
        default_branch: str = "main",
        object_format: str = "sha1",
    ) -> "Repo":
        """An empty repository at `root/name.git`, or at `root/name` if it has a work tree."""
        path = root / (f"{name}.git" if bare else name)
        path.mkdir(parents=True)
        options = [f"--initial-branch={default_branch}", f"--object-format={object_format}"]
        git(path, "init", "-q", "--template=", *options, *(["--bare"] if bare else []))
        return cls(path, name)

    def git(self, *args: str, stdin: bytes = b"", ok: Sequence[int] = (0,)) -> str:
        return git(self.path, *args, stdin=stdin, ok=ok)

    def head(self, branch: str) -> str | None:
        return self.git("rev-parse", "-q", "--verify", f"refs/heads/{branch}", ok=(0, 1)) or None

    def commit(
        self,
        branch: str,
        files: Mapping[str, str | bytes | None],
        *,
        parents: Sequence[str] | None = None,
    ) -> str:
        """Commit changes to the first parent's files (None deletes one), and return the ID.

        `parents` are branch names or commit IDs. The default is the branch's own head, if it has
        one; `[]` starts an unrelated history, two make a merge, and an older one is a force push.
        """
        if parents is None:
            parents = [head] if (head := self.head(branch)) else []
        elif parents:
            parents = self.git("rev-parse", *parents).split()
        self._commits += 1
        stream = f"reset refs/heads/{branch}\ncommit refs/heads/{branch}\nmark :1\n".encode()
        stream += b"committer Test <test@example.com> %d +0000\n" % (1_700_000_000 + self._commits)
        stream += _data(f"Commit {self._commits} of {self.name}")
        for position, parent in enumerate(parents):
            stream += f"{'merge' if position else 'from'} {parent}\n".encode()
        for path, content in files.items():
            quoted = b'"%s"' % b"".join(b"\\%03o" % byte for byte in os.fsencode(path))
            if content is None:
                stream += b"D %s\n" % quoted
            else:
                stream += b"M 100644 inline %s\n%s" % (quoted, _data(content))
        return self.git("fast-import", "--quiet", "--force", stdin=stream + b"\nget-mark :1\n")

    def branch(self, name: str, start: str) -> None:
        """Create or move a branch."""
        self.git("update-ref", f"refs/heads/{name}", start)

    def delete_branch(self, name: str) -> None:
        self.git("update-ref", "-d", f"refs/heads/{name}")

    def mark_incarnation(self) -> str:
        """Give the repository a new incarnation, and return it."""
        oid = self.git("hash-object", "-w", "--stdin", stdin=uuid.uuid4().hex.encode())
        self.git("update-ref", "refs/scribe/incarnation", oid)
        return oid

    def prune(self) -> None:
        """Drop the objects that no ref reaches."""
        self.git("reflog", "expire", "--expire=now", "--all")
        self.git("gc", "-q", "--prune=now")


def snapshot(folder: Path) -> dict[Path, tuple[int, int]]:
    """The size and modification time of all under `folder`, to show that nothing was written."""
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in folder.rglob("*")}


def _data(content: str | bytes) -> bytes:
    raw = content.encode() if isinstance(content, str) else content
    return b"data %d\n%s\n" % (len(raw), raw)
