"""A realm at one moment: its backlog, its replicas, and the groups with most jobs due."""

from collections import Counter

import msgspec

from scribe_worker._backend import Backend
from scribe_worker._inspection import fleet as fleets
from scribe_worker._inspection.fleet import EARLIEST, Fleet, Hold
from scribe_worker._model.clock import as_micros
from scribe_worker._store.protocol import Backlog, Cursor
from scribe_worker.records import JobId

SAMPLED_TYPES = 5
SAMPLED_JOBS = 1000
CROWDS = 10


class Line(Backlog):
    """One type in one queue. Here `due` leaves out what is running."""

    running: int = 0
    hold: Hold | None = None  # What holds back its oldest job.


class Snapshot(msgspec.Struct):
    realm: str
    lines: list[Line]
    fleet: Fleet


class Crowd(msgspec.Struct):
    """The due and running jobs that share a queue, a type, a group and a priority."""

    queue: str
    type: str
    group: str
    priority: int | None  # None leaves it to the handler.
    jobs: int
    capped: bool  # Only the type's oldest jobs were counted.
    hold: Hold | None


async def take(backend: Backend) -> Snapshot:
    types = await backend.store.controls.types()
    return await complete(backend, await backend.store.controls.backlogs(types))


async def complete(backend: Backend, backlogs: list[Backlog]) -> Snapshot:
    """Add what is cheap to read to counts that have been made already."""
    queues = {*backend.settings.queues, *(backlog.queue for backlog in backlogs)}
    fleet = await fleets.survey(backend, queues)
    lines = []
    for queue in sorted(queues):
        own = [backlog for backlog in backlogs if backlog.queue == queue]
        lines += await _lines(backend, fleet, queue, own)
    return Snapshot(backend.settings.realm, lines, fleet)


async def _lines(backend: Backend, fleet: Fleet, queue: str, backlogs: list[Backlog]) -> list[Line]:
    running = fleet.running(queue)
    lines = [Line(**msgspec.structs.asdict(backlog)) for backlog in backlogs]
    for line in lines:
        # A report is up to a second old, so it may count runs whose jobs have gone.
        line.running = min(line.due, running[line.type])
        line.due -= line.running
    backed_up = [line.type for line in lines if line.due]
    holds = await fleets.oldest_holds(backend, fleet, queue, backed_up)
    for line in lines:
        if line.due:
            line.hold = holds.get(line.type)
        elif line.scheduled or line.retrying or line.waiting:
            hold = fleet.hold(queue, line.type)
            line.hold = None if hold is None or hold.is_limit else hold
    return lines


async def crowds(backend: Backend, snapshot: Snapshot) -> list[Crowd]:
    """The largest crowds, among the oldest jobs of the types with most due.

    No index holds groups, so this reads a sample. A type whose sample has neither a group nor a
    priority is left out.
    """
    backed_up = [line for line in snapshot.lines if line.due]
    backed_up.sort(key=lambda line: line.due, reverse=True)
    now = as_micros(await backend.store.jobs.now())
    found = []
    for line in backed_up[:SAMPLED_TYPES]:
        found += await _crowds_in(backend, snapshot.fleet, line, now)
    found.sort(key=lambda crowd: crowd.jobs, reverse=True)
    return found[:CROWDS]


async def _crowds_in(backend: Backend, fleet: Fleet, line: Line, now: int) -> list[Crowd]:
    total = line.due + line.running
    start = Cursor(line.type, EARLIEST)
    [rows] = await backend.store.jobs.scan(line.queue, [start], min(total, SAMPLED_JOBS))
    rows = [row for row in rows if row.at <= now]
    counts = Counter((row.group, row.priority) for row in rows)
    if set(counts) <= {("", None)}:
        return []
    largest = counts.most_common(CROWDS)
    members = {row.group: JobId(line.type, row.key) for row in rows}
    ids = [members[group] for (group, _), _ in largest]
    by_group = await fleets.group_holds(backend, fleet, line.queue, ids)
    found = []
    for (group, priority), count in largest:
        hold = fleet.hold(line.queue, line.type)
        if hold is None or hold.is_limit:
            hold = by_group.get(members[group], hold)
        capped = total > SAMPLED_JOBS
        found.append(Crowd(line.queue, line.type, group, priority, count, capped, hold))
    return found
