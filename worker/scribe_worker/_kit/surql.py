"""SurrealQL that is kept in .surql files."""

from functools import cache
from importlib.resources import files


@cache
def statements(package: str, file: str) -> dict[str, str]:
    """A file's blocks by their `-- name:` lines, each on one line and without comment lines."""
    source = files(package).joinpath(file).read_text("utf-8")
    found = {}
    for block in source.split("-- name: ")[1:]:
        name, *lines = map(str.strip, block.splitlines())
        code = [line for line in lines if line and not line.startswith("--")]
        found[name] = " ".join(code)
    return found
