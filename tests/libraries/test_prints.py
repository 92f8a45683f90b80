"""What a handler prints, beside the worker's own lines."""

import pytest

APP = """
import os

from scribe_worker import App

app = App()


@app.handler("talk")
def talk(job, signal):
    print("first", end=" ")
    os.write(2, b"another process's line\\n")
    print("second")
"""


@pytest.mark.heavy
def test_a_printed_line_stays_whole_even_if_python_is_unbuffered(lab, scribe):
    (lab.directory / "talking.py").write_text(APP)
    scribe.jobs.wake("talk", "once")
    worker = lab.start(app="talking:app", PYTHONUNBUFFERED=1)
    worker.wait_for("job_completed")
    assert "first second" in worker.log.read_text().splitlines()
