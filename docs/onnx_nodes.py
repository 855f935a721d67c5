"""Generates onnx-nodes.md from the converter registry."""

import clselect as cs
from clselect.frontends.onnx.conversion import collect_converters
from clselect.frontends.onnx.exclusions import EXCLUDED_OPERATORS
from docs.tables import format_table

_INTRODUCTION = """# ONNX nodes

[Networks](networks.md) run the nodes below, and those that [expand](networks.md#functions-and-branches) to them or are
[folded](networks.md#constant-folding). A converter may still reject a type or an attribute, and `explain` gives the
reason. `python -m docs.generate` writes this page."""


def render_onnx_nodes() -> str:
    """Return the text of the page."""
    other_nodes = set(collect_converters())
    rows = []
    for operator in sorted(cs.list_operators(), key=lambda operator: operator.name):
        other_nodes -= set(operator.onnx_converters)
        if operator.onnx_converters and operator.layer_type.__module__.startswith("clselect."):
            rows.append([f"`{operator.name}`", ", ".join(sorted(operator.onnx_converters))])
    rows.append(["Views, copies and combinations", ", ".join(sorted(other_nodes))])
    exclusions = [[kind.capitalize(), f"`{'`, `'.join(names)}`"] for kind, names in EXCLUDED_OPERATORS.items()]
    blocks = [
        _INTRODUCTION,
        "## Converted",
        format_table(("Operator", "Nodes"), rows),
        "## Rejected by name",
        format_table(("Kind", "Nodes"), exclusions),
    ]
    return "\n\n".join(blocks) + "\n"
