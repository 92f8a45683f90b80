"""From a row to a handler's arguments, and from what the handler returns to an outcome."""

import inspect
import re
from datetime import datetime, timedelta
from typing import Any

import msgspec

from scribe_worker._executor.frames import Outcome, Run
from scribe_worker._model import schedule, validation
from scribe_worker.app import Handler
from scribe_worker.errors import PublicError
from scribe_worker.job import Job, Next, Park, Retry

# The parts of msgspec's messages that come from the type rather than from the payload.
_MISSING = re.compile(r"Object missing required field `(\w+)`")
_PATH = re.compile(r" - at `(\$[\w.\[\]]*)`$")


class InvalidPayload(PublicError):
    pass


class InvalidOutcome(PublicError):
    pass


def job_for(handler: Handler, run: Run, realm: str) -> Job[Any]:
    return Job(
        type=run.type,
        key=run.key,
        payload=_decode(handler, run.payload, "stored"),
        attempts=run.attempts,
        realm=realm,
        generation=run.generation,
        now=run.now,
    )


def outcome_of(handler: Handler, job: Job[Any], returned: object, seconds: float) -> Outcome:
    if returned is None:
        if handler.schedule is None or job.key != schedule.KEY:
            return Outcome("retire")
        ended = job.now + timedelta(seconds=seconds)
        return Outcome("next", at=handler.schedule.following(job.now, ended))
    if inspect.iscoroutine(returned):
        returned.close()
        raise InvalidOutcome(
            "The handler returned a coroutine; await it, or make its decorator's wrapper async.",
            code="invalid_outcome",
        )
    if not isinstance(returned, Next | Retry | Park):
        raise InvalidOutcome(
            f"The handler returned {type(returned).__name__}; "
            "return None, Next(...), Retry(...) or Park(...).",
            code="invalid_outcome",
        )
    payload = None
    if returned.payload is not None:
        payload = validation.encode_payload(returned.payload)
        _decode(handler, payload, "returned")  # Fail now, while the stored payload is still good.
    if isinstance(returned, Next):
        at = returned.at and datetime.fromisoformat(returned.at.isoformat())  # Not a subclass.
        return Outcome("next", float(returned.delay or 0), at, payload)
    return Outcome("retry" if isinstance(returned, Retry) else "park", payload=payload)


def _decode(handler: Handler, payload: bytes, which: str) -> Any:
    try:
        return handler.decoder.decode(payload)
    except msgspec.ValidationError as error:
        name = getattr(handler.decoder.type, "__name__", "the handler's type")
        missing, path = _MISSING.match(str(error)), _PATH.search(str(error))
        detail = (f" at {path[1]}" if path else "") + (
            f": it lacks {missing[1]}" if missing else ""
        )
        raise InvalidPayload(
            f"The {which} payload doesn't fit {name}{detail}.", code="invalid_payload"
        ) from None
