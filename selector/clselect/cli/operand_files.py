"""Derives the file flags of `clselect run` from a layer's operands, and reads the files."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clselect.cli.flags import FlagSet, add_field_flag, format_flag, iterate_field_settings
from clselect.cli.options import FILE_TYPE
from clselect.cli.targets import Target
from clselect.core.layer import Layer
from clselect.core.operand import Operand
from clselect.core.shape_options import Options
from clselect.plugin.operator_registry import list_operators
from clselect_runtime.type_aliases import HostArray

PRIMARY_INPUT_FLAG = "input"
"""The name of the flag that is accepted for the first input of any layer or model."""
_NO_FILE = ""


class LayerInvocation(NamedTuple):
    """A layer with the array of each input and constant, and the path of each output, by operand name."""

    layer: Layer
    arrays: dict[str, HostArray]
    output_paths: dict[str, Path]


def read_array(path: Path) -> HostArray:
    """Return the array in a .npy file, or raise ValueError."""
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError, MemoryError) as error:
        raise ValueError(f"{path} is not a complete .npy file of numbers: {error}") from None
    if array.dtype.kind == "V":
        raise ValueError(
            f"{path} holds raw {array.dtype.itemsize}-byte elements without a number type, which is how numpy saves "
            "bfloat16: save the array as float32"
        )
    return array


def make_run_flags(layer_type: type[Layer], reserved: Collection[str]) -> FlagSet:
    """Return the flags of an operator, in which a shape option takes a file, and a bool option may take one.

    A bool option can add an operand of its own name. Whether it does is known only once the layer exists.
    """
    flags = FlagSet(reserved)
    for name, settings in iterate_field_settings(layer_type):
        if name in layer_type.shape_options:
            settings = {"type": FILE_TYPE, "help": "A .npy file."}
        elif settings.get("is_flag") and not settings["is_negatable"]:
            settings = {"is_flag": False, "flag_value": _NO_FILE, "metavar": "[FILE]", "help": settings["help"]}
        add_field_flag(flags, name, settings)
    return flags


def parse_invocation(target: Target, primary_output_path: Path) -> LayerInvocation:
    """Return the layer and the files that the command line of `run` gives.

    Raises:
        ValueError: If a flag is unknown, a file is missing or unreadable, or two outputs have the same path.
    """
    if (layer_type := target.find_layer_type()) is None:
        layer, *other_layers = target.read_layers()
        if other_layers:
            raise ValueError(f"run takes one layer, and {target.name} holds {len(other_layers) + 1}")
        return _parse_operand_flags(layer, {}, target.arguments, target.reserved_flags, primary_output_path)

    flags = make_run_flags(layer_type, target.reserved_flags)
    options, remaining = flags.parse_known(target.arguments)
    arrays_by_field = _read_field_files(layer_type, options)
    try:
        layer = layer_type(**options)
    except (ValueError, TypeError) as error:
        unknown_flags = [argument for argument in remaining if argument.startswith("--")]
        if not unknown_flags:
            raise
        raise ValueError(f"{error}. These flags are not options of {target.name}: {', '.join(unknown_flags)}") from None
    arrays = {}
    for field_name, array in arrays_by_field.items():
        if operand := _find_field_operand(layer, field_name):
            arrays[operand.name] = array
        elif field_name not in layer.unread_operands:
            raise ValueError(f"{format_flag(field_name)} takes no file, because {layer.op} has no such operand")
    invocation = _parse_operand_flags(layer, arrays, remaining, flags.taken_flags, primary_output_path)
    if "dtype" not in options and layer.primary_input.spec.dtype == layer.dtype:
        # No shape option gave the type. An operator with a fixed type keeps it, and the plan reports the mismatch.
        with suppress(ValueError, TypeError):
            dtype = invocation.arrays[layer.primary_input.name].dtype
            return invocation._replace(layer=layer_type(**options, dtype=dtype))
    return invocation


def _read_field_files(layer_type: type[Layer], options: Options) -> dict[str, HostArray]:
    """Return the array of each option that names a file, and set the options that follow from it in `options`."""
    arrays = {}
    for name, settings in iterate_field_settings(layer_type):
        if name in options and name in layer_type.shape_options:
            arrays[name] = read_array(options[name])
            options[name] = arrays[name].shape
        elif settings.get("is_flag") and isinstance(path := options.get(name), str):
            options[name] = True
            if path != _NO_FILE:
                arrays[name] = read_array(Path(path))
    dtypes = {
        option: arrays[name].dtype
        for name, shape_option in layer_type.shape_options.items()
        for option, attribute in shape_option.spec_attributes.items()
        if name in arrays and attribute == "dtype"
    }
    has_float_input = "dtype" in dtypes and dtypes["dtype"].kind == "f"
    for option, dtype in dtypes.items():
        is_converted_by_plan = option != "dtype" and has_float_input and dtype.kind == "f"
        if not is_converted_by_plan:
            options.setdefault(option, dtype)
    return arrays


def _find_field_operand(layer: Layer, field_name: str) -> Operand | None:
    """Return the input or constant that a shape option describes, or that has the name of a field."""
    operands = {name: operand for name, operand in layer.operands_by_name.items() if operand.role != "output"}
    shape_option = layer.shape_options.get(field_name)
    if shape_option and shape_option.operand in operands:
        return operands[shape_option.operand]
    default = layer.primary_input if field_name == PRIMARY_INPUT_FLAG else None
    return next((operand for operand in operands.values() if field_name in (operand.name, operand.label)), default)


def _parse_operand_flags(
    layer: Layer,
    known_arrays: Mapping[str, HostArray],
    arguments: Sequence[str],
    reserved: Collection[str],
    primary_output_path: Path,
) -> LayerInvocation:
    """Return the invocation with `known_arrays`, and with the files of the other operands from `arguments`."""
    flags = FlagSet(reserved)
    required_flags = {}
    for name, operand in layer.operands_by_name.items():
        if name not in known_arrays and operand is not layer.primary_output:
            required_flags[name] = flags.add_flag(name, _list_flag_names(layer, operand), type=FILE_TYPE)
    for name in layer.unread_operands:
        flags.add_flag(name, [name], type=FILE_TYPE)
    _add_synonyms(flags, layer, required_flags.keys() - set(layer.output_names))

    paths = flags.parse_all(arguments, partial(flags.describe_unknown, f"this {layer.op} layer"))
    arrays, output_paths = dict(known_arrays), {layer.primary_output.name: primary_output_path}
    flags_by_real_path = {os.path.realpath(primary_output_path): "--output"}
    for name, flag in required_flags.items():
        if name not in paths:
            raise ValueError(f"run needs {flag}, a .npy file for the operand {name}")
        if name not in layer.output_names:
            arrays[name] = read_array(paths[name])
            continue
        other_flag = flags_by_real_path.setdefault(os.path.realpath(paths[name]), str(flag))
        if other_flag != flag:
            raise ValueError(f"{flag} must differ from {other_flag}, got {paths[name]} for both")
        output_paths[name] = paths[name]
    return LayerInvocation(layer, arrays, output_paths)


def _list_flag_names(layer: Layer, operand: Operand) -> list[str]:
    """Return the candidate names of an operand's flag, in order of preference."""
    if operand.role == "output":
        return [f"{operand.label}_output", f"{operand.label}_output_file"]
    fields = [name for name in layer.shape_options if name in type(layer).model_fields]
    names = [name for name in fields if _find_field_operand(layer, name) is operand]
    return [*names, operand.label, f"{operand.label}_file"]


def _add_synonyms(flags: FlagSet, layer: Layer, operand_names: Collection[str]) -> None:
    """Also accept --input for the first input, and any operator's shape option for an operand of the same name."""
    synonyms = [(PRIMARY_INPUT_FLAG, layer.primary_input.name)]
    for operator in list_operators():
        synonyms += ((name, option.operand) for name, option in operator.layer_type.shape_options.items())
    for flag_name, operand_name in synonyms:
        if operand_name in operand_names:
            flags.add_flag(operand_name, [flag_name], type=FILE_TYPE, hidden=True)
