"""The program behind scripts/demo. It drives the real commands and checks what they report."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from scribe_worker import PublicError, Wake, connect_blocking
from scribe_worker._local.servers import LocalServers

T = TypeVar("T")

REPO = "bakery/menu"
PATIENCE = 45
SETTINGS = {  # The defaults, shortened so that nothing takes more than a few seconds.
    "PROPOSAL_CHECK_INTERVAL_SECONDS": "5",
    "WORKER_LEASE_SECONDS": "4",
    "WORKER_RENEW_SECONDS": "1",
    "WORKER_RETRY_MIN_SECONDS": "1",
}

# A run is over in milliseconds. To catch one, the worker's `git` is this script, which on request
# stalls a single trial merge and names the executor that started it.
SLOW_GIT = """#!/bin/sh
if [ "$2" = merge-tree ] && rm {folder}/stall 2>/dev/null; then
    echo $PPID > {folder}/stalled
    sleep 60
fi
exec {git} "$@"
"""


class Failed(Exception):
    pass


class Demo:
    def __init__(self, folder: Path, git: str) -> None:
        self.folder = folder
        self.servers = LocalServers(folder / "servers")
        settings = {name.lower(): value for name, value in self.servers.environment.items()}
        self.jobs = connect_blocking(**settings)
        self.log = folder / "worker.log"
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(Path(__file__).resolve().parents[1]),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "SCRIBE_STORAGE_ENDPOINT": f"file://{folder}/repositories",
            "SCRIBE_MIRROR_DIR": str(folder / "mirrors"),
            "WORKER_HEARTBEAT_FILE": str(folder / "heartbeat"),
            **self.servers.environment,
            **SETTINGS,
        }
        (folder / "bin").mkdir()
        script = SLOW_GIT.format(folder=shlex.quote(str(folder)), git=shlex.quote(git))
        (folder / "bin/git").write_text(script)
        (folder / "bin/git").chmod(0o700)

    def run(self, *command: str) -> str:
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, text=True
        )
        if done.returncode:
            raise Failed(f"`{shlex.join(command)}` failed: {done.stderr.strip()}")
        return done.stdout.rstrip()

    def show(self, line: str) -> None:
        say(f"$ {line}\n{self.run(*shlex.split(line))}".rstrip())

    def git(self, *arguments: str) -> str:
        author = ("-c", "user.name=Demo", "-c", "user.email=demo@example.com")
        return self.run("git", "-C", "clone", *author, *arguments)

    def push(self, branch: str, file: str, text: str) -> str:
        """Commit one file on top of main, push it to `branch`, and return the commit's ID."""
        self.git("switch", "-q", "-C", branch, "main")
        (self.folder / "clone" / file).write_text(f"{text}\n")
        self.git("add", file)
        self.git("commit", "-qm", text)
        self.git("push", "-q", "origin", branch)
        say(f'Pushed to {branch}: {file} now says "{text}".')
        return self.git("rev-parse", "HEAD")

    def create_repository(self) -> None:
        bare = f"repositories/{REPO}.git"
        self.run("git", "init", "-q", "--bare", bare)
        self.run("git", "init", "-q", "--initial-branch=main", "clone")
        self.git("remote", "add", "origin", str(self.folder / bare))
        self.git("commit", "-q", "--allow-empty", "-m", "Start")

    @contextmanager
    def worker(self, *options: str) -> Iterator["subprocess.Popen[bytes]"]:
        environment = self.environment | {"PATH": f"{self.folder}/bin:{self.environment['PATH']}"}
        with self.log.open("wb") as log:
            process = subprocess.Popen(
                ["scribe-worker", *options],
                cwd=self.folder,
                env=environment,
                stdout=log,
                stderr=log,
            )
        try:
            self.logged("worker_started")
            yield process
        finally:
            process.kill()
            process.wait()

    def logged(self, event: str) -> dict[str, Any]:
        def find() -> dict[str, Any] | None:
            lines = self.log.read_text().split("\n")[:-1]
            entries = (json.loads(line) for line in lines if line.startswith("{"))
            return next((entry for entry in entries if entry["event"] == event), None)

        return self.until(find, f"the worker did not log {event}")

    def statuses(self, target_head: str) -> list[str]:
        """Each proposal's status, or "stale" if it was not compared with this commit."""
        [rows] = self.jobs.transaction("SELECT number, comparison FROM proposal ORDER BY number")
        found = [row.get("comparison") or {} for row in rows]
        return [c["status"] if c.get("targetHead") == target_head else "stale" for c in found]

    def expect(self, target_head: str, *statuses: str) -> None:
        self.until(
            lambda: self.statuses(target_head) == list(statuses),
            f"the proposals did not become {', '.join(statuses)}",
        )
        self.show(f"scribe-admin proposals list {REPO}")

    def until(self, condition: Callable[[], T | None], complaint: str) -> T:
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            if time.monotonic() > deadline:
                raise Failed(f"{complaint}. Its log ends:\n{self.log.read_text()[-2000:]}")
            time.sleep(0.1)
        return value


