"""OpenSearch's REST API. It needs no extra, so any worker can count and purge documents."""

import base64
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from scribe_handlers.assets.settings import SearchSettings
from scribe_worker import PublicError

DEADLINE_SECONDS = 30


class OpenSearchError(PublicError):
    """Its code is the HTTP status. OpenSearch's own reasons quote documents, so none is kept."""

    def __init__(self, message: str, *, code: str | int, type: str = "") -> None:
        super().__init__(message, code=code)
        self.type = type


def refusal(what: str, status: int, reply: Any) -> OpenSearchError:
    error = reply.get("error") if isinstance(reply, dict) else None
    type = str(error.get("type")) if isinstance(error, dict) else ""
    if re.fullmatch(r"[a-z_]{1,64}", type):
        message = f"OpenSearch answered {status} ({type}) for {what}"
    else:
        type = ""
        message = f"OpenSearch answered {status} for {what}"
    if status == 401:
        message += ": check OPENSEARCH_USER and OPENSEARCH_PASSWORD_FILE"
    return OpenSearchError(message, code=status, type=type)


class Connection:
    """Opened for each run, so a new password or CA file takes effect with no restart."""

    def __init__(self, settings: SearchSettings) -> None:
        import aiohttp  # Late, so that it weighs only on the processes that use it.

        self._url = settings.url
        headers = {}
        if settings.user:
            secret = base64.b64encode(f"{settings.user}:{settings.password()}".encode())
            headers["Authorization"] = f"Basic {secret.decode()}"
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=settings.trust() or True),
            headers=headers,
            timeout=aiohttp.ClientTimeout(total=DEADLINE_SECONDS, connect=5),
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def request(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        data = None if body is None else msgspec.json.encode(body)
        return await self._send(method, path, data, "application/json")

    async def request_lines(self, path: str, lines: Iterable[object]) -> dict[str, Any]:
        data = msgspec.json.Encoder().encode_lines(lines)
        return await self._send("POST", path, data, "application/x-ndjson")

    async def _send(self, method: str, path: str, data: bytes | None, type: str) -> dict[str, Any]:
        import aiohttp

        from scribe_handlers.storage.network import UNTRUSTED, failure_code

        try:
            async with self._session.request(
                method,
                f"{self._url}/{path}",
                data=data,
                headers={"Content-Type": type},
                allow_redirects=False,
            ) as response:
                status = response.status
                text = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            code = failure_code(error)
            if code == UNTRUSTED:
                message = (
                    f"The certificate of {self._url} is not trusted for that name:"
                    " check OPENSEARCH_URL and OPENSEARCH_CA_FILE"
                )
            else:
                message = (
                    f"Can't reach OpenSearch at {self._url} ({code}):"
                    " start it, or set OPENSEARCH_URL"
                )
            raise OpenSearchError(message, code=code) from None
        try:
            reply = msgspec.json.decode(text)
        except msgspec.DecodeError:
            reply = None
        if status >= 300:
            raise refusal(f"{method} /{path.partition('?')[0]}", status, reply)
        if not isinstance(reply, dict):
            raise OpenSearchError(
                f"{self._url} did not answer as OpenSearch does: check OPENSEARCH_URL", code=status
            )
        return reply
