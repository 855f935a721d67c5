"""`clselect bench`."""

from collections.abc import Sequence
from pathlib import Path

import click

from clselect.cli.options import FILE_TYPE, device_option, json_option
from clselect.cli.output import print_reports
from clselect.cli.targets import Target, TargetCommand
from clselect.graph.benchmark import NetworkBench
from clselect.tuning.bench_report import Bench
from clselect.tuning.benchmark import bench
from clselect.tuning.comparison import Comparison, compare_kernels
from clselect.tuning.device_limits import measure_device_limits
from clselect.tuning.plots import check_plot_path


@click.command("bench", cls=TargetCommand)
@click.option(
    "--kernels",
    "patterns",
    metavar="PATTERN",
    multiple=True,
    help="Measure only these kernels. With a model or several layers, compare them with the selected ones.",
)
@click.option("--all-configs", is_flag=True, help="Measure every config of each kernel.")
@click.option("--plot", "plot_path", type=FILE_TYPE, help="Draw the roofline in a .png, .svg or .pdf file.")
@click.option("--refresh-limits", is_flag=True, help="Measure the device's limits again, instead of using the cache.")
@device_option
@json_option
def command(
    target: Target,
    patterns: tuple[str, ...],
    all_configs: bool,
    plot_path: Path | None,
    refresh_limits: bool,
    device: str | None,
    as_json: bool,
) -> None:
    """Time the kernels of a layer, or every layer of a model, against the device's limits.

    The target is an operator with flags, a .json file of layers, or an .onnx model.
    """
    if plot_path:
        check_plot_path(plot_path)
    if target.is_model and all_configs and not patterns:
        raise ValueError("--all-configs with a model needs --kernels, such as --kernels 'conv.*'")
    network = target.load_network(device) if target.is_model else None
    layers = [] if network else target.load_layers()
    if plot_path and not network and not patterns and len(layers) != 1:
        raise ValueError(f"--plot needs one layer, or --kernels to compare several, got {len(layers)} layers")
    if refresh_limits:
        measure_device_limits(device, refresh=True)
    reports: Sequence[Bench | Comparison | NetworkBench]
    if network:
        reports = [network.compare_kernels(patterns, all_configs=all_configs) if patterns else network.bench()]
    elif patterns and len(layers) != 1:
        reports = [compare_kernels(layers, patterns, device=device, all_configs=all_configs)]
    else:
        reports = [bench(layer, device=device, kernels=patterns or None, all_configs=all_configs) for layer in layers]
    print_reports(reports, as_json)
    if plot_path:
        reports[0].save_plot(plot_path)
