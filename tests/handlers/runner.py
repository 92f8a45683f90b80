"""Runs the built-in jobs one run at a time, in the test's process and on its real database."""

import msgspec

from scribe_handlers import app
from scribe_worker import Job, Next
from scribe_worker.testing import run_handler_async


class Runner:
    """Keeps what a pass saves from run to run, with no job row, so a test can stop anywhere.

    A run's outcome is never stored, just as if a wake had landed during it. What needs the
    worker's own passes, such as their fence, is tested under a real worker.
    """

    def __init__(self, jobs, monkeypatch):
        self.jobs = jobs
        self.saved = {}

        async def load(job, type):
            value = self.saved.get((job.type, job.key))
            return None if value is None else msgspec.json.decode(value, type=type)

        async def save(job, value, sql="", variables=None):
            encoded = msgspec.json.encode(value)
            assert len(encoded) <= 64 * 1024
            if sql:
                await jobs.transaction(sql, variables)
            self.saved[job.type, job.key] = encoded

        monkeypatch.setattr(Job, "load", load)
        monkeypatch.setattr(Job, "save", save)
        monkeypatch.setattr(Job, "client", jobs)

    async def run(self, type, key, **options):
        result = await run_handler_async(app, type, key, realm=self.jobs.realm, **options)
        goes_on = isinstance(result.outcome, Next) and not result.outcome.new_pass
        if not goes_on and not result.stopped:
            self.saved.pop((str(type), key), None)
        return result
