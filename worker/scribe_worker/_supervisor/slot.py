"""A slot keeps one executor alive, and decides what each of its runs' ends means."""

import asyncio
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from scribe_worker._executor import frames
from scribe_worker._model import failure as failures
from scribe_worker._model.outcomes import Crashed, Outcome, Raised, StopReason, TimedOut
from scribe_worker._observe import events, log
from scribe_worker._observe.events import Emit
from scribe_worker._supervisor import timing
from scribe_worker._supervisor.claims import Claim
from scribe_worker._supervisor.executor import Executor
from scribe_worker._supervisor.pool import Pool, StartFailed, why_not_started
from scribe_worker._supervisor.wear import Wear
from scribe_worker.records import Failure, Progress

# A timeout is not held against a run if its shared loop stood still for this much of it.
BLOCKED_SHARE = 0.1

_serials = itertools.count()


@dataclass(slots=True, eq=False)
class Run:
    claim: Claim
    request: frames.Run
    began: float
    timer: asyncio.TimerHandle | None = None
    stopped_by: StopReason | None = None
    ended: frames.Ended | None = None
    stuck: frames.Stuck | None = None


class Exits(NamedTuple):
    """Where runs go from a slot."""

    settle: Callable[[Run, Outcome, float], None]  # With the seconds that it took.
    suspect: Callable[[list[Claim]], None]  # One of these may have brought down their executor.
    progress: Callable[[Claim, Progress], None]
    emit: Emit


