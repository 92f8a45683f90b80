"""Prints users' text so that it can't act on a terminal."""

import json
from collections.abc import Iterable, Sequence

import click
import msgspec

from scribe_worker import JobRecord, printable

json_option = click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")


def say(line: str, *, err: bool = False) -> None:
    click.echo(printable(line), err=err)


def print_json(value: object) -> None:
    """ASCII only, so that nothing in it can act on a terminal."""
    click.echo(json.dumps(msgspec.to_builtins(value)))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with > is for a column of numbers."""
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        numeric = heading.startswith(">")
        table.add_column(heading[numeric:], justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000
    console.print(table)


def failure_of(job: JobRecord) -> str:
    if job.failure is None:
        return job.last_error or ""
    code = f" ({job.failure.code})" if job.failure.code else ""
    return f"{job.failure.message or job.failure.error_class}{code}"
