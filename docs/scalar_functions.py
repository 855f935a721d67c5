"""Generates scalar-functions.md from the table of scalar functions."""

from collections import defaultdict
from collections.abc import Mapping

from clselect.core.scalar_functions import FUNCTION_FAMILIES, ScalarFunction
from docs.tables import format_table

_INTRODUCTION = """# Scalar functions

This page lists every function that a [post-op](post-ops.md) can apply, with the kinds of running value that it takes.
[Functions](post-ops.md#functions) defines those whose names do not. `python -m docs.generate` writes this page."""
_COLUMNS = ("Functions", "Parameters", "Takes", "Result type")
_KIND_NAMES = {"float": "floats", "int": "integers", "bool": "bool"}


def render_scalar_functions() -> str:
    """Return the text of the page."""
    blocks = [_INTRODUCTION]
    for title, functions in FUNCTION_FAMILIES.items():
        blocks += [f"## {title}", format_table(_COLUMNS, _format_rows(functions))]
    return "\n\n".join(blocks) + "\n"


def _format_rows(functions: Mapping[str, ScalarFunction]) -> list[list[str]]:
    """Return one row for each group of functions with the same signature."""
    names_by_signature = defaultdict(list)
    for name, function in functions.items():
        parameters = ", ".join(f"`{parameter}`" for parameter in function.parameters)
        kinds = ", ".join(text for kind, text in _KIND_NAMES.items() if kind in function.kinds)
        names_by_signature[parameters, kinds, function.result_dtype or "unchanged"].append(f"`{name}`")
    return [[", ".join(names), *signature] for signature, names in names_by_signature.items()]
