"""Messages between the supervisor and an executor: a 4-byte length, then MessagePack.

There is no frame for "stop". The supervisor closes the executor's input, which a handler can
notice without a thread or a signal handler, and a stopped executor is never used again.
"""

from datetime import datetime
from typing import Generic, Literal, TypeVar

import msgspec

from scribe_worker.records import Failure

T = TypeVar("T")

MAX_BYTES = 1024 * 1024


class Frame(msgspec.Struct, tag=True, tag_field="frame", array_like=True):
    pass


class Run(Frame):
    type: str
    key: str
    generation: str
    attempts: int
    now: datetime
    payload: bytes


class RunChecks(Frame):
    pass


class RunStartups(Frame):
    pass


class Ready(Frame):
    pass


class Outcome(Frame):
    """How a run ended. The supervisor makes the last two kinds itself."""

    kind: Literal["retire", "next", "park", "retry", "failed", "timeout", "crashed"]
    delay: float = 0
    at: datetime | None = None
    payload: bytes | None = None
    failure: Failure | None = None
    counts: dict[str, int] = {}
    peak_bytes: int = 0


Request = Run | RunChecks | RunStartups
Reply = Ready | Outcome

_encode = msgspec.msgpack.Encoder().encode


def encode(frame: Frame) -> bytes:
    body = _encode(frame)
    return len(body).to_bytes(4) + body


class Reader(Generic[T]):
    """Turns a pipe's bytes into frames. Raises ValueError for anything else."""

    def __init__(self, decoder: msgspec.msgpack.Decoder[T]) -> None:
        self._decode = decoder.decode
        self._buffer = b""

    def feed(self, data: bytes) -> list[T]:
        frames = []
        buffer = self._buffer + data
        while len(buffer) >= 4:
            if (end := 4 + int.from_bytes(buffer[:4])) > MAX_BYTES:
                raise ValueError("The frame is too long.")
            if len(buffer) < end:
                break
            frames.append(self._decode(buffer[4:end]))
            buffer = buffer[end:]
        self._buffer = buffer
        return frames
