"""Layer files: a JSON object with `op` and the layer's options, or a list of such objects."""

from collections.abc import Mapping
from typing import Any

from clselect.core.layer import Layer
from clselect.core.shape_options import Options
from clselect.plugin.operator_registry import get_operator, list_operators
from clselect_runtime.dtypes import DTYPES, parse_dtype
from clselect_runtime.escaping import escape_control_characters
from clselect_runtime.json_io import PathLike, get_versioned_fields, read_json

FORMAT = 1


def parse_layer(options: Mapping[str, Any]) -> Layer:
    """Return a layer of the operator that `options["op"]` names."""
    if "op" not in options:
        names = ", ".join(operator.name for operator in list_operators())
        raise ValueError(f"a layer needs `op`, one of {names}; got the keys {sorted(options)}")
    operator = get_operator(str(options["op"]).lower())
    return operator.layer_type(**{**options, "op": operator.name})


def load_layers(path: PathLike) -> list[Layer]:
    """Return the layers in a JSON file, such as one that holds `layer.model_dump_json()`.

    Args:
        path: A file that holds one layer object or a list of them.

    Raises:
        ValueError: If the file is unreadable or of a newer format, or a layer is invalid.
    """
    document, file_name = read_json(path), escape_control_characters(path)
    if document == []:
        raise ValueError(f"{file_name} holds no layers")
    layers = []
    for number, entry in enumerate(document if isinstance(document, list) else [document], 1):
        location = f"layer {number} of {file_name}"
        fields = get_versioned_fields(entry, FORMAT, location)
        try:
            layers.append(parse_layer(_drop_ignored_options(fields)))
        except (ValueError, TypeError) as error:
            raise ValueError(f"{location}: {escape_control_characters(error)}") from None
    return layers


def _drop_ignored_options(fields: Options) -> Options:
    """Return `fields` without the options that have no effect in format 1, and that a constructor rejects."""
    op, ignored = str(fields.get("op")).lower(), None
    if op == "im2col":
        ignored = "out_storage"
    elif op in ("conv", "gemm") and fields.get("weight_dtype"):
        dtypes = (fields.get("dtype") or "float32", fields["weight_dtype"])
        if all(DTYPES[parse_dtype(dtype)].is_float for dtype in dtypes):
            ignored = "weight_dtype"
    return {name: value for name, value in fields.items() if name != ignored}
