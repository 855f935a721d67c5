"""`clselect kernels`."""

import click

from clselect.cli.options import json_option
from clselect.cli.output import print_json, print_text
from clselect.core.key import ParamsKey
from clselect.core.text import render_table
from clselect.plugin.kernel_registry import kernels


@click.command("kernels")
@json_option
def command(as_json: bool) -> None:
    """List the registered kernels, with their keys."""
    if as_json:
        print_json([{"name": kernel.name, "package": kernel.package, "key": vars(kernel.key)} for kernel in kernels()])
        return
    rows = [
        (kernel.name, kernel.package, " ".join(sorted(kernel.key.dtypes)), _format_constraints(kernel.key))
        for kernel in kernels()
    ]
    print_text(render_table(("kernel", "package", "types", "layouts and requirements"), rows))


def _format_constraints(key: ParamsKey) -> str:
    requirements = sorted({*key.device_features, *key.extensions})
    if key.precision == "fast":
        requirements.append("precision fast")
    parts = []
    if key.layouts:
        parts.append(" ".join(sorted(key.layouts)))
    if requirements:
        parts.append(f"needs {', '.join(requirements)}")
    return "; ".join(parts)