class Slot:
    def __init__(
        self, number: int, pool: Pool, wear: Wear, exits: Exits, on_room: Callable[[], None]
    ) -> None:
        self.number = number
        self.runs: dict[int, Run] = {}
        self.shared_type: str | None = None  # Set while it runs a type that has `per_slot`.
        self.per_slot = 1
        self._pool = pool
        self._wear = wear
        self._exits = exits
        self._on_room = on_room
        self._loop = asyncio.get_running_loop()
        self._executor: Executor | None = None
        self._reporting: dict[int, asyncio.TimerHandle] = {}  # Runs whose hooks haven't returned.
        self._crowded = False  # Its present runs have not had the executor to themselves.
        self._has_strays = False  # Tasks that earlier runs started are still going.
        self._leaving = False  # The executor takes no more runs.
        self._closed = False

    @property
    def is_empty(self) -> bool:
        return not self.runs and not self._reporting

    @property
    def is_vacant(self) -> bool:
        """It has no executor that has been ready."""
        return self._executor is None

    @property
    def is_idle(self) -> bool:
        return not self.runs and not self._reporting and self._is_open()

    @property
    def spare(self) -> int:
        """How many more runs of its shared type it takes."""
        if self.shared_type is None or not self._is_open():
            return 0
        return self.per_slot - len(self.runs) - len(self._reporting)

    async def serve(self) -> None:
        """Replace each executor that leaves. Returns once the slot is closed and empty."""
        while not self._closed:
            try:
                executor = await self._pool.spawn(self.number)
            except (StartFailed, OSError) as error:
                diagnostic = failures.diagnostic(why_not_started(error))
                log.error("executor_start_failed", slot=self.number, diagnostic=diagnostic)
                await asyncio.sleep(1)
                continue
            self._executor = executor
            self._leaving = self._closed
            self._wear.reset()
            executor.on_replies = self._on_replies
            self._after_runs()
            crash = await asyncio.shield(executor.exited)
            died_unused = not self._wear.runs and not self.runs
            self._on_exit(executor, crash)
            if died_unused and not self._closed:
                await asyncio.sleep(0.5)  # It died by itself, and so may the next.

    def start(self, claim: Claim) -> None:
        """The request goes with the next `flush`."""
        assert self._executor is not None
        lease = claim.lease
        policy = lease.policy
        run = Run(claim, _request(claim), time.monotonic())
        self._crowded |= self._has_strays
        if policy.per_slot > 1:
            self._crowded |= not self.is_empty
            self.shared_type = claim.row.type
            self.per_slot = policy.per_slot
        self.runs[run.request.serial] = run
        lease.stop_run = partial(self.stop, run, StopReason.LEASE_LOST)
        if policy.timeout:
            grace = timing.timeout_grace(policy.timeout)
            stop = partial(self.stop, run, StopReason.TIMEOUT, grace)
            run.timer = self._loop.call_later(policy.timeout, stop)
        self._executor.send(run.request)

    def flush(self) -> None:
        if self._executor is not None:
            self._executor.flush()

    def stop(self, run: Run, reason: StopReason, grace: float) -> None:
        """Set a run's signal, and kill its executor if it hasn't ended after `grace` seconds."""
        executor = self._executor
        serial = run.request.serial
        if executor is None or self.runs.get(serial) is not run:
            return
        run.stopped_by = run.stopped_by or reason
        executor.send(frames.Stop(serial, grace))
        if self.shared_type is None:
            executor.stop(grace)
        else:
            executor.flush()
            self._loop.call_later(grace, self._kill_unless_ended, executor, run)

    def close(self) -> None:
        """Take no more runs, and let the executor go once it has none."""
        self._closed = True
        self._leaving = True
        self._leave_if_done()

    def shed_strays(self) -> None:
        """Replace the executor if earlier runs have left tasks in it."""
        if self._has_strays:
            self._leaving = True
            self._leave_if_done()

    def hurry(self, grace: float) -> None:
        """Kill the executor after `grace` seconds, whatever it is doing."""
        if self._executor is not None:
            self._loop.call_later(grace, self._executor.stop, 0)

    def _is_open(self) -> bool:
        return self._executor is not None and not self._executor.stopped and not self._leaving

    def _on_replies(self, replies: list[frames.RunReply]) -> None:
        for reply in replies:
            if isinstance(reply, frames.Reported):
                if timer := self._reporting.pop(reply.serial, None):
                    timer.cancel()
            elif (run := self.runs.get(reply.serial)) is not None:
                self._on_reply(run, reply)
        self._after_runs()

    def _on_reply(self, run: Run, reply: frames.RunReply) -> None:
        lease = run.claim.lease
        match reply:
            case frames.Ended():
                self._on_ended(run, reply)
            case frames.Started():
                lease.keeper.confirm_start(lease)
            case frames.Progressed():
                self._exits.progress(run.claim, reply.progress)
            case frames.Stuck():
                run.stuck = reply

    def _on_ended(self, run: Run, ended: frames.Ended) -> None:
        run.ended = ended
        self._has_strays = ended.left_tasks
        if run.stopped_by and self.shared_type is None:
            return  # Its threads and children must be gone too before its lease is.
        if ended.reporting:
            deadline = 2 * frames.HOOK_SECONDS if self.shared_type else frames.HOOK_SECONDS
            self._reporting[ended.serial] = self._loop.call_later(deadline, self._kill_for_hook)
        seconds = self._forget(run)
        if self._was_held_up(run, ended):
            self._suspect([run])
        else:
            self._conclude(run, ended.outcome, seconds)
        reason = self._wear.after_run(run.request.type, ended, others_running=bool(self.runs))
        if reason and not self._leaving:
            self._leaving = True
            self._exits.emit(events.ExecutorReplaced(self.number, reason))

    def _was_held_up(self, run: Run, ended: frames.Ended) -> bool:
        if run.stopped_by is not StopReason.TIMEOUT or not self._crowded:
            return False
        return ended.blocked_seconds > BLOCKED_SHARE * (run.claim.lease.policy.timeout or 0)

    def _on_exit(self, executor: Executor, crash: Failure) -> None:
        runs = list(self.runs.values())
        # A stuck run explains a kill. Otherwise only a run that was alone can be blamed.
        cause_is_known = any(run.stuck for run in runs)
        suspects = []
        for run in runs:
            seconds = self._forget(run)
            if self._pool.template_died.is_set():
                run.stopped_by = StopReason.TEMPLATE_DIED
            if run.stopped_by not in (None, StopReason.TIMEOUT):
                self._conclude(run, None, seconds)
            elif run.stuck:
                where = run.stuck.where
                self._conclude(run, Raised(Failure(error_class="", where=where)), seconds)
            elif cause_is_known:
                run.stopped_by = StopReason.NEIGHBOUR
                self._conclude(run, None, seconds)
            elif self._crowded:
                suspects.append(run)
            elif run.ended:
                self._conclude(run, run.ended.outcome, seconds)
            elif executor.took_last_run:
                self._conclude(run, Crashed(crash), seconds)
            else:  # The executor died while idle, which is not this job's doing.
                run.claim.give_back()
        if suspects:
            self._suspect(suspects)
        for timer in self._reporting.values():
            timer.cancel()
        self._reporting.clear()
        self._has_strays = False
        self._executor = None
        self._after_runs()

    def _conclude(self, run: Run, outcome: Outcome | None, seconds: float) -> None:
        """`outcome` is what the executor gave, or how it died."""
        if run.stopped_by is StopReason.TIMEOUT:
            where = outcome.failure.where if isinstance(outcome, Raised | Crashed) else None
            failure = Failure(error_class="JobTimeout", code="ETIMEDOUT", where=where)
            self._exits.settle(run, TimedOut(failure), seconds)
        elif run.stopped_by or outcome is None:
            # A handler that saw its signal may have returned early, so its outcome proves nothing.
            reason = run.stopped_by or StopReason.OVERTAKEN
            self._exits.emit(events.RunStopped(run.claim.lease.id, reason))
            run.claim.give_back()
        else:
            self._exits.settle(run, outcome, seconds)

    def _suspect(self, runs: list[Run]) -> None:
        for run in runs:
            self._exits.emit(events.RunStopped(run.claim.lease.id, StopReason.NEIGHBOUR))
        self._exits.suspect([run.claim for run in runs])

    def _forget(self, run: Run) -> float:
        """Returns the run's length."""
        del self.runs[run.request.serial]
        run.claim.lease.stop_run = None
        if run.timer is not None:
            run.timer.cancel()
        return time.monotonic() - run.began

    def _after_runs(self) -> None:
        if not self.runs and not self._reporting:
            self.shared_type = None
            self.per_slot = 1
            self._crowded = False
            self._leave_if_done()
        self._on_room()

    def _leave_if_done(self) -> None:
        if self._leaving and self.is_empty and self._executor and not self._executor.stopped:
            self._executor.stop(timing.LEAVE_SECONDS)

    def _kill_unless_ended(self, executor: Executor, run: Run) -> None:
        if run.ended is None:
            executor.stop(0)

    def _kill_for_hook(self) -> None:
        log.error("hook_timed_out", hook="on_failure", slot=self.number)
        if self._executor is not None:
            self._executor.stop(0)


def _request(claim: Claim) -> frames.Run:
    row = claim.row
    serial = next(_serials)
    return frames.Run(
        serial,
        row.type,
        row.key,
        row.queue,
        row.generation,
        row.attempts,
        claim.now,
        bytes(row.payload),
        row.created_at,
        f"{claim.lease.token}.{serial}",
        row.group,
        row.traces,
        row.parents,
        row.pass_,
        row.pass_step,
    )
