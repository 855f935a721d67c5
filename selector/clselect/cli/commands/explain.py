"""`clselect explain`."""

from collections.abc import Sequence

import click

from clselect.cli.forcing import KernelFlag, get_layer_kernel
from clselect.cli.options import config_option, device_option, json_option, kernel_option
from clselect.cli.output import print_reports
from clselect.cli.targets import Target, TargetCommand
from clselect.selection.selector import explain
from clselect_runtime.devices import device_info


@click.command("explain", cls=TargetCommand)
@device_option
@kernel_option
@config_option
@click.option("--node", help="For a model, explain the layer of this node.")
@click.option("--constants", is_flag=True, help="Also print the JIT constants of each launch.")
@click.option("--source", is_flag=True, help="Also print the complete program of each launch.")
@json_option
def command(
    target: Target,
    device: str | None,
    kernels: Sequence[KernelFlag],
    config: str | None,
    node: str | None,
    constants: bool,
    source: bool,
    as_json: bool,
) -> int:
    """Show which kernel is selected for a layer, and why.

    The target is an operator with flags, a layer's JSON object, a .json file of layers, or an .onnx model.
    """
    if target.is_model and node is None:
        if constants or source:
            raise ValueError("--constants and --source need --node for a model")
        print_reports([target.load_network(device, kernels=kernels, config=config).explain()], as_json)
        return 0
    if node is None:
        kernel, layers, info = get_layer_kernel(kernels), target.load_layers(), device_info(device)
        explanations = [
            explain(layer, device=info, kernel=kernel, config=config, constants=constants, source=source)
            for layer in layers
        ]
    elif target.is_model:
        network = target.load_network(device, kernels=kernels, config=config)
        explanations = [network.explain(node, constants=constants, source=source)]
    else:
        raise ValueError(f"--node applies only to an .onnx model, got {target.require_name()!r}")
    print_reports(explanations, as_json)
    return 0 if all(explanation.winner for explanation in explanations) else 1
