"""A Valkey connection, single or clustered, on which every wait has a deadline."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from redis import exceptions
from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.credentials import CredentialProvider

from scribe_worker._model import failure
from scribe_worker.errors import ConfigError, Unavailable
from scribe_worker.settings import Settings, address, read_secret

DEADLINE_SECONDS = 5.0
PING_SECONDS = 15.0


class ValkeyUnavailable(Unavailable):
    """Valkey is down, slow, full or moving the queue's slot."""


class Script:
    def __init__(self, source: str) -> None:
        self.source = source
        self.sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()


class _PasswordFile(CredentialProvider):
    def __init__(self, user: str | None, path: str) -> None:
        self._user, self._path = unquote(user or "default"), path

    def get_credentials(self) -> tuple[str, str]:
        return self._user, read_secret(self._path, "VALKEY_PASSWORD_FILE")

    async def get_credentials_async(self) -> tuple[str, str]:
        return self.get_credentials()


class Valkey:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client: Any = None

    async def run(
        self,
        script: Script,
        keys: Sequence[str],
        arguments: Sequence[str | bytes | int],
        deadline: float = DEADLINE_SECONDS,
    ) -> Any:
        with self._translated():
            self._client = self._client or self._new(self._settings.valkey_cluster)
            async with asyncio.timeout(deadline):
                try:
                    return await self._client.evalsha(script.sha, len(keys), *keys, *arguments)
                except exceptions.NoScriptError:
                    return await self._client.eval(script.source, len(keys), *keys, *arguments)

    async def listen(self, channel: str) -> AsyncIterator[None]:
        """Yield once subscribed and then for each message, until the connection fails."""
        # A cluster relays PUBLISH to every node, so the configured one will do.
        with self._translated():
            client = self._new(cluster=False)
            subscription = client.pubsub()
            try:
                async with asyncio.timeout(DEADLINE_SECONDS):
                    await subscription.subscribe(channel)
                while True:
                    if await subscription.get_message(timeout=PING_SECONDS) is None:
                        async with asyncio.timeout(DEADLINE_SECONDS):
                            await subscription.ping()
                            await subscription.get_message(timeout=None)
                    yield
            finally:
                await _close(subscription)
                await _close(client)

    async def close(self) -> None:
        if self._client is not None:
            await _close(self._client)

    def _new(self, cluster: bool) -> Any:
        settings = self._settings
        parts = urlsplit(
            settings.valkey_url.replace("valkey", "redis", settings.valkey_url[0] == "v")
        )
        options: dict[str, Any] = {
            # One immediate retry replaces a connection that died while idle. Repeating a script
            # is harmless: at worst a claim's first reply is lost and its leases expire.
            "retry": Retry(NoBackoff(), 1, supported_errors=(exceptions.ConnectionError,)),
            "socket_timeout": None,  # `run` has one deadline for the whole call.
            "socket_connect_timeout": DEADLINE_SECONDS,
            "protocol": 2,
        }
        if settings.valkey_password_file:
            options["credential_provider"] = _PasswordFile(
                parts.username, settings.valkey_password_file
            )
            parts = parts._replace(netloc=parts.netloc.rpartition("@")[2])
        if parts.scheme == "rediss" and settings.valkey_ca_file:
            options["ssl_ca_data"] = read_secret(settings.valkey_ca_file, "VALKEY_CA_FILE")
        try:
            if cluster:
                return RedisCluster.from_url(parts.geturl(), require_full_coverage=False, **options)
            return Redis.from_url(parts.geturl(), **options)
        except (TypeError, ValueError):
            raise ConfigError("VALKEY_URL has a path or an option that is not valid.") from None

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
            if isinstance(error.__cause__ or error, exceptions.AuthenticationError):
                raise ConfigError(
                    "Valkey refused the password, or wants one; "
                    "check VALKEY_PASSWORD_FILE, in which spaces count.",
                    code="valkey_sign_in_refused",
                ) from None
            if isinstance(error, exceptions.MovedError) and not self._settings.valkey_cluster:
                raise ConfigError("Valkey is a cluster; set VALKEY_CLUSTER=true.") from None
            code = failure.describe(error).code or type(error).__name__
            raise ValkeyUnavailable(
                f"Can't use Valkey at {address(self._settings.valkey_url)} ({code}); "
                "start it, or set VALKEY_URL.",
                code=code,
            ) from error


async def _close(resource: Any) -> None:
    with suppress(exceptions.RedisError, exceptions.RedisClusterException, OSError):
        async with asyncio.timeout(1):
            await resource.aclose()
