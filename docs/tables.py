"""Markdown tables for the generated pages."""

from collections.abc import Iterable, Sequence


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table. Line breaks in a cell become spaces, and `|` is escaped."""
    separator = ["---"] * len(header)
    return "\n".join(_format_row(row) for row in (header, separator, *rows))


def _format_row(cells: Sequence[str]) -> str:
    escaped_cells = (" ".join(cell.split()).replace("|", r"\|") for cell in cells)
    return f"| {' | '.join(escaped_cells)} |"
