"""`doctor`: checks what a worker needs, and changes no job."""

import asyncio
import re
import secrets
import stat
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Literal

import click

from scribe_worker import _loading
from scribe_worker._backend import Backend
from scribe_worker._kit import output, tls
from scribe_worker._model import failure
from scribe_worker._observe import heartbeat
from scribe_worker._queue.valkey.connection import DEADLINE_SECONDS, Script, Valkey
from scribe_worker._queue.valkey.queue import key_prefix
from scribe_worker.cli.root import settings_with
from scribe_worker.errors import ConfigError, PublicError
from scribe_worker.settings import Settings, address, read_secret
from scribe_worker.text import printable

OLDEST_SERVER = (3, 3, 5)
NEWEST_SERIES = (3, 3)

Verdict = Literal["ok", "warn", "FAIL"]
Warn = Callable[[str], None]

_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}
# A script that declares no flags is refused by a replica, and by a server that is full.
_WRITE_AND_PUBLISH = Script("""#!lua
redis.call('SET', KEYS[1], '', 'PX', 1000)
redis.call('DEL', KEYS[1])
return redis.call('PUBLISH', KEYS[1], ARGV[1])
""")


async def _secret(path: str, variable: str) -> str:
    read_secret(path, variable)
    exposed = Path(path).stat().st_mode & stat.S_IROTH
    return "readable" + (", but by every user of this machine" if exposed else "")


async def _authorities(path: str, variable: str, url: str) -> str:
    tls.read_authorities(path, variable)
    uses_tls = url.lower().startswith(("wss:", "rediss:", "valkeys:"))
    return "readable" + ("" if uses_tls else f", but unused, since {address(url)} has no TLS")


async def _writable(path: str, variable: str) -> str:
    """Try the nearest folder that exists. The file and its folders are the worker's to make."""
    try:
        folder = next(each for each in Path(path).absolute().parents if each.exists())
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ConfigError(f"Can't write {path} ({error.strerror}); set {variable}.") from None
    return f"{path} can be written"


async def _app(settings: Settings) -> str:
    registry = _loading.load(settings.app)
    async with asyncio.timeout(settings.start_seconds):
        await _loading.run_checks(registry)
    return f"{settings.app} handles {', '.join(registry.handlers) or 'nothing'}"


def server_warning(version: str) -> str | None:
    """What an operator should know about this version of SurrealDB."""
    numbers = tuple(int(part) for part in re.findall(r"\d+", version)[:3])
    oldest = ".".join(map(str, OLDEST_SERVER))
    if numbers < OLDEST_SERVER:
        return (
            f"SurrealDB {version} is older than {oldest}; upgrade it. Older servers can fail to "
            "restore a backup that holds a deeply nested payload."
        )
    if numbers[:2] > NEWEST_SERIES:
        return f"SurrealDB {version} is untested; scribe-worker is tested on {oldest}."
    return None


async def _database(servers: Backend, warn: Warn) -> str:
    where = address(servers.settings.surreal_url)
    server = await servers.database.version()
    if server is not None and (warning := server_warning(server)):
        warn(warning)
    await servers.database.try_writing()
    version, is_current = await servers.store.installed()
    if not is_current:
        return f"{where}, schema version {version}; the next client will upgrade it"
    await servers.ready()  # Refuses a newer schema.
    paused = (await servers.store.jobs.read()).paused
    return f"{where}, schema version {version}" + "".join(f"; {e} is paused" for e in paused)


async def _valkey(servers: Backend, warn: Warn) -> str:
    counts = []
    for name in servers.settings.queues:
        queue = servers.queue(name)
        await _hear_own_message(servers.valkey, f"{key_prefix(servers.settings, name)}doctor")
        reports = await queue.survey()
        counts.append(f"replicas on the queue {name}: {len(reports)}")
    memory = await servers.valkey.info("memory")
    policy = memory.get("maxmemory_policy", "noeviction")
    if policy != "noeviction":
        warn(
            f"maxmemory-policy is {policy}; set it to noeviction, since a job whose lease is "
            "evicted can run twice at once."
        )
    return "; ".join([address(servers.settings.valkey_url), *counts])


async def _hear_own_message(valkey: Valkey, channel: str) -> None:
    token = secrets.token_hex(8).encode()
    async with aclosing(valkey.listen(channel)) as messages:
        await anext(messages)
        await valkey.run(_WRITE_AND_PUBLISH, [channel], [token])
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                while await anext(messages) != token:
                    pass
        except TimeoutError:
            raise ConfigError(
                "Valkey takes a subscription but delivers no message; VALKEY_URL must lead to "
                "one server or one cluster."
            ) from None


async def _examine(settings: Settings, report: Callable[[str, Verdict, str], None]) -> None:
    servers = Backend(settings)
    checks: dict[str, Callable[[], Awaitable[str]]] = {
        variable: partial(_secret, path, variable)
        for variable, path in (
            ("SURREAL_PASSWORD_FILE", settings.surreal_password_file),
            ("VALKEY_PASSWORD_FILE", settings.valkey_password_file),
        )
        if path
    }
    checks |= {
        variable: partial(_authorities, path, variable, url)
        for variable, path, url in (
            ("SURREAL_CA_FILE", settings.surreal_ca_file, settings.surreal_url),
            ("VALKEY_CA_FILE", settings.valkey_ca_file, settings.valkey_url),
        )
        if path
    }
    checks |= {
        variable: partial(_writable, path, variable)
        for variable, path in (
            ("WORKER_HEARTBEAT_FILE", settings.heartbeat_file or heartbeat.default_path()),
            ("WORKER_METRICS_FILE", settings.metrics_file),
        )
        if path
    }
    warnings: list[str] = []
    checks["app"] = partial(_app, settings)
    checks["database"] = partial(_database, servers, warnings.append)
    checks["valkey"] = partial(_valkey, servers, warnings.append)
    for name, check in checks.items():
        try:
            report(name, "ok", await check())
        except PublicError as error:
            report(name, "FAIL", str(error))
        except Exception as error:
            report(name, "FAIL", failure.summary(failure.describe(error)))
        while warnings:
            report(name, "warn", warnings.pop(0))
    await servers.close()


@click.command()
@click.option("--app", metavar="MODULE:ATTR", help="The app whose start-up checks to run.")
@click.option("--queue", metavar="NAME")
@output.json_option
def doctor(app: str | None, queue: str | None, as_json: bool) -> int:
    """Check the settings, the secrets, the app and both servers."""
    verdicts = []

    def report(name: str, verdict: Verdict, detail: str) -> None:
        verdicts.append(verdict)
        if as_json:
            line = {"check": name, "ok": verdict != "FAIL", "detail": detail}
            output.print_json(line | {"warning": True} if verdict == "warn" else line)
        else:
            mark = click.style(verdict.ljust(4), _COLOURS[verdict])
            click.echo(f"{mark}  {name}: {printable(detail)}")

    try:
        settings = settings_with(app=app, queue=queue)
    except ConfigError as error:
        report("settings", "FAIL", str(error))
    else:
        report("settings", "ok", f"realm {settings.realm}, queue {','.join(settings.queues)}")
        asyncio.run(_examine(settings, report))
    return int("FAIL" in verdicts)
