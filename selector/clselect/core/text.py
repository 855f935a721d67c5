"""Tables and paragraphs, as plain text and as HTML."""

import html
import io
import os
import shutil
from collections.abc import Iterable, Sequence

from clselect_runtime.escaping import escape_control_characters

_MIN_WIDTH = 100
_WIDTH_WITHOUT_TERMINAL = 10_000
_STDOUT_DESCRIPTOR = 1
_COLUMN_GAP = 2
_MIN_LAST_COLUMN_WIDTH = 12


def get_terminal_width() -> int:
    """Return the terminal's width in columns, or 100 without a terminal."""
    return shutil.get_terminal_size((_MIN_WIDTH, 0)).columns


def get_unwrapped_width() -> int:
    """Return the width for text that wraps only on a terminal, and never below 100 columns."""
    # COLUMNS does not imply a terminal: importing readline exports it to every child process.
    if not os.isatty(_STDOUT_DESCRIPTOR):
        return _WIDTH_WITHOUT_TERMINAL
    return max(get_terminal_width(), _MIN_WIDTH)


def render_table(headings: Sequence[str], rows: Iterable[Sequence[object]], width: int | None = None) -> str:
    """Return `rows` as aligned text. Markup in cells is not interpreted.

    The last column wraps at `width`, or by default only on a terminal. If `width` is too narrow, every column wraps.
    """
    from rich import box  # Importing rich takes longer than a selection.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, safe_box=True)
    cells = [[Text(escape_control_characters(cell, multiline=True)) for cell in row] for row in rows]
    leading_width = sum(
        max(len(text) for text in column) + _COLUMN_GAP for column in list(zip(headings, *cells, strict=False))[:-1]
    )
    wraps_all = width is not None and leading_width + _MIN_LAST_COLUMN_WIDTH > width
    for heading in headings:
        table.add_column(Text(heading), overflow="fold", no_wrap=heading != headings[-1] and not wraps_all)
    for row in cells:
        table.add_row(*row)
    output = io.StringIO()
    Console(file=output, width=width or get_unwrapped_width(), color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip().replace("─", "-") for line in output.getvalue().splitlines())


def render_html_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return `rows` as an HTML table, with every cell escaped."""

    def render_row(tag: str, cells: Sequence[object]) -> str:
        style = "text-align: left; white-space: pre-wrap"
        return "<tr>" + "".join(f'<{tag} style="{style}">{escape_html(cell)}</{tag}>' for cell in cells) + "</tr>"

    body = "".join(render_row("td", row) for row in rows)
    return f"<table><thead>{render_row('th', headings)}</thead><tbody>{body}</tbody></table>"


def escape_html(text: object) -> str:
    """Return `str(text)` as HTML that displays it literally."""
    return html.escape(escape_control_characters(text, multiline=True))


def format_microseconds(seconds: float | None) -> str:
    """Return `seconds` in microseconds for a table cell, or an empty string for None."""
    return "" if seconds is None else f"{seconds * 1e6:.1f}"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in its regular plural unless `count` is 1."""
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
