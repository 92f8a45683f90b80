"""The SDK's WebSocket connection, adapted. This relies on internals of the pinned version."""

import asyncio
import itertools
from typing import Any

import cbor2
from surrealdb.connections.async_ws import AsyncWsSurrealConnection
from surrealdb.errors import ConnectionUnavailableError
from websockets import WebSocketException

_PLAIN = "plain "
_NONE_TAG = 6


class Socket(AsyncWsSurrealConnection):
    def __init__(self, url: str) -> None:
        super().__init__(url, streaming=False)
        self._plain_ids = itertools.count()

    @property
    def is_open(self) -> bool:
        return self.recv_task is not None and not self.recv_task.done()

    async def open(self) -> None:
        await super().connect()

    async def connect(self, url: str | None = None) -> None:
        """The SDK calls this before each request, and would reopen without signing in again."""
        if not self.is_open:
            raise ConnectionUnavailableError("The connection is closed.")

    def abort(self) -> None:
        """Close without the handshake, which a frozen server would never answer."""
        if self.socket is not None:
            self.socket.transport.abort()
        if self.recv_task is not None:
            self.recv_task.cancel()

    async def query_plain(self, sql: str, variables: dict[str, Any]) -> dict[str, Any]:
        """`query_raw` for values that need none of the SDK's types, through a compiled codec."""
        await self.connect()
        assert self.loop is not None
        id = f"{_PLAIN}{next(self._plain_ids)}"
        request = cbor2.dumps({"id": id, "method": "query", "params": [sql, variables]})
        reply: asyncio.Future[dict[str, Any]] = self.loop.create_future()
        self.qry[id] = reply
        try:
            await self.socket.send(request)
            return await reply
        except WebSocketException as error:
            raise ConnectionUnavailableError("The connection is closed.") from error
        finally:
            self.qry.pop(id, None)

    def _route_frame(self, data: Any) -> None:
        try:
            reply = cbor2.loads(data, tag_hook=lambda tag, _: None if tag.tag == _NONE_TAG else tag)
        except cbor2.CBORError:
            reply = {}
        if not str(reply.get("id")).startswith(_PLAIN):
            super()._route_frame(data)
        elif (waiting := self.qry.get(reply["id"])) and not waiting.done():
            waiting.set_result(reply)
