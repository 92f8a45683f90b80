"""`doctor`: checks what a worker needs, and changes no job."""

import asyncio
import stat
import tempfile
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import click

from scribe_worker import app as apps
from scribe_worker._backend import Backend
from scribe_worker._kit import output
from scribe_worker._model import failure
from scribe_worker._observe import heartbeat
from scribe_worker._store.surreal import schema
from scribe_worker.cli.root import settings_with
from scribe_worker.errors import ConfigError, PublicError
from scribe_worker.settings import Settings, address, read_secret
from scribe_worker.text import printable


async def _secret(path: str, variable: str) -> str:
    read_secret(path, variable)
    exposed = Path(path).stat().st_mode & stat.S_IROTH
    return "readable" + (", but by every user of this machine" if exposed else "")


async def _writable(path: str, variable: str) -> str:
    """Try the nearest folder that exists. The file and its folders are the worker's to make."""
    try:
        folder = next(each for each in Path(path).absolute().parents if each.exists())
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ConfigError(f"Can't write {path} ({error.strerror}); set {variable}.") from None
    return f"{path} can be written"


async def _app(settings: Settings) -> str:
    app = apps.load(settings.app)
    async with asyncio.timeout(settings.start_seconds):
        await apps.run_checks(app)
    return f"{settings.app} handles {', '.join(app._handlers) or 'nothing'}"


async def _database(servers: Backend) -> str:
    where = address(servers.settings.surreal_url)
    version = await schema.installed(servers.database)
    if version < len(schema.MIGRATIONS):
        return f"{where}, schema version {version}; the next client will upgrade it"
    await servers.ready()  # Refuses a newer schema.
    paused = (await servers.repository.read()).paused
    return f"{where}, schema version {version}" + "".join(f"; {e} is paused" for e in paused)


async def _valkey(servers: Backend) -> str:
    queue = servers.queue(servers.settings.queue)
    await queue.report("doctor", None)  # A write, which a read-only node would refuse.
    reports, _ = await queue.survey()
    where = address(servers.settings.valkey_url)
    return f"{where}; replicas on the queue {servers.settings.queue}: {len(reports)}"


async def _examine(settings: Settings, report: Callable[[str, bool, str], None]) -> None:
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
        variable: partial(_writable, path, variable)
        for variable, path in (
            ("WORKER_HEARTBEAT_FILE", settings.heartbeat_file or heartbeat.default_path()),
            ("WORKER_METRICS_FILE", settings.metrics_file),
        )
        if path
    }
    checks |= {"app": partial(_app, settings), "database": partial(_database, servers)}
    checks["valkey"] = partial(_valkey, servers)
    for name, check in checks.items():
        try:
            report(name, True, await check())
        except PublicError as error:
            report(name, False, str(error))
        except Exception as error:
            report(name, False, failure.summary(failure.describe(error)))
    await servers.close()


@click.command()
@click.option("--app", metavar="MODULE:ATTR", help="The app whose start-up checks to run.")
@click.option("--queue", metavar="NAME")
@output.json_option
def doctor(app: str | None, queue: str | None, as_json: bool) -> int:
    """Check the settings, the secrets, the app and both servers."""
    passed = []

    def report(name: str, ok: bool, detail: str) -> None:
        passed.append(ok)
        if as_json:
            output.print_json({"check": name, "ok": ok, "detail": detail})
        else:
            mark = click.style("ok  ", "green") if ok else click.style("FAIL", "red")
            click.echo(f"{mark}  {name}: {printable(detail)}")

    try:
        settings = settings_with(app=app, queue=queue)
    except ConfigError as error:
        report("settings", False, str(error))
    else:
        report("settings", True, f"realm {settings.realm}, queue {settings.queue}")
        asyncio.run(_examine(settings, report))
    return int(not all(passed))
