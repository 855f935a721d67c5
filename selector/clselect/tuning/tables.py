"""Text layout for the reports of `bench` and `tune`, within 100 columns."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pydantic import JsonValue

from clselect.selection.configs import format_config_literal
from clselect_runtime.escaping import escape_control_characters

REPORT_WIDTH = 100
_SEPARATOR = "  "
_ELLIPSIS = "..."
_NOTE_INDENT = "    "
_CONFIG_PREFIX = "config: "


class TableRow(NamedTuple):
    """The cells of one row, and the lines that are printed below it unchanged, such as a config or a build log."""

    cells: Sequence[str]
    notes: Sequence[str] = ()


def render_report_table(headings: Sequence[str], rows: Iterable[TableRow], name_column_count: int = 1) -> str:
    """Return a table with one line for each row.

    The first `name_column_count` columns are left-aligned, and shortened as far as REPORT_WIDTH requires. The others
    are right-aligned.
    """
    escaped = [
        TableRow([*map(escape_control_characters, cells)], notes) for cells, notes in [TableRow(headings), *rows]
    ]
    widths = [max(map(len, column)) for column in zip(*(row.cells for row in escaped), strict=True)]
    widths[:name_column_count] = (min(width, REPORT_WIDTH) for width in widths[:name_column_count])
    for _ in range(sum(widths) + len(_SEPARATOR) * (len(widths) - 1) - REPORT_WIDTH):
        widths[max(range(name_column_count), key=widths.__getitem__)] -= 1
    lines = []
    for cells, notes in escaped:
        aligned_cells = [
            shorten_name(cell, width).ljust(width) if index < name_column_count else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(cells, widths, strict=True))
        ]
        lines.append(_SEPARATOR.join(aligned_cells).rstrip())
        lines += (textwrap.indent(escape_control_characters(note, multiline=True), _NOTE_INDENT) for note in notes)
    lines.insert(1, _SEPARATOR.join("-" * width for width in widths))
    return "\n".join(lines)


def format_notes(config: JsonValue, fault: str | None) -> list[str]:
    """Return the notes for the row of a measurement: its config, which can be pasted back, and its fault."""
    notes = [] if config is None else [_format_config_note(config)]
    if fault:
        notes.append(wrap_lines(*f"FAILED: {fault}".splitlines(), width=REPORT_WIDTH - len(_NOTE_INDENT)))
    return notes


def _format_config_note(config: JsonValue) -> str:
    literal = format_config_literal(config, REPORT_WIDTH - len(_NOTE_INDENT) - len(_CONFIG_PREFIX))
    return _CONFIG_PREFIX + literal.replace("\n", "\n" + " " * len(_CONFIG_PREFIX))


def shorten_name(name: str, width: int) -> str:
    """Return `name` within `width` characters. The middle is omitted, since node names differ at both ends."""
    if len(name) <= width:
        return name
    kept_count = max(width - len(_ELLIPSIS), 2)
    head_count = kept_count // 3
    return name[:head_count] + _ELLIPSIS + name[head_count - kept_count :]


def wrap_lines(*lines: object, width: int = REPORT_WIDTH) -> str:
    """Return `lines` with control characters escaped, each wrapped at spaces to `width`."""
    wrapper = textwrap.TextWrapper(
        width, subsequent_indent=_NOTE_INDENT, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(wrapper.fill(escape_control_characters(line)) for line in lines)
