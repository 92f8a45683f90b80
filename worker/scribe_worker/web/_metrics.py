"""`/metrics`: the realm's gauges, which are there even when no worker is."""

from starlette.responses import PlainTextResponse, Response

from scribe_worker._inspection import exposition
from scribe_worker.web._shared import explain
from scribe_worker.web._visit import Visit


async def metrics(visit: Visit) -> Response:
    try:
        snapshot = await visit.readings.snapshot.settled()
    except Exception as error:  # Old figures would hide the outage from an alert.
        return PlainTextResponse(explain(error), 503)
    return Response(exposition.render(snapshot), media_type=exposition.CONTENT_TYPE)
