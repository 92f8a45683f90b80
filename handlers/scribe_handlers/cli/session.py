"""What the commands share."""

from scribe_worker import JobRecord


def failure_of(job: JobRecord) -> str:
    if job.failure is None:
        return job.last_error or ""
    code = f" ({job.failure.code})" if job.failure.code else ""
    return f"{job.failure.message or job.failure.error_class}{code}"
