"""The dashboard, as an ASGI app to mount in a site of your own. It needs the extra `web`."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from scribe_worker.app import App
from scribe_worker.errors import ConfigError
from scribe_worker.settings import producer_settings
from scribe_worker.web._extra import require_extra

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.types import ASGIApp

__all__ = ["dashboard"]

_Check = Callable[["Request"], bool | Awaitable[bool]]


def dashboard(
    *,
    may_view: _Check | None = None,
    may_act: _Check | None = None,
    app: App | None = None,
    **settings: object,
) -> "ASGIApp":
    """Return the dashboard, for `site.mount("/jobs", dashboard(may_view=is_staff))`.

    may_view   takes each request, and returns True to let it in; it may be async
    may_act    the same, for those who may also change jobs; without it nobody may
    app        supplies the remedies and the schedules
    settings   as for `connect()`
    """
    if not callable(may_view):
        raise ConfigError(
            "The dashboard needs may_view=, a function that takes a request and returns True "
            "for those who may look."
        )
    if may_act is not None and not callable(may_act):
        raise ConfigError("may_act= must be a function like may_view=, or be left out.")
    if app is not None and not isinstance(app, App):
        raise ConfigError("app= must be your App itself, not its name.")
    require_extra()
    from scribe_worker.web._gates import HostGate
    from scribe_worker.web._site import Site

    # Frozen on first use, since the site may be built before all the handlers are registered.
    registry = None if app is None else app._freeze
    return Site(producer_settings(**settings), HostGate(may_view, may_act), registry)
