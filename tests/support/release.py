"""The previous release, installed with the versions that it locked."""

import subprocess

from tests.support.environments import Environment, run
from tests.support.worker import ROOT

RELEASE = "46fe72e"


def install(folder):
    """Returns its `bin`."""
    known = subprocess.run(["git", "cat-file", "-e", RELEASE], cwd=ROOT, capture_output=True)
    assert known.returncode == 0, f"{RELEASE} is not in this clone; run `git fetch --unshallow`"
    run("git", "archive", "--prefix=source/", "--output", folder / "source.tar", RELEASE, cwd=ROOT)
    run("tar", "-xf", "source.tar", cwd=folder)
    environment = Environment(folder / "venv")
    lock = folder / "source/requirements/dev.lock"
    environment.install(folder / "source", "--constraints", lock)
    return environment.bin


def prefix(bin):
    """For `Lab.start`, which names today's command."""
    return ["sh", "-c", 'shift; exec "$0" "$@"', bin / "scribe-worker"]