def heading(text: str) -> None:
    print(f"\n\x1b[1m{text}\x1b[0m" if sys.stdout.isatty() else f"\n{text}", flush=True)


def say(text: str) -> None:
    print(textwrap.indent(text, "   "), flush=True)


def story(demo: Demo, worker: "subprocess.Popen[bytes]") -> None:
    heading("2. Open two proposals. Each one wakes the repository's job.")
    demo.create_repository()
    main = demo.push("main", "bread.txt", "Rye, 3.00")
    demo.push("cheaper", "bread.txt", "Rye, 2.50")
    demo.push("cakes", "cakes.txt", "Lemon, 4.00")
    demo.show(f"scribe-admin proposals open {REPO} cheaper main --title 'Cheaper bread'")
    demo.show(f"scribe-admin proposals open {REPO} cakes main --title 'Sell cakes'")
    demo.expect(main, "clean", "clean")

    heading("3. Push to main. The next pass finds that #1 now conflicts.")
    main = demo.push("main", "bread.txt", "Rye, 3.50")
    demo.expect(main, "conflict", "clean")

    heading("4. Push again, and kill the executor in the middle of that run.")
    (demo.folder / "stall").touch()
    main = demo.push("main", "bread.txt", "Rye, 2.50")
    stalled = demo.folder / "stalled"
    executor = demo.until(lambda: stalled.exists() and stalled.read_text(), "no run began")
    os.kill(int(executor), signal.SIGKILL)
    say(f"Sent SIGKILL to executor {int(executor)} while its git was stalled.")
    say(f"The worker logs job_crashed ({demo.logged('job_crashed')['diagnostic']['code']}).")
    demo.logged("lease_recovered")
    say("The lease expires, the worker logs lease_recovered, and the job runs again.")
    demo.expect(main, "clean", "clean")

    heading("5. Kill Valkey, open a proposal without it, and start an empty one.")
    demo.servers.valkey.stop(signal.SIGKILL)
    demo.push("tea", "tea.txt", "Green, 2.00")
    demo.show(f"scribe-admin proposals open {REPO} tea main --title 'Serve tea'")
    demo.expect(main, "clean", "clean", "stale")
    demo.servers.valkey.start()
    say("Valkey is back with no data. The job was in SurrealDB all along.")
    demo.expect(main, "clean", "clean", "clean")

    heading("6. Drain the worker with SIGTERM.")
    worker.terminate()
    demo.logged("drain_completed")
    if code := worker.wait(PATIENCE):
        raise Failed(f"the worker exited with code {code}")
    say("It finished its work and exited with code 0.")


def own_jobs(demo: Demo) -> None:
    heading("7. Jobs of your own: one tenant wakes 2,000, and then another wakes one.")
    demo.jobs.wake_many(Wake("mail.send", f"flood/{n}", group="flood") for n in range(2000))
    demo.jobs.wake("mail.send", "small/1", group="small")
    with demo.worker("--app", "examples.demo_jobs:app"):
        demo.jobs.result("mail.send", "small/1", timeout=PATIENCE)
        left = demo.jobs.count_jobs(type="mail.send")
        if left < 1000:
            raise Failed("the small tenant waited behind the flood")
        say(f"Tenants take turns: the small one's mail is sent, with {left} of the flood to go.")

        heading("8. Fan out: one job waits for 50 others, and adds up their results.")
        demo.jobs.wake("squares.sum", "50")
        total = demo.jobs.result("squares.sum", "50", timeout=PATIENCE)
        if total != sum(n * n for n in range(1, 51)):
            raise Failed(f"the sum came to {total}")
        say(f"The squares of 1 to 50 add up to {total}.")


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("demo: stopped"))
    if not (git := shutil.which("git")):
        sys.exit("demo: git is not on PATH; install git 2.39 or later")
    for name in list(os.environ):  # The local servers would inherit a deployment's settings.
        if name.startswith(("SURREAL_", "VALKEY_", "WORKER_")):
            del os.environ[name]
    began = time.monotonic()
    try:
        with tempfile.TemporaryDirectory(prefix="scribe-demo-") as folder:
            heading("1. Start SurrealDB, Valkey and a worker, on loopback.")
            demo = Demo(Path(folder), git)
            with demo.servers.running(), demo.worker() as worker, demo.jobs:
                say(f"Everything is in {folder}, which is removed at the end.")
                story(demo, worker)
                own_jobs(demo)
    except (Failed, PublicError, TimeoutError) as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit("demo: stopped")
    heading(f"Every check passed, in {time.monotonic() - began:.0f} seconds.")


if __name__ == "__main__":
    main()
