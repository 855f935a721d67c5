"""Prints text and JSON, with control characters escaped."""

import json
from collections.abc import Sequence

import click
from pydantic import BaseModel

from clselect_runtime.escaping import escape_control_characters


def print_text(text: str, *, to_stderr: bool = False) -> None:
    """Print `text` with every control character but the newline escaped."""
    click.echo(escape_control_characters(text, multiline=True), err=to_stderr)


def print_json(data: object) -> None:
    """Print `data` as ASCII JSON. A set becomes a sorted list."""
    click.echo(json.dumps(data, indent=1, default=sorted))


def print_json_items(items: Sequence[object]) -> None:
    """Print a single item as itself, and any other number of items as a list."""
    print_json(items[0] if len(items) == 1 else items)


def print_reports(reports: Sequence[BaseModel], as_json: bool) -> None:
    """Print `reports` as text, or with `print_json_items`."""
    if as_json:
        # pydantic's own JSON does not escape C1 control characters.
        print_json_items([json.loads(report.model_dump_json()) for report in reports])
    else:
        print_text("\n\n".join(map(str, reports)))
