"""A short run of `scripts/chaos` passes, and fails when a fence is removed."""

import json
import subprocess

import pytest

from tests.chaos.faults import FAULTS
from tests.support.worker import ROOT

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("chaos"), pytest.mark.timeout(900)]


@pytest.fixture
def chaos(surreal, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def run(*arguments):
        server = ("--surreal", surreal) if surreal else ()
        command = [ROOT / "scripts/chaos", "--wakes", "1000", *arguments, *server]
        return subprocess.run(command, capture_output=True, text=True)

    return run


def test_every_promise_holds_through_every_fault(chaos):
    done = chaos()
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["by_fault"].keys() == FAULTS.keys()


def test_the_checker_fails_without_the_generation_check(chaos):
    done = chaos("--remove", "generation", "--faults", "3", "--only", "cut")
    assert done.returncode == 1
    assert "lost wake" in done.stdout


def test_the_checker_fails_without_the_token_check(chaos):
    """The harm shows only if a thawed replica ends a second one's lease and the third wins the
    job. Eight freezes give that race about three times, but sometimes never, so search."""
    freezes = ("--faults", "8", "--only", "freeze", "--every", "7")
    for seed in range(1, 6):
        if (done := chaos("--remove", "token", "--seed", str(seed), *freezes)).returncode:
            break
    assert done.returncode == 1
    assert "overlap, so a lease failed" in done.stdout
