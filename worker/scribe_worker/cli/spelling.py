"""Warns of a type that may be misspelt, after a command that works for any name."""

from collections.abc import Sequence

from scribe_worker._backend import Backend
from scribe_worker._inspection import fleet as fleets
from scribe_worker._kit import output


async def warn_if_unknown(backend: Backend, type: str, queues: Sequence[str]) -> None:
    """With no live worker there is nothing to compare the name with, so it says nothing."""
    fleet = await fleets.survey(backend, queues)
    if fleet.replicas and not any(fleets.knows(each.report, type) for each in fleet.replicas):
        where = " or ".join(queues)
        output.say(f"No live worker on {where} has a handler for {type}. Is it misspelt?", err=True)
