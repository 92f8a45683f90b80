"""Logs: one JSON object a line, or text on a terminal. No exception's text gets through."""

import json
import logging
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from loguru import logger

from scribe_worker._model import failure
from scribe_worker.text import printable

VALKEY_ERROR_SECONDS = 60

context: dict[str, str] = {}  # The job that has this process, and so all its threads, to itself.
task_context: ContextVar[dict[str, str]] = ContextVar("log_context")  # A job in a shared slot.

_tracebacks = False

_COLOURS = {"WARNING": "33", "ERROR": "31", "CRITICAL": "31"}
# These libraries' own messages quote URLs, replies and the repr of failed tasks.
_QUOTING = {"asyncio", "uvloop", "websockets", "redis", "surrealdb", "urllib3", "httpx", "httpcore"}
_URL_SECRETS = re.compile(r"(\w://)(?:[^/\s]*@)?([^\s?]*)(?:\?\S*)?")  # Credentials and query.
_encode = json.JSONEncoder(
    separators=(",", ":"), allow_nan=False, default=lambda value: _plain(value)
).encode


def write_out(data: bytes) -> None:
    while data:
        data = data[os.write(2, data) :]


output: Callable[[bytes], None] = write_out


def configure(level: str, style: str, *, tracebacks: bool = False) -> None:
    """Take over loguru, `logging` and every hook that would print an uncaught traceback."""
    global _tracebacks
    _tracebacks = tracebacks
    terminal = sys.stderr.isatty()
    as_text = style == "text" or (style == "auto" and terminal)
    coloured = terminal and not os.environ.get("NO_COLOR")

    def write(message: Any) -> None:
        record = message.record
        fields = {**record["extra"], **context, **task_context.get({})}
        detail = ""
        if record["exception"] and (error := record["exception"].value):
            fields["diagnostic"] = diagnose(error)
            if tracebacks:
                detail = "".join(traceback.format_exception(error))
        with suppress(Exception):  # A closed stream or an odd field must not fail a job.
            line = _text(record, fields, coloured) if as_text else _json(record, fields)
            output(f"{line}\n{detail}".encode(errors="replace"))

    logger.remove()
    logger.add(write, level=level, format=lambda _: "", backtrace=False, diagnose=False)
    logging.basicConfig(handlers=[_Forward()], level=level, force=True)
    logging.captureWarnings(True)
    sys.excepthook = lambda _, error, __: _uncaught(error)
    threading.excepthook = lambda args: _uncaught(args.exc_value)
    sys.unraisablehook = lambda args: _uncaught(args.exc_value)


def info(event: str, /, **fields: object) -> None:
    logger.info(event, **fields)


def warning(event: str, /, **fields: object) -> None:
    logger.warning(event, **fields)


def error(event: str, /, **fields: object) -> None:
    logger.error(event, **fields)


def handler_raised(raised: BaseException) -> None:
    """Log a run's exception in full, where the operator has asked for that."""
    if _tracebacks:
        logger.opt(exception=raised).error("handler_raised")


def diagnose(error: BaseException) -> dict[str, str | None]:
    return failure.diagnostic(failure.describe(error))


class Throttled:
    """Logs a repeating error at most once a period, with the count of those held back."""

    def __init__(self, event: str, seconds: float) -> None:
        self._event, self._seconds = event, seconds
        self._quiet_until = float("-inf")
        self._suppressed = 0

    def __call__(self, error: BaseException, **fields: str) -> None:
        if (now := time.monotonic()) < self._quiet_until:
            self._suppressed += 1
            return
        logger.error(self._event, **fields, diagnostic=diagnose(error), suppressed=self._suppressed)
        self._quiet_until, self._suppressed = now + self._seconds, 0


def _json(record: Any, fields: dict[str, Any]) -> str:
    head = {
        "time": record["time"].isoformat(timespec="milliseconds"),
        "level": record["level"].name.lower(),
        "event": record["message"],
    }
    try:
        return _encode({**head, **fields, **head})
    except (ValueError, TypeError):  # NaN, a cycle, or a dict with odd keys.
        return _encode({**head, **{name: _plain(x) for name, x in fields.items()}, **head})


def _text(record: Any, fields: dict[str, Any], coloured: bool) -> str:
    level = record["level"].name
    flat = {**fields, **(fields.get("diagnostic") or {}), "diagnostic": None}
    pairs = " ".join(f"{name}={_plain(value)}" for name, value in flat.items() if value is not None)
    event = printable(record["message"]).ljust(18)
    if coloured:
        event = f"\x1b[{_COLOURS.get(level, '1')}m{event}\x1b[0m"
    return f"{record['time'].strftime('%H:%M:%S')} {level:<7} {event} {printable(pairs)}".rstrip()


def _unquoted(value: object) -> object:
    return type(value).__name__ if isinstance(value, BaseException) else value


def _plain(value: object) -> str:
    return str(_unquoted(value))


def _uncaught(error: BaseException | None) -> None:
    logger.opt(exception=error).error("uncaught_error")


class _Forward(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        quoting = record.name.partition(".")[0] in _QUOTING
        if quoting and record.levelno < logging.ERROR:
            return
        with suppress(Exception):
            if isinstance(record.args, tuple):
                record.args = tuple(map(_unquoted, record.args))
            elif record.args:
                record.args = {name: _unquoted(value) for name, value in record.args.items()}
            record.msg = _unquoted(record.msg)
            message = "library_error" if quoting else _URL_SECRETS.sub(r"\1\2", record.getMessage())
            level = max(10, min(50, record.levelno // 10 * 10))
            forward = logger.bind(logger=record.name).opt(exception=record.exc_info)
            forward.log(logging.getLevelName(level), message)
