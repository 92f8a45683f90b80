import json
import os
import signal
import subprocess
import sys
import threading

import pytest

from scribe_worker import connect_blocking
from tests.support.worker import json_lines, until

APP = "tests.libraries.apps.logs:app"


@pytest.fixture
def jobs(scribe):
    with connect_blocking() as client:
        yield client


def test_what_a_handler_logs_and_prints_arrives_and_a_failure_names_the_setting(lab, jobs):
    for type in ("says", "fails", "dies"):
        jobs.wake(type, "k", payload={"secret": "hush"})
    worker = lab.start(app=APP, WORKER_RETRY_MIN_SECONDS=500, PYTHONUNBUFFERED="")
    worker.wait_for("job_completed")
    [line] = worker.events("debugging", level="debug", logger="chatty", type="says", key="k")
    assert (line["order"], line["extra_key"], line["error"]) == (7, "mine", "ValueError")
    assert not worker.events("unwanted")
    [retry] = worker.wait_for("job_retry", type="fails")
    assert "WORKER_ERROR_DETAIL=full" in retry["hint"]
    until(lambda: "last words" in worker.log.read_text())
    assert "hush" not in worker.log.read_text()


@pytest.mark.heavy
def test_full_detail_reaches_the_log_and_never_the_row(lab, jobs):
    jobs.wake("fails", "k", payload={"secret": "hush"})
    worker = lab.start(app=APP, WORKER_ERROR_DETAIL="full", WORKER_RETRY_MIN_SECONDS=500)
    [retry] = worker.wait_for("job_retry")
    [raised] = worker.events("handler_raised", type="fails", key="k")
    assert raised["traceback"].endswith("KeyError: 'hush'\n")
    assert "hint" not in retry
    until(lambda: jobs.history("fails", "k"))
    assert "hush" not in f"{jobs.get('fails', 'k').failure}{jobs.history('fails', 'k')}"


@pytest.mark.heavy
@pytest.mark.parametrize("sink", ["stderr", "file", "patched"])
def test_the_workers_lines_keep_their_fields_whatever_the_app_does_to_loguru(lab, jobs, sink):
    jobs.wake("says", "k")
    worker = lab.start(app=APP, SINK=sink)
    [completed] = worker.wait_for("job_completed", type="says", key="k")
    [debugging] = worker.events("debugging", order=7)
    assert worker.stop() == 0
    if sink == "stderr":
        assert "mine: from_loguru" in worker.log.read_text()
        assert "mine: job_completed" not in worker.log.read_text()
    elif sink == "file":
        records = [line["record"] for line in json_lines(lab.directory / "own.jsonl")]
        assert [r["extra"]["key"] for r in records if r["message"] == "job_completed"] == ["k"]
    else:
        assert completed["service"] == "billing"
        assert "card" not in debugging


@pytest.mark.heavy
def test_an_apps_sink_that_hangs_does_not_stop_the_supervisor(lab, jobs):
    lab.start(app=APP, SINK="stuck").ready()
    for key in "abc":
        jobs.wake("says", key)
        until(lambda: jobs.count_jobs() == 0)


@pytest.mark.heavy
def test_long_lines_from_four_executors_stay_whole_in_a_pipe(lab, jobs):
    for key in "abcdefgh":
        jobs.wake("long", key)
    os.mkfifo(pipe := lab.directory / "pipe")
    chunks = []

    def read_slowly():
        with pipe.open("rb", buffering=0) as reader:
            chunks.extend(iter(lambda: reader.read(512), b""))

    reader = threading.Thread(target=read_slowly, daemon=True)
    reader.start()
    worker = lab.start("--concurrency", "4", app=APP, prefix=("sh", "-c", 'exec "$@" 2>pipe', "sh"))
    until(lambda: jobs.count_jobs() == 0)
    assert worker.stop() == 0
    reader.join(30)
    lines = [json.loads(line) for line in b"".join(chunks).splitlines()]
    assert sum(line["event"] == "long_line" for line in lines) == 8 * 40


WRITERS = """
import os, sys
from scribe_worker._observe import log_stream

log_stream.STALLED_SECONDS = 0.2
stream = log_stream.SharedStream(1)
if (child := os.fork()) == 0:
    stream.write(b"x" * 1_000_000 + b"\\n")
    os._exit(0)
os.kill(child, int(input()))
os.waitpid(child, os.WUNTRACED)
print(file=sys.stderr, flush=True)
stream.write(b"whole\\n")
if sys.argv[1] == "SIGSTOP":
    os.kill(child, 9)
"""


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=lambda how: how.name)
def test_a_writer_that_dies_or_stalls_within_a_line_spoils_no_other(how):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", WRITERS, how.name], **pipes) as writers:
        writers.stdout.read(1)  # The child now holds the lock, and waits for room.
        writers.stdin.write(b"%d\n" % how)
        writers.stdin.flush()
        writers.stderr.readline()
        assert writers.stdout.read().endswith(b"x\nwhole\n")
