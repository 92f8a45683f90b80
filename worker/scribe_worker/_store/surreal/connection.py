"""One SurrealDB connection that has deadlines, comes back signed in and retries conflicts."""

import asyncio
import random
import time
from collections.abc import Mapping
from typing import Any

from surrealdb.errors import (
    NotAllowedError,
    ServerError,
    SurrealError,
)

from scribe_worker._model import failure
from scribe_worker._store.surreal.socket import Socket
from scribe_worker.errors import ConfigError, QueryError, Unavailable
from scribe_worker.settings import Settings, address, read_secret

DEADLINE_SECONDS = 10.0
CONNECT_SECONDS = 5.0
CONFLICT = "TransactionConflict"


class Database:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._socket: Socket | None = None
        self._opening = asyncio.Lock()

    async def query(
        self,
        sql: str,
        variables: Mapping[str, Any] | None = None,
        *,
        plain: bool = False,
        retry_conflicts: bool = True,
    ) -> list[Any]:
        """Return each statement's result, or raise for the first that failed.

        A conflict runs all of `sql` again, so it must write in one transaction at most.
        `plain` is faster, and leaves the database's own types as CBOR tags.
        """
        give_up = time.monotonic() + DEADLINE_SECONDS
        pause = 0.002
        while True:
            try:
                return _results(await self._send(sql, dict(variables or {}), plain, give_up))
            except QueryError as error:
                late = time.monotonic() > give_up - 1
                if error.code != CONFLICT or not retry_conflicts or late:
                    raise
            await asyncio.sleep(random.uniform(0, pause))
            pause = min(pause * 2, 0.05)

    async def close(self) -> None:
        if self._socket is not None:
            self._drop(self._socket)
            await asyncio.sleep(0)  # The transport closes on the loop's next turn.

    def _drop(self, socket: Socket) -> None:
        socket.abort()
        if self._socket is socket:
            self._socket = None

    async def _send(
        self, sql: str, variables: dict[str, Any], plain: bool, give_up: float
    ) -> dict[str, Any]:
        socket = None
        try:
            async with asyncio.timeout(give_up - time.monotonic()):
                for _ in range(2):
                    socket = await self._signed_in()
                    reply = await (socket.query_plain if plain else socket.query_raw)(
                        sql, variables
                    )
                    if not _signed_out(reply):
                        return reply
                    self._drop(socket)  # Nothing ran, so it is safe to sign in and resend.
        except (SurrealError, OSError) as error:
            if socket is not None:
                self._drop(socket)
            code = failure.describe(error).code or "ECONNRESET"
            raise Unavailable(
                f"Can't reach the database at {address(self._settings.surreal_url)} ({code}); "
                "start it, or set SURREAL_URL.",
                code=code,
            ) from error
        raise self._refusal()

    async def _signed_in(self) -> Socket:
        if self._socket is not None and self._socket.is_open:
            return self._socket
        async with asyncio.timeout(CONNECT_SECONDS), self._opening:
            if self._socket is None or not self._socket.is_open:
                self._socket = await self._open()
            return self._socket

    async def _open(self) -> Socket:
        settings = self._settings
        file = settings.surreal_password_file
        password = read_secret(file, "SURREAL_PASSWORD_FILE") if file else None
        socket = Socket(settings.surreal_url)
        try:
            await socket.open()
            if password is not None:
                await self._sign_in(socket, password)
            await socket.use(settings.surreal_namespace, settings.surreal_database)
        except BaseException as error:
            socket.abort()
            if isinstance(error, NotAllowedError):
                raise self._refusal() from None
            if isinstance(error, ServerError) and _is_conflict({"message": str(error)}):
                # `use` creates what is missing, so first clients can collide.
                raise QueryError("Another client created the database.", code=CONFLICT) from None
            raise
        return socket

    async def _sign_in(self, socket: Socket, password: str) -> None:
        """Try the user at each level at which it could be defined."""
        settings = self._settings
        root = {"username": settings.surreal_user, "password": password}
        namespace = {**root, "namespace": settings.surreal_namespace}
        for level in (root, {**namespace, "database": settings.surreal_database}, namespace):
            try:
                await socket.signin(dict(level))
            except ServerError as error:
                if not isinstance(error, NotAllowedError) and level is root:
                    raise
            else:
                return
        raise self._refusal()

    def _refusal(self) -> ConfigError:
        if self._settings.surreal_password_file is None:
            message = "The database requires a sign-in; set SURREAL_USER and SURREAL_PASSWORD_FILE."
        else:
            message = (
                f"The database refused the password of {self._settings.surreal_user!r}; "
                "check SURREAL_USER and SURREAL_PASSWORD_FILE, in which spaces count."
            )
        return ConfigError(message, code="database_sign_in_refused")


def _kind(error: Mapping[str, Any]) -> str:
    details = error.get("details")
    return str(details.get("kind") if isinstance(details, dict) else error.get("kind"))


def _message(error: Mapping[str, Any]) -> str:
    return str(error.get("message") or error.get("result"))


def _is_conflict(error: Mapping[str, Any]) -> bool:
    # A conflict at COMMIT may be reported as text alone.
    return _kind(error) == CONFLICT or (
        error.get("kind") != "Thrown" and _message(error).endswith("transaction can be retried")
    )


def _signed_out(reply: Mapping[str, Any]) -> bool:
    return "error" in reply and _kind(reply["error"]) == "Auth"


def _results(reply: Mapping[str, Any]) -> list[Any]:
    errors = (
        [reply["error"]]
        if "error" in reply
        else [statement for statement in reply["result"] if statement["status"] != "OK"]
    )
    if not errors:
        return [statement["result"] for statement in reply["result"]]
    # In a failed transaction, every statement but the culprit says NotExecuted.
    cause = min(errors, key=lambda error: (not _is_conflict(error), _kind(error) == "NotExecuted"))
    code = CONFLICT if _is_conflict(cause) else str(cause.get("kind"))
    raise QueryError(_message(cause), code=code)
