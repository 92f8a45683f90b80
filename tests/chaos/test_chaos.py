"""A short run of `scripts/chaos` passes, and its checks fail when their guards are removed."""

import json
import subprocess
import sys

import pytest

from tests.chaos.faults import FAULTS
from tests.chaos.guards import GUARDS
from tests.support.worker import ROOT

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("chaos"), pytest.mark.timeout(900)]


@pytest.fixture
def chaos(surreal, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def run(arguments):
        server = ("--surreal", surreal) if surreal else ()
        command = [sys.executable, "-m", "tests.chaos", *arguments.split(), *server]
        return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)

    return run


def test_every_promise_holds_through_every_fault(chaos):
    done = chaos("--wakes 0 --every 1.5")
    assert done.returncode == 0, done.stdout + done.stderr
    summary = json.loads(done.stdout)
    assert summary["by_fault"].keys() == FAULTS.keys()
    assert summary["runs_by_the_release"] > 0


@pytest.mark.parametrize(
    ("guards", "arguments"),
    [
        (
            "due death priority turns running starts owed links result suspects expiry",
            "--only job_kills_executor --lanes timed mortal limited metered ledger parent",
        ),
        ("generation step", "--only freeze_in_pass --lanes short"),
        # With no freeze, since one that meets the isolated neighbours excuses their charge.
        ("isolation", "--only job_kills_replica --lanes short"),
    ],
    ids=["new options", "fences", "isolation"],
)
def test_each_check_fails_without_its_guard(chaos, guards, arguments):
    done = chaos(f"--remove {guards} --wakes 200 {arguments}")
    assert done.returncode == 1
    for guard in guards.split():
        assert f"FAILED {GUARDS[guard].shows}:" in done.stdout, done.stdout + done.stderr


def test_every_guard_can_still_be_removed():
    """Each edit names a piece of the worker, which may have changed since."""
    code = "from tests.chaos.guards import GUARDS\nfor guard in GUARDS.values(): guard.remove()"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
