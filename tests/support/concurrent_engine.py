"""Serves the async embedded engine, which runs queries at once but can't take much data."""

import asyncio
import os
import socket
import sys

from surrealdb_embedded import AsyncEmbeddedDB

from scribe_worker import read_secret
from scribe_worker._local.database import relay


async def main():
    engine = AsyncEmbeddedDB("surrealkv://data")
    await engine.connect()
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    password = read_secret(os.environ["SURREAL_PASSWORD_FILE"], "SURREAL_PASSWORD_FILE")
    await (await relay(engine.execute, listener, "root", password)).serve_forever()


asyncio.run(main())
