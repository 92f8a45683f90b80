"""`scribe-worker jobs wake`: one job, or a file of them."""

import asyncio
import os
import sys
from collections.abc import Generator
from contextlib import closing
from typing import IO, Any, BinaryIO

import click

from scribe_worker.cli import wake_file
from scribe_worker.client import Client
from scribe_worker.errors import InvalidJob, Unavailable
from scribe_worker.job import Wake
from scribe_worker.settings import producer_settings


@click.command()
@click.argument("type", required=False)
@click.argument("key", required=False)
@click.option("--payload", metavar="JSON", help="Replaces the stored payload.")
@click.option("--delay", type=float, metavar="S", help="Run no later than this many seconds.")
@click.option("--queue", metavar="NAME", help="The queue for jobs that don't exist yet.")
@click.option(
    "--file",
    type=click.File("rb"),
    help="JSON Lines of type, key, payload, delay and queue, up to 1 GiB; - for standard input.",
)
def wake(
    type: str | None,
    key: str | None,
    payload: str | None,
    delay: float | None,
    queue: str | None,
    file: BinaryIO | None,
) -> None:
    """Have a job run, creating it if need be."""
    earlier = click.get_current_context().find_root().params
    client = Client(producer_settings(queue=earlier.get("queue") if queue is None else queue))
    if file is not None and (type, payload, delay) == (None, None, None):
        with wake_file.copy_of(file) as copy:
            count = asyncio.run(_wake_all(client, copy))
    elif file is None and type is not None and key is not None:
        try:
            parsed = None if payload is None else wake_file.parse(payload, dict[str, Any])
        except InvalidJob as error:
            raise InvalidJob(f"--payload is not a JSON object. {error}") from None
        asyncio.run(_wake_one(client, Wake(type, key, parsed, delay or 0)))
        count = 1
    else:
        raise click.UsageError("Give either TYPE and KEY, or --file.")
    print(f"Woke {count} job{'' if count == 1 else 's'}.")


async def _wake_one(client: Client, wake: Wake) -> None:
    try:
        await client.wake_many([wake])
    finally:
        await client.close()


async def _wake_all(client: Client, file: IO[bytes]) -> int:
    """Read the file twice, so that one bad line refuses all of it."""
    total = sum(len(batch) for batch in _with_progress("Checking", file, client.queue))
    woken = 0
    try:
        with closing(_with_progress("Waking  ", file, client.queue)) as batches:
            for batch in batches:
                await client.wake_many(batch)
                woken += len(batch)
    except Unavailable as error:
        raise Unavailable(
            f"{error} At least {woken} of {total} were woken. Repeating the whole file is safe."
        ) from None
    finally:
        await client.close()
    return total


def _with_progress(label: str, file: IO[bytes], queue: str) -> Generator[list[Wake], None, None]:
    """The file's batches, with a bar for its bytes if someone is watching."""
    if not sys.stderr.isatty():
        yield from wake_file.batches(file, queue)
        return
    size = os.fstat(file.fileno()).st_size
    with click.progressbar(length=size, label=label, file=sys.stderr) as bar:
        for batch in wake_file.batches(file, queue):
            yield batch
            bar.update(file.tell() - bar.pos)
