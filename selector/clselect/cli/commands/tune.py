"""`clselect tune`."""

from pathlib import Path

import click
from click.core import ParameterSource

from clselect.cli.flags import format_flag, reject_arguments
from clselect.cli.options import FILE_TYPE, device_option, json_option
from clselect.cli.output import print_reports, print_text
from clselect.cli.targets import Target, TargetCommand
from clselect.tuning.export import export_tuning, import_tuning
from clselect.tuning.multi_layer_tuner import TuningSummary, tune_layers
from clselect.tuning.tuner import tune

_SEARCH_PARAMETERS = ("device", "budget", "time_limit")


@click.command("tune", cls=TargetCommand)
@device_option
@click.option("--budget", type=float, default=10, show_default=True, help="Seconds for each layer.")
@click.option("--time-limit", type=float, help="Seconds for all layers, which go to the slowest first.")
@click.option("--import", "import_path", type=FILE_TYPE, help="Before tuning, add the results of an exported file.")
@click.option("--export", "export_path", type=FILE_TYPE, help="After tuning, write every stored result to a file.")
@json_option
def command(
    target: Target,
    device: str | None,
    budget: float,
    time_limit: float | None,
    import_path: Path | None,
    export_path: Path | None,
    as_json: bool,
) -> None:
    """Search the kernels and configs of each layer, and store the winners.

    The target is an operator with flags, a .json file of layers, or an .onnx model. --import and --export need none.
    """
    if target.name is None and not (import_path or export_path):
        raise click.UsageError("tune needs an operator or a file of layers, or --import or --export")
    if target.name is None:
        _reject_search_flags(target)
    network = target.load_network(device) if target.is_model else None
    layers = target.load_layers() if target.name is not None and not network else []
    if import_path:
        print_text(f"imported {import_tuning(import_path)} results", to_stderr=True)
    if network:
        _print_summary(network.tune(budget=budget, time_limit=time_limit), as_json)
    elif time_limit is not None:
        _print_summary(tune_layers(layers, device=device, budget=budget, time_limit=time_limit), as_json)
    else:
        reports = []
        for layer in dict.fromkeys(layers):
            reports.append(tune(layer, device=device, budget=budget))
            if not as_json:
                print_text(f"{reports[-1]}\n")
        if as_json:
            print_reports(reports, as_json)
    if export_path:
        print_text(f"exported {export_tuning(export_path)} results", to_stderr=True)


def _print_summary(summary: TuningSummary, as_json: bool) -> None:
    """Print the summary as text, or the result of each search as JSON, as for any other target."""
    print_reports([each.tuning for each in summary.layers if each.tuning] if as_json else [summary], as_json)


def _reject_search_flags(target: Target) -> None:
    """Raise an error for any flag that needs a layer."""
    reject_arguments(target.arguments, lambda flag: f"{flag} describes a layer, so tune needs its operator")
    get_source = click.get_current_context().get_parameter_source
    search_flags = [format_flag(name) for name in _SEARCH_PARAMETERS if get_source(name) is ParameterSource.COMMANDLINE]
    reject_arguments(search_flags, lambda flag: f"{flag} applies to a search, so tune needs an operator or a file")
