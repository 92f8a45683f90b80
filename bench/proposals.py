"""Times a real worker's passes over one repository's proposals, beside a loop of git commands.

Run `python -m bench.proposals [COUNT]`. It prints one JSON line, and fails if the two disagree.
"""

import asyncio
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from scribe_handlers.api import Admin, NewProposal
from scribe_handlers.proposals.model import TRACK
from scribe_worker import Client, connect
from scribe_worker._local.servers import LocalServers

REPO = "bench/app"
FILES = 500
MAIN_COMMITS = 200
ROUNDS = 3
AT_ONCE = 500
PATIENCE = 600

Figures = tuple[str | None, int | None, int | None, int | None, list[str]]


class Repository:
    """500 files, a main branch of 200 commits, and branches that leave its last 50."""

    def __init__(self, path: Path, branches: int) -> None:
        self.path = path
        self.sources = [f"topic/{number}" for number in range(branches)]
        self._random = random.Random(0)
        self._marks = 0
        path.mkdir(parents=True)
        self.git("init", "--bare")
        stream = self._commit("main", None, FILES)
        stream += "".join(self._commit("main", None, 3) for _ in range(MAIN_COMMITS - 1))
        for source in self.sources:
            stream += self._commit(source, f":{MAIN_COMMITS - self._random.randrange(50)}", 2)
            stream += "".join(
                self._commit(source, None, 1) for _ in range(self._random.randrange(3))
            )
        self.git("fast-import", "--quiet", stdin=stream)
        self.git("gc", "--quiet")

    def git(self, *arguments: str, stdin: str = "", ok: tuple[int, ...] = (0,)) -> str:
        environment = {
            "PATH": os.environ["PATH"],
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        done = subprocess.run(
            ["git", *arguments],
            cwd=self.path,
            env=environment,
            input=stdin,
            capture_output=True,
            text=True,
        )
        if done.returncode not in ok:
            raise click.ClickException(f"git {arguments[0]} failed: {done.stderr.strip()}")
        return done.stdout

    def move_main(self) -> None:
        self.git("fast-import", "--quiet", stdin=self._commit("main", "refs/heads/main^0", 3))

    def compare(self, source: str) -> Figures:
        base = self.git("merge-base", "main", source).strip()
        ahead, behind = self.git("rev-list", "--left-right", "--count", f"{source}...main").split()
        changed = self.git("diff", "--name-only", base, source).splitlines()
        options = ("--write-tree", "--name-only", "--no-messages")
        conflicts = self.git("merge-tree", *options, "main", source, ok=(0, 1)).split()[1:]
        return base, int(ahead), int(behind), len(changed), conflicts

    def _commit(self, branch: str, parent: str | None, files: int) -> str:
        self._marks += 1
        text = f"commit refs/heads/{branch}\nmark :{self._marks}\n"
        text += f"committer Bench <bench@example.com> {1_700_000_000 + self._marks} +0000\ndata 0\n"
        text += f"from {parent}\n" if parent else ""
        for number in self._random.sample(range(FILES), files):
            content = f"commit {self._marks}\n" + "".join(f"{number} {n}\n" for n in range(50))
            text += f"M 100644 inline src/{number % 20}/{number}.txt\n"
            text += f"data {len(content)}\n{content}\n"
        return text


@contextmanager
def worker(folder: Path) -> Iterator[None]:
    with (folder / "worker.log").open("wb") as log:
        process = subprocess.Popen([sys.executable, "-m", "scribe_worker"], stderr=log)
    try:
        yield
    finally:
        process.terminate()
        process.wait()


async def timed_pass(jobs: Client) -> float:
    """From a wake until the job has scheduled its next pass."""
    began = time.perf_counter()
    await jobs.wake(TRACK, REPO)
    while time.perf_counter() - began < PATIENCE:
        job = await jobs.get(TRACK, REPO)
        if job is None or job.attempts:
            raise click.ClickException(f"The job failed or retired: {job}")
        if job.run_at > datetime.now(UTC) + timedelta(minutes=30):
            return time.perf_counter() - began
        await asyncio.sleep(0.02)
    raise click.ClickException(f"A pass took over {PATIENCE} seconds.")


async def measure(folder: Path, repository: Repository) -> dict[str, float]:
    async with connect() as jobs:
        proposals = Admin(jobs).proposals
        for start in range(0, len(repository.sources), AT_ONCE):
            sources = repository.sources[start : start + AT_ONCE]
            await proposals.open_many(REPO, [NewProposal(source, "main") for source in sources])
        with worker(folder):
            await timed_pass(jobs)
            unchanged = [await timed_pass(jobs) for _ in range(ROUNDS)]
            moved = []
            for _ in range(ROUNDS):
                repository.move_main()
                moved.append(await timed_pass(jobs))
        found = []
        while page := await proposals.page(REPO, after=len(found), limit=AT_ONCE):
            found += [proposal.comparison for proposal in page]

    began = time.perf_counter()
    expected = [repository.compare(source) for source in repository.sources]
    plain = time.perf_counter() - began
    stored = [c and (c.merge_base, c.ahead, c.behind, c.changed_files, c.conflicts) for c in found]
    if stored != expected:
        raise click.ClickException("The worker's comparisons differ from plain git's.")
    return {
        "proposals": len(found),
        "conflicting": sum(bool(figures[-1]) for figures in expected),
        "unchanged_pass_seconds": round(statistics.median(unchanged), 3),
        "target_moved_pass_seconds": round(statistics.median(moved), 3),
        "plain_git_loop_seconds": round(plain, 3),
    }


@click.command(help=__doc__)
@click.argument("count", type=click.IntRange(1), default=1000)
def main(count: int) -> None:
    for name in list(os.environ):
        if name.startswith(("SURREAL_", "VALKEY_", "WORKER_", "SCRIBE_")):
            del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="scribe-bench-") as name:
        folder = Path(name)
        repository = Repository(folder / f"repositories/{REPO}.git", count)
        servers = LocalServers(folder / "servers")
        os.environ.update(
            servers.environment,
            SCRIBE_STORAGE_ENDPOINT=f"file://{folder}/repositories",
            SCRIBE_MIRROR_DIR=str(folder / "mirrors"),
            WORKER_HEARTBEAT_FILE=str(folder / "heartbeat"),
            PROPOSAL_CHECK_INTERVAL_SECONDS="3600",
        )
        with servers.running():
            print(json.dumps(asyncio.run(measure(folder, repository))))


if __name__ == "__main__":
    main()
