"""Computes a layer's results with its operator's reference."""

from collections.abc import Mapping

import numpy as np

from clselect.core.layer import Layer
from clselect.core.operator import Arrays
from clselect.plugin.operator_registry import get_operator
from clselect.reference.epilogue import apply_epilogue
from clselect.reference.numerics import widen_values
from clselect_runtime.errors import PluginError
from clselect_runtime.type_aliases import HostArray


def reference(layer: Layer, operands: Arrays) -> dict[str, HostArray]:
    """Return the outputs of `layer` in numpy, by operand name. Float outputs are float64.

    Args:
        layer: The layer.
        operands: Every input and constant, by operand name.

    Raises:
        PluginError: If the operator's `compute_reference` omits an output or returns the wrong shape.
    """
    arrays = convert_to_float64(operands)
    return finish_outputs(layer, compute_raw_outputs(layer, arrays), arrays)


def convert_to_float64(operands: Arrays) -> dict[str, HostArray]:
    """Return `operands` in float64, which holds every integer accumulator exactly. 64-bit integers keep their type."""
    arrays = {name: np.asarray(array) for name, array in operands.items()}
    return {name: widen_values(array) for name, array in arrays.items()}


def compute_raw_outputs(layer: Layer, arrays: Arrays) -> dict[str, HostArray]:
    """Return the validated result of the operator's `compute_reference`, before the epilogue."""
    with np.errstate(all="ignore"):
        outputs = get_operator(layer.op).compute_reference(layer, arrays)
    if not isinstance(outputs, Mapping):
        raise PluginError(
            f"compute_reference of {layer.op!r} must return a dict with the keys {list(layer.output_names)}, "
            f"got {type(outputs).__name__}"
        )
    for name in layer.output_names:
        expected = layer.operands[name].shape
        actual = np.shape(outputs[name]) if name in outputs else f"only the keys {list(outputs)}"
        if actual != expected:
            raise PluginError(
                f"compute_reference of {layer.op!r} must return {name!r} of shape {expected}, got {actual}"
            )
    return {name: np.asarray(outputs[name]) for name in layer.output_names}


def finish_outputs(layer: Layer, raw_outputs: Arrays, arrays: Arrays) -> dict[str, HostArray]:
    """Apply the epilogue to the first of `raw_outputs`, and convert the others to float64 or their integer type."""
    outputs = {}
    with np.errstate(all="ignore"):
        for name, raw in raw_outputs.items():
            spec = layer.operands[name]
            if name == layer.primary_output.name:
                outputs[name] = apply_epilogue(layer, widen_values(raw), arrays)
            else:
                outputs[name] = raw.astype(np.float64 if spec.is_float else spec.dtype)
    return outputs
