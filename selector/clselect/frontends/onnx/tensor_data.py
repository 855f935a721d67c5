"""Decoding of ONNX tensors, whether their data is embedded or external."""

import os
from pathlib import Path

import onnx
from onnx import external_data_helper, numpy_helper

from clselect_runtime.type_aliases import HostArray


def read_tensor(tensor: onnx.TensorProto, name: str, model_path: Path | None) -> HostArray:
    """Return the data of `tensor` as a read-only array. `model_path` is None for a model that has no file.

    Raises:
        ValueError: The data is corrupt, or is external and is missing or outside the model's directory.
    """
    if external_data_helper.uses_external_data(tensor):
        if model_path is None:
            raise ValueError(f"{name!r} has external data, which is relative to the model: pass the model's path")
        try:
            tensor = _load_external_data(tensor, model_path)
        except (onnx.checker.ValidationError, OSError, ValueError, TypeError) as error:
            raise ValueError(f"cannot read the external data of {name!r} in {model_path}: {str(error)!r}") from None
    try:
        if any(size < 0 for size in tensor.dims):
            raise ValueError(f"its dimensions must not be negative, got {list(tensor.dims)}")
        array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise ValueError(f"the constant {name!r} (data_type {tensor.data_type}) is corrupt: {error}") from None
    array.flags.writeable = False
    return array


def resolve_location(location: str, model_path: Path) -> Path:
    """Return the real path of an external data file.

    It must be under the model's directory or, where the model is a symbolic link, under its target's directory. In a
    Hugging Face cache, both files are links into one directory of blobs.

    Raises:
        ValueError: `location` is absolute, or resolves to a path outside those directories.
    """
    real_path = Path(os.path.realpath(model_path.parent / location))
    directories = (Path(os.path.realpath(model_path.parent)), Path(os.path.realpath(model_path)).parent)
    if Path(location).is_absolute() or not any(directory in real_path.parents for directory in directories):
        raise ValueError(f"location must be a relative path inside the model's directory, got {location!r}")
    return real_path


def _load_external_data(tensor: onnx.TensorProto, model_path: Path) -> onnx.TensorProto:
    real_path = resolve_location(external_data_helper.ExternalDataInfo(tensor).location, model_path)
    loaded = onnx.TensorProto()
    loaded.CopyFrom(tensor)
    for entry in loaded.external_data:
        if entry.key == "location":
            entry.value = real_path.name
    external_data_helper.load_external_data_for_tensor(loaded, str(real_path.parent))
    return loaded
