"""Reads wakes from JSON Lines, as editors and shells save them."""

import io
import itertools
from typing import Any, BinaryIO

import msgspec

from scribe_worker._model import wakes
from scribe_worker.errors import InvalidJob
from scribe_worker.job import Wake
from scribe_worker.settings import encoding_of

LINE_CHARACTERS = 1024 * 1024


class _Line(msgspec.Struct, forbid_unknown_fields=True):
    type: str
    key: str
    payload: dict[str, Any] | None = None
    delay: float | None = None
    queue: str | None = None


def read(file: BinaryIO, default_queue: str) -> list[Wake]:
    """Every wake in the file, or InvalidJob for the first bad line."""
    buffered = io.BufferedReader(file)  # type: ignore[type-var]
    lines = io.TextIOWrapper(buffered, encoding_of(buffered.peek(2)), errors="surrogateescape")
    found = []
    for number in itertools.count(1):
        try:
            if not (line := lines.readline(LINE_CHARACTERS + 1)):
                break
            if len(line) > LINE_CHARACTERS:
                raise InvalidJob(f"It is over {LINE_CHARACTERS} characters long.")
            # Files that were joined with `cat` have a byte-order mark in the middle.
            if line := line.strip().lstrip("\ufeff"):
                each = parse(line, _Line)
                found.append(Wake(each.type, each.key, each.payload, each.delay or 0, each.queue))
                wakes.check(found[-1], default_queue)
        except (InvalidJob, UnicodeError) as error:
            why = error if isinstance(error, InvalidJob) else "It is not UTF-8 text."
            raise InvalidJob(f"Nothing was woken; fix line {number}. {why}") from None
    return found


def parse(text: str, type: Any) -> Any:
    try:
        return msgspec.json.decode(text.encode(), type=type)
    except UnicodeError:
        raise InvalidJob("It is not UTF-8 text.") from None
    except msgspec.ValidationError as error:
        raise InvalidJob(f"{error}.") from None
    except msgspec.DecodeError as error:
        raise InvalidJob(f"It must be one JSON object on one line ({error}).") from None
    except RecursionError:
        raise InvalidJob("It is nested too deeply.") from None
