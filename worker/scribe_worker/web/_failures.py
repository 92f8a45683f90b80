"""The jobs that are dead or retrying, grouped by the code and the place of their failure."""

from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from scribe_worker._backend import Backend
from scribe_worker._inspection import search
from scribe_worker._inspection.search import Filter
from scribe_worker._store.protocol import Backlog
from scribe_worker.records import JobRecord, JobState

MOST_EXAMINED = 3000
STEP = 100


@dataclass
class Cause:
    queue: str
    type: str
    code: str | None  # None where the handler asked to be retried.
    where: str | None
    message: str | None  # One job's.
    counts: Counter[JobState] = field(default_factory=Counter)


@dataclass
class Failures:
    causes: list[Cause]  # The commonest first.
    sampled: bool


async def gather(backend: Backend, backlogs: Sequence[Backlog]) -> Failures:
    """No index holds failures, so each type that has some gets an equal share of one sample."""
    wanted = [(each, JobState.DEAD, each.dead) for each in backlogs if each.dead]
    wanted += [(each, JobState.RETRYING, each.retrying) for each in backlogs if each.retrying]
    steps = max(1, MOST_EXAMINED // STEP // max(1, len(wanted)))
    causes: dict[tuple[object, ...], Cause] = {}
    sampled = False
    for backlog, state, count in wanted:
        filter = Filter(queue=backlog.queue, type=backlog.type, state=state)
        jobs, is_all = await _sample(backend, filter, count, steps)
        sampled = sampled or not is_all
        for job in jobs:
            code = search.code_of(job)
            where = job.failure.where if job.failure else None
            message = job.failure.message if job.failure else None
            new = Cause(job.queue, job.type, code, where, message)
            causes.setdefault((job.queue, job.type, code, where), new).counts[state] += 1
    ordered = sorted(causes.values(), key=lambda cause: cause.counts.total(), reverse=True)
    return Failures(ordered, sampled)


async def _sample(
    backend: Backend, filter: Filter, count: int, steps: int
) -> tuple[list[JobRecord], bool]:
    jobs: list[JobRecord] = []
    async with aclosing(search.pages(backend, filter, step=STEP)) as pages:
        async for page in pages:
            jobs += page.items
            steps -= 1
            if len(jobs) >= count:
                break
            if steps == 0:
                return jobs, False
    return jobs, True
