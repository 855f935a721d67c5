"""Progress bars on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from clselect_runtime.escaping import escape_control_characters

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn

_LABEL_WIDTH = 40


@contextmanager
def show_progress(label: str, total: int, enabled: bool | None = None) -> Iterator[Callable[[], None]]:
    """Yield a function that advances the bar by one of `total` steps. By default it is enabled only on a terminal."""
    if not _is_enabled(enabled):
        yield lambda: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeElapsedColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with _make_bar(*columns) as bar:
        task = bar.add_task(label, total=total)
        yield lambda: bar.update(task, advance=1, refresh=True)


@contextmanager
def show_time_estimate(enabled: bool | None = None) -> Iterator[Callable[[str, float], None]]:
    """Yield a function that redraws a bar of the elapsed time, given a label and the estimated remaining seconds."""
    if not _is_enabled(enabled):
        yield lambda label, remaining_seconds: None
        return
    from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
    from rich.table import Column

    label_column = Column(width=_LABEL_WIDTH, no_wrap=True, overflow="ellipsis")
    bar = _make_bar(
        TextColumn("{task.description}", markup=False, table_column=label_column),
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[estimate]}"),
    )
    task, start = bar.add_task("", total=None, estimate=""), time.monotonic()

    def update_bar(label: str, remaining_seconds: float) -> None:
        is_known = remaining_seconds < timedelta.max.total_seconds()
        elapsed_seconds = time.monotonic() - start
        bar.update(
            task,
            description=escape_control_characters(label),
            completed=elapsed_seconds,
            total=elapsed_seconds + max(remaining_seconds, 1) if is_known else None,
            estimate=f"about {timedelta(seconds=round(remaining_seconds))} left" if is_known else "",
            refresh=True,
        )

    with bar:
        yield update_bar
        bar.update(task, completed=1, total=1, estimate="")


def _is_enabled(enabled: bool | None) -> bool:
    return sys.stderr is not None and sys.stderr.isatty() if enabled is None else enabled


def _make_bar(*columns: "ProgressColumn") -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    # A refresh thread would disturb timings.
    return Progress(*columns, console=Console(stderr=True), auto_refresh=False, redirect_stdout=False)
