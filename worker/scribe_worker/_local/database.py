"""The embedded SurrealDB engine behind a loopback WebSocket that speaks the server's protocol."""

import asyncio
import json
import os
import signal
import socket
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import cbor2
import uvloop
from surrealdb_embedded import SyncEmbeddedDB
from websockets import ConnectionClosed, Request, Response, Subprotocol
from websockets.asyncio.server import Server, ServerConnection, serve

from scribe_worker._store.surreal.socket import LOCAL_HEADER
from scribe_worker.errors import ConfigError

Execute = Callable[[bytes], Awaitable[bytes]]

MESSAGE_BYTES = 128 * 2**20
# A connection gets one session of its own. The engine's implicit session is an owner, and the
# methods left out here would list or reach other connections' sessions.
_METHODS = {
    *("ping", "version", "info", "use", "signin", "signup", "authenticate", "invalidate"),
    *("let", "set", "unset", "query", "run", "select", "create", "insert", "insert_relation"),
    *("update", "upsert", "merge", "patch", "relate", "delete"),
}
_ANONYMOUS = {"ping", "version", "signin", "signup", "authenticate"}


def run(data_dir: Path, port: int, user: str, password: str) -> None:
    """Serve until SIGTERM or SIGINT."""
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    except OSError as error:
        raise ConfigError(
            f"Can't listen on port {port} ({os.strerror(error.errno or 0)}); choose another."
        ) from None
    # The blocking class: the async one never flushes its memtable, and hangs after about 2 GiB.
    try:
        data_dir.mkdir(0o700, parents=True, exist_ok=True)
        os.chdir(data_dir)  # The engine takes a URL, in which a path could not hold ? or %.
        engine = SyncEmbeddedDB("surrealkv://surrealkv")
        engine.connect()
    except Exception as error:
        why = error.strerror if isinstance(error, OSError) else "it is in use, or damaged"
        raise ConfigError(
            f"Can't open the database in {data_dir} ({why}); "
            "stop whatever uses it, or choose another --data-dir."
        ) from None

    async def execute(request: bytes) -> bytes:
        return engine.execute(request)

    async def main() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with await relay(execute, listener, user, password):
            await stop.wait()

    try:
        uvloop.run(main())
    finally:
        engine.close()


async def relay(execute: Execute, listener: socket.socket, user: str, password: str) -> Server:
    """Define the user, and start serving an engine on a listening socket."""
    # DEFINE USER takes no variables, and a JSON string is a valid SurrealQL string.
    name = user.replace("\\", "\\\\").replace("`", "\\`")
    secret = json.dumps(password, ensure_ascii=False)
    sql = f"DEFINE USER OVERWRITE `{name}` ON ROOT PASSWORD {secret} ROLES OWNER"
    reply = cbor2.loads(await execute(cbor2.dumps({"method": "query", "params": [sql]})))
    if "error" in reply or reply["result"][0]["status"] != "OK":
        raise ConfigError("The database refused SURREAL_USER or its password; choose simpler ones.")

    async def connection(client: ServerConnection) -> None:
        session = str(uuid.uuid4())
        await execute(cbor2.dumps({"method": "attach", "session": session}))
        try:
            with suppress(ConnectionClosed):
                await _converse(execute, client, session)
        finally:
            await execute(cbor2.dumps({"method": "detach", "session": session}))

    def name_port(client: ServerConnection, request: Request, response: Response) -> None:
        response.headers[LOCAL_HEADER] = str(client.local_address[1])

    return await serve(
        connection,
        sock=listener,
        process_response=name_port,
        subprotocols=[Subprotocol("cbor")],
        origins=[None],  # No web page has business here.
        compression=None,
        max_size=MESSAGE_BYTES,
        ping_interval=None,
        close_timeout=1,
    )


async def _converse(execute: Execute, client: ServerConnection, session: str) -> None:
    signed_in = False
    async for message in client:
        try:
            request = dict(cbor2.loads(message, semantic_decoders=_OPAQUE))  # type: ignore[arg-type]
            method = str(request["method"])
        except (cbor2.CBORError, ValueError, TypeError, KeyError):
            return await client.close(1003, "Expected a CBOR request.")
        if method not in _METHODS:
            reply = _error(request, -32601, "NotFound", "Method", "Method not found")
        elif not signed_in and method not in _ANONYMOUS:
            reply = _error(request, -32002, "NotAllowed", "Auth", "Sign in first")
        else:
            try:
                reply = await execute(cbor2.dumps({**request, "session": session}))
            except (ValueError, RuntimeError) as error:
                reply = _error(request, -32700, "Validation", "Parse", str(error))
            signed_in = signed_in or (
                method[:4] in ("sign", "auth") and "result" in cbor2.loads(reply)
            )
        await client.send(reply)
    return None


# Decoding a datetime into Python's would drop its nanoseconds.
_OPAQUE = {0: lambda value, _: cbor2.CBORTag(0, value)}


def _error(request: dict[str, Any], code: int, kind: str, detail: str, message: str) -> bytes:
    error = {"code": code, "kind": kind, "details": {"kind": detail}, "message": message}
    return cbor2.dumps({"id": request.get("id"), "error": error})
