"""The demo and the benchmark, run as a user would run them."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.support.worker import ROOT, until

pytestmark = pytest.mark.heavy


def run(tmp_path, *command):
    """Run to a clean exit that leaves no file and no process, and return the output."""

    def survivors():
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd().startswith(str(tmp_path)):
                    found.append(process)
        return found

    environment = os.environ | {"TMPDIR": str(tmp_path), "WORKER_CONCURRENCY": "not for the script"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert list(tmp_path.iterdir()) == []
    until(lambda: not survivors())
    return done.stdout


def test_the_demo_survives_a_conflict_a_crash_and_a_wiped_valkey(tmp_path):
    output = " ".join(run(tmp_path, "scripts/demo").split())
    for expected in (
        "1 open cheaper -> main conflict 1 1 1",
        "job_crashed (SIGKILL)",
        "3 open tea -> main pending",
        "3 open tea -> main clean",
        "Every check passed",
    ):
        assert expected in output


def test_the_benchmark_reports_its_three_figures(tmp_path):
    report = json.loads(run(tmp_path, sys.executable, "-m", "bench.proposals", "60"))
    assert 0 < report["conflicting"] < report["proposals"] == 60
    for name in ("unchanged_pass", "target_moved_pass", "plain_git_loop"):
        assert report[f"{name}_seconds"] > 0
