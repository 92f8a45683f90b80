"""`scribe-worker jobs wake`: one job, or a file of them."""

import asyncio
from typing import Any, BinaryIO

import click

from scribe_worker.cli import wake_file
from scribe_worker.cli.root import settings_with
from scribe_worker.client import Client
from scribe_worker.errors import InvalidJob, Unavailable
from scribe_worker.job import Wake


@click.command()
@click.argument("type", required=False)
@click.argument("key", required=False)
@click.option("--payload", metavar="JSON", help="Replaces the stored payload.")
@click.option("--delay", type=float, metavar="S", help="Run no later than this many seconds.")
@click.option("--queue", metavar="NAME", help="The queue for jobs that don't exist yet.")
@click.option(
    "--file",
    type=click.File("rb"),
    help="JSON Lines of type, key, payload, delay and queue; - for standard input.",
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
    settings = settings_with(queue=queue)
    if file is not None and (type, payload, delay) == (None, None, None):
        wakes = wake_file.read(file, settings.queue)
    elif file is None and type is not None and key is not None:
        try:
            parsed = None if payload is None else wake_file.parse(payload, dict[str, Any])
        except InvalidJob as error:
            raise InvalidJob(f"--payload is not a JSON object. {error}") from None
        wakes = [Wake(type, key, parsed, 0 if delay is None else delay)]
    else:
        raise click.UsageError("Give either TYPE and KEY, or --file.")

    async def main() -> None:
        client = Client(settings)
        try:
            await client.wake_many(wakes)
        except Unavailable as error:
            if len(wakes) == 1:
                raise
            raise Unavailable(f"{error} Repeating the whole file is safe.") from None
        finally:
            await client.close()

    asyncio.run(main())
    print(f"Woke {len(wakes)} job{'' if len(wakes) == 1 else 's'}.")
