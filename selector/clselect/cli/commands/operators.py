"""`clselect operators`."""

from typing import TypedDict

import click

from clselect.cli.options import json_option
from clselect.cli.output import print_json, print_text
from clselect.core.layer import Layer
from clselect.core.operator import Operator
from clselect.core.text import render_table
from clselect.plugin.kernel_registry import kernels
from clselect.plugin.operator_registry import list_operators


class _Summary(TypedDict):
    name: str
    layer: str
    options: list[str]
    kernels: list[str]


@click.command("operators")
@json_option
def command(as_json: bool) -> None:
    """List the registered operators, with their own options."""
    summaries = [_summarize_operator(operator) for operator in list_operators()]
    if as_json:
        print_json(summaries)
        return
    rows = [(each["name"], each["layer"], len(each["kernels"]), " ".join(each["options"])) for each in summaries]
    print_text(render_table(("operator", "layer", "kernels", "options"), rows))


def _summarize_operator(operator: Operator) -> _Summary:
    layer_type = operator.layer_type
    return _Summary(
        name=operator.name,
        layer=f"{layer_type.__module__.partition('.')[0]}.{layer_type.__name__}",
        options=[name for name in layer_type.model_fields if name not in Layer.model_fields],
        kernels=[kernel.name for kernel in kernels() if kernel.key.op == operator.name],
    )
