"""Handlers with the habits of everyday code."""

import asyncio
import contextvars
import functools
import io
import os
import signal as signals
import sys
import time
from pathlib import Path

from loguru import logger

from scribe_worker import App, Done

app = App()
tenant = contextvars.ContextVar("tenant", default=None)
ballast = b"x" * (int(os.environ.get("BALLAST_MB", 0)) * 2**20)
tasks = set()


def surroundings():
    umask = os.umask(0)
    os.umask(umask)
    return {
        "pid": os.getpid(),
        "tenant": tenant.get(),
        "directory": str(Path.cwd()),
        "umask": umask,
        "alarm": signals.alarm(0),
    }


def make_a_mess(how):
    tenant.set("acme")
    os.chdir("/")
    os.umask(0o777)
    signals.alarm(1000)
    match how:
        case "replaces":
            sys.stdout = io.StringIO()
        case "wraps":
            sys.stdout = io.TextIOWrapper(sys.stdout.buffer)
        case "detaches":
            sys.stdout = io.TextIOWrapper(sys.stdout.detach())
        case "closes":
            sys.stdout.close()
        case "redirects":
            with Path(os.devnull).open("w") as nothing:
                os.dup2(nothing.fileno(), 1)


@app.handler("messy")
def messy(job, signal):
    make_a_mess(job.key)


@app.handler("messy.async")
async def messy_async(job, signal):
    make_a_mess(job.key)


@app.handler("looks")
def looks(job, signal):
    print(f"seen by {job.key}.")
    return Done(surroundings())


@app.handler("looks.async")
async def looks_async(job, signal):
    return looks(job, signal)


neighbour_began = asyncio.Event()
stray_acted = asyncio.Event()


async def stray(how):
    await neighbour_began.wait()
    logger.info("stray_acts")
    stray_acted.set()
    match how:
        case "raises":
            raise KeyError
        case "exits":
            sys.exit(3)
        case "crashes":
            os._exit(3)
        case "blocks":
            time.sleep(1000)


@app.handler("leaves", keep_result=60)
async def leaves(job, signal):
    neighbour_began.clear()
    stray_acted.clear()
    tasks.add(asyncio.create_task(stray(job.key)))


@app.handler("neighbour", timeout=2, max_attempts=1)
async def neighbour(job, signal):
    if job.key == "guilty":
        os._exit(4)
    if tasks:
        neighbour_began.set()
        await stray_acted.wait()
    return Done("unharmed")


async def answer(job, signal):
    await asyncio.sleep(0)
    return Done(job.type)


@app.handler("wrapped")
@functools.wraps(answer)
def wrapped(*arguments):
    return answer(*arguments)


class Callable:
    async def __call__(self, job, signal):
        return await answer(job, signal)


app.handler("lambda")(lambda job, signal: answer(job, signal))
app.handler("object")(Callable())
app.handler("partial")(functools.partial(answer))


async def waits(job, signal):
    try:
        await asyncio.sleep(1000)  # Waits here.
    finally:
        await asyncio.sleep(0)
        logger.info("cleaned_up")


app.handler("waits", timeout=0.2, max_attempts=1)(waits)
app.handler("waits.wrapped", timeout=0.2, max_attempts=1)(lambda *given: waits(*given))


@functools.cache
def connection():
    return io.StringIO()


@app.handler("cached", backoff=(0.01, 0.01))
def cached(job, signal):
    connection().write("x")
    if job.key == "drops":
        connection().close()
    return Done(job.attempts)


@app.handler("hopeless", backoff=(0.01, 0.01), max_attempts=12)
def hopeless(job, signal):
    raise KeyError


@app.handler("grows")
def grows(job, signal):
    return Done(len(b"x" * 200 * 2**20))
