"""Runs render.py in a child process, so that a crash or a hang costs one file and not the run."""

import asyncio
import os
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from scribe_handlers.assets.settings import Limits
from scribe_worker import ConfigError, PublicError

_START_SECONDS = 60
_INHERITED = ("PYTHONPATH", "PYTHONHOME", "HOME", "LD_LIBRARY_PATH")


class NoThumbnail(Exception):
    def __init__(self, reason: str, *, crashed: bool = False) -> None:
        self.reason = reason
        self.crashed = crashed


class Decoder:
    """The child starts at the first image, and again after one that ended it."""

    def __init__(self, limits: Limits) -> None:
        if find_spec("PIL") is None:
            raise ConfigError(
                "Thumbnails need Pillow: install it, or the extra `assets`",
                code="assets_extra_missing",
            )
        self._limits = limits
        self._process: asyncio.subprocess.Process | None = None

    async def thumbnail(self, content: bytes) -> bytes:
        if self._process is None or self._process.returncode is not None:
            await self._start()
        assert self._process is not None and self._process.stdin is not None
        try:
            async with asyncio.timeout(self._limits.seconds):
                self._process.stdin.writelines([len(content).to_bytes(4), content])
                reply = await self._read()
        except (TimeoutError, EOFError, ConnectionError) as error:
            await self.aclose()
            reason = "timed_out" if isinstance(error, TimeoutError) else "crashed"
            raise NoThumbnail(reason, crashed=True) from None
        if not reply.startswith(b"+"):
            raise NoThumbnail(reply[1:].decode())
        return reply[1:]

    async def aclose(self) -> None:
        process = self._process
        self._process = None
        if process is not None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def _start(self) -> None:
        # It stays in the executor's process group, so whatever kills the executor kills it too.
        self._process = await asyncio.create_subprocess_exec(
            sys.executable,
            "-P",
            Path(__file__).with_name("render.py"),
            str(self._limits.pixels),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            env={name: os.environ[name] for name in _INHERITED if name in os.environ},
        )
        try:
            async with asyncio.timeout(_START_SECONDS):
                await self._read()
        except (TimeoutError, EOFError):  # No file is to blame for this.
            raise PublicError(
                "The image decoder did not start: reinstall Pillow",
                code="decoder_unavailable",
            ) from None

    async def _read(self) -> bytes:
        assert self._process is not None and self._process.stdout is not None
        frames = self._process.stdout
        header = await frames.readexactly(4)
        return await frames.readexactly(int.from_bytes(header))
