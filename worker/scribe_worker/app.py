"""An application's job types, start-up steps and remedies."""

import asyncio
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from scribe_worker._model import failure, validation
from scribe_worker._model.schedule import Cron, Every, Schedule
from scribe_worker.errors import ConfigError
from scribe_worker.records import JobRecord

F = TypeVar("F", bound=Callable[..., Any])
R = TypeVar("R", bound=Callable[[JobRecord], str])


@dataclass(frozen=True)
class Handler:
    function: Callable[..., Any]
    decoder: msgspec.json.Decoder[Any]
    is_async: bool
    timeout: float | None
    schedule: Schedule | None


class App:
    """The handlers that a worker runs. Name it with `--app MODULE:ATTR`."""

    def __init__(self) -> None:
        self._handlers: dict[str, Handler] = {}
        self._checks: list[Callable[[], Any]] = []
        self._startups: list[Callable[..., Any]] = []
        self._remedies: dict[str, Callable[[JobRecord], str]] = {}

    def handler(
        self,
        type: str,
        *,
        payload: Any = None,
        timeout: float | None = None,
        every: float | None = None,
        cron: str | None = None,
        tz: str = "UTC",
    ) -> Callable[[F], F]:
        """Register `function(job, signal)`, async or blocking, for a type of job.

        `payload` is any type that msgspec decodes from a JSON object. A run longer than `timeout`
        seconds is stopped and fails. `every` (seconds) or `cron` (in zone `tz`) makes it recur.
        """
        if not validation.is_name(type):
            raise ConfigError(f"A job's type must be {validation.NAME_RULE}: @app.handler('a.b').")
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise ConfigError(f"The timeout of {type} must be a positive number of seconds.")
        if every is not None and cron is not None:
            raise ConfigError(f"Give {type} either every= or cron=, not both.")
        schedule: Schedule | None = None
        if every is not None:
            schedule = Every(every)
        elif cron is not None:
            schedule = Cron(cron, tz)

        def register(function: F) -> F:
            if type in self._handlers:
                raise ConfigError(f"{type} has two handlers; remove or rename one.")
            try:
                inspect.signature(function).bind(None, None)
            except TypeError:
                raise ConfigError(f"The handler of {type} must take (job, signal).") from None
            decoder = msgspec.json.Decoder(payload or dict[str, Any])
            is_async = inspect.iscoroutinefunction(function)
            self._handlers[type] = Handler(function, decoder, is_async, timeout, schedule)
            failure.trust(function)
            return function

        return register

    def check(self, function: F) -> F:
        """Register `function()` to run before any job. Raising ConfigError refuses the start."""
        self._checks.append(function)
        failure.trust(function)
        return function

    def startup(self, function: F) -> F:
        """Register `async function(jobs: Client)` to run beside the jobs at each start.

        It has a process of its own, and is retried with backoff until it succeeds.
        """
        if not inspect.iscoroutinefunction(function):
            raise ConfigError("A start-up task must be `async def task(jobs)`.")
        self._startups.append(function)
        failure.trust(function)
        return function

    def remedy(self, code: str) -> Callable[[R], R]:
        """Register `function(job)`, whose text `jobs show` prints for a failure with this code."""

        def register(function: R) -> R:
            self._remedies[code] = function
            return function

        return register


async def run_checks(app: App) -> None:
    for check in app._checks:
        # On a thread, so that a blocking check may call `asyncio.run`, as a blocking handler may.
        if inspect.isawaitable(result := await asyncio.to_thread(check)):
            await result


def load(name: str, *, tracebacks: bool = False) -> App:
    """Import `MODULE:ATTR`, looking in the current directory first."""
    module_name, _, attribute = name.partition(":")
    attribute = attribute or "app"
    if not all(part.isidentifier() for part in module_name.split(".")) or name.endswith(".py"):
        raise ConfigError(f"The app {name!r} must be written MODULE:ATTR, like tasks:app.")
    sys.path.insert(0, os.getcwd())  # noqa: PTH109
    try:
        module = importlib.import_module(module_name)
    except ConfigError:
        raise
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"Can't import the app {name}: there is no module {error.name!r}. "
            "Install it, or run from the folder that holds it."
        ) from None
    except (Exception, SystemExit) as error:
        if tracebacks:
            sys.excepthook(type(error), error, error.__traceback__)
        raise ConfigError(
            f"Can't import the app {name}: {failure.summary(failure.describe(error))}. "
            f"Run python -c 'import {module_name}' to see why."
        ) from None
    app = getattr(module, attribute, None)
    if not isinstance(app, App):
        raise ConfigError(f"{module_name} has no App named {attribute!r}; add {attribute} = App().")
    return app
