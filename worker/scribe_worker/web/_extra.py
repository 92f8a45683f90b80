"""What can be known of the dashboard without its libraries."""

from importlib.util import find_spec

from scribe_worker.errors import ConfigError

PORT = 8700


def require_extra() -> None:
    if not all(find_spec(module) for module in ("jinja2", "starlette", "uvicorn")):
        raise ConfigError("The dashboard needs the extra `web`: pip install '.[web]' in a clone.")
