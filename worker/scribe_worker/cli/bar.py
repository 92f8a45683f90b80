"""A progress bar on standard error, drawn only if that is a terminal."""

import sys
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from scribe_worker.text import printable


class Bar:
    def __init__(self) -> None:
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TextColumn("{task.fields[amount]}", markup=False),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=5,
        )
        self._task = self._progress.add_task("", total=None, amount="")
        self.is_drawn = sys.stderr.isatty()

    def show(self, label: str, done: float | None = None, total: float | None = None) -> None:
        """Without a total, the bar pulses."""
        [task] = self._progress.tasks
        task.total = total or None  # `update` can't take a total away.
        task.finished_time = None  # A job can report more work after it seemed done.
        self._progress.update(
            self._task,
            description=printable(label),
            completed=done or 0,
            amount="" if done is None else amount(done, total),
        )

    def __enter__(self) -> Self:
        if self.is_drawn:
            self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_drawn:
            self._progress.stop()


def amount(done: float, total: float | None) -> str:
    if not total:
        return _number(done)
    return f"{_number(done)} of {_number(total)} ({100 * done // total:.0f}%)"


def _number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.6g}"
