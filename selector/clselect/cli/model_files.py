"""Reads the input files of a model for `clselect run`, and encodes its outputs."""

import io
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from clselect.cli.operand_files import read_array
from clselect_runtime.errors import format_unknown_name
from clselect_runtime.type_aliases import HostArray


def is_archive_path(path: Path) -> bool:
    """Return whether `path` names an .npz file."""
    return path.suffix.lower() == ".npz"


def read_model_inputs(arguments: Sequence[str], input_names: Sequence[str]) -> dict[str, HostArray]:
    """Return the array of each input from the values of --input: NAME=FILE.npy, FILE.npz, or FILE.npy for a sole input.

    Raises:
        ValueError: If a file is unreadable, or an input is unknown, repeated or missing.
    """
    arrays: dict[str, HostArray] = {}
    for argument in arguments:
        new_arrays = _read_input_argument(argument, input_names)
        if repeated_names := sorted(arrays.keys() & new_arrays.keys()):
            raise ValueError(f"--input must give each input once, got {repeated_names[0]!r} twice")
        arrays |= new_arrays
    if missing_names := [name for name in input_names if name not in arrays]:
        raise ValueError(f"run needs --input NAME=FILE, a .npy file, for the model's inputs {missing_names}")
    return arrays


def encode_archive(arrays: Mapping[str, HostArray]) -> bytes:
    """Return the contents of an .npz file. Unlike `np.savez`, this accepts any name, such as "file"."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return buffer.getvalue()


def _read_input_argument(argument: str, input_names: Sequence[str]) -> dict[str, HostArray]:
    # Both names and paths may contain "=", so the prefix is matched against the model's names.
    if matching_names := [name for name in input_names if argument.startswith(f"{name}=")]:
        name = max(matching_names, key=len)
        return {name: read_array(Path(argument.removeprefix(f"{name}=")))}
    path = Path(argument)
    if "=" in argument and not path.exists():
        raise ValueError(format_unknown_name("input", argument.partition("=")[0], input_names))
    if is_archive_path(path):
        return _read_archive(path)
    if len(input_names) != 1:
        raise ValueError(f"--input must be NAME=FILE or an .npz file for the inputs {input_names}, got {argument!r}")
    return {input_names[0]: read_array(path)}


def _read_archive(path: Path) -> dict[str, HostArray]:
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for member_name in archive.namelist():
                with archive.open(member_name) as member:
                    arrays[member_name.removesuffix(".npy")] = np.lib.format.read_array(member)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError, RuntimeError) as error:
        raise ValueError(f"{path} is not a complete .npz file of numbers: {error}") from None
    return arrays
