"""`clselect run`."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from clselect.cli.flags import FlagSet
from clselect.cli.forcing import KernelFlag, get_layer_kernel
from clselect.cli.model_files import encode_archive, is_archive_path, read_model_inputs
from clselect.cli.operand_files import PRIMARY_INPUT_FLAG, make_run_flags, parse_invocation
from clselect.cli.options import FILE_TYPE, config_option, device_option, json_option, kernel_option
from clselect.cli.output import print_json, print_text
from clselect.cli.targets import Target, TargetCommand
from clselect.execution.arrays import ArrayResult
from clselect.execution.plan import plan
from clselect_runtime.escaping import escape_control_characters
from clselect_runtime.json_io import PathLike, write_files_atomically
from clselect_runtime.type_aliases import HostArray


@click.command("run", cls=TargetCommand, make_operator_flags=make_run_flags)
@click.option(
    "--output",
    "output_path",
    type=FILE_TYPE,
    required=True,
    help="The .npy file for the first output, or an .npz file for all outputs of a model.",
)
@device_option
@kernel_option
@config_option
@json_option
def command(
    target: Target,
    output_path: Path,
    device: str | None,
    kernels: Sequence[KernelFlag],
    config: str | None,
    as_json: bool,
) -> None:
    """Run one layer or a model on .npy files.

    Shapes and types come from the arrays. A model takes --input NAME=FILE for each input, --input FILE if it has only
    one, or --input FILE.npz. A layer's operand that no flag of the operator describes is read from --NAME FILE, and
    each further output is written to --NAME-output FILE. These formats have no bfloat16, so such a result is written
    as float32.
    """
    if not target.is_model:
        source, results = _run_layer(target, output_path, device, kernels, config)
        _write_arrays(results)
        written = {str(path): array for path, array in results.items()}
    elif is_archive_path(output_path):
        source, outputs = "the network", _run_model(target, output_path, device, kernels, config)
        write_files_atomically({output_path: encode_archive(outputs)})
        written = {f"{output_path}:{name}": array for name, array in outputs.items()}
    else:
        source, (output,) = "the network", _run_model(target, output_path, device, kernels, config).values()
        _write_arrays({output_path: output})
        written = {str(output_path): output}
    if as_json:
        types = {location: {"shape": array.shape, "dtype": array.dtype.name} for location, array in written.items()}
        print_json({"kernel": source, "written": types})
        return
    for location, array in written.items():
        print_text(f"{source} wrote {escape_control_characters(location)}: {array.dtype} {array.shape}")


def _run_model(
    target: Target, output_path: Path, device: str | None, kernels: Sequence[KernelFlag], config: str | None
) -> dict[str, HostArray]:
    """Return the model's outputs by name."""
    flags = FlagSet()
    flags.add_flag(PRIMARY_INPUT_FLAG, [PRIMARY_INPUT_FLAG], multiple=True)
    values, remaining = flags.parse_known(target.arguments)
    network = replace(target, arguments=remaining).load_network(device, kernels=kernels, config=config)
    if len(network.outputs) > 1 and not is_archive_path(output_path):
        raise ValueError(f"--output must be an .npz file for the outputs {network.outputs}, got {output_path}")
    inputs = read_model_inputs(values.get(PRIMARY_INPUT_FLAG, ()), network.inputs)
    return dict(zip(network.outputs, map(_convert_for_npy, network.run(inputs)), strict=True))


def _run_layer(
    target: Target, output_path: Path, device: str | None, kernels: Sequence[KernelFlag], config: str | None
) -> tuple[str, dict[Path, HostArray]]:
    """Return the name of the kernel that ran, and the array for each output path."""
    layer, arrays, output_paths = parse_invocation(target, output_path)
    constants = [arrays[name] for name in layer.get_operand_names("constant")]
    layer_plan = plan(layer, *constants, kernel=get_layer_kernel(kernels), config=config, device=device)
    results = layer_plan.run_operands({name: arrays[name] for name in layer.get_operand_names("input")}, None)
    if len(layer.output_names) == 1:
        results = (results,)
    paths = (output_paths[name] for name in layer.output_names)
    return layer_plan.kernel, dict(zip(paths, map(_convert_for_npy, results), strict=True))


def _convert_for_npy(result: ArrayResult) -> HostArray:
    """Return `result` in a type that the .npy format can name. float32 holds every bfloat16 value exactly."""
    array = np.asarray(result)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _write_arrays(arrays: Mapping[Path, HostArray]) -> None:
    contents: dict[PathLike, bytes] = {}
    for path, array in arrays.items():
        buffer = io.BytesIO()
        np.save(buffer, array)
        contents[path] = buffer.getvalue()
    write_files_atomically(contents)
