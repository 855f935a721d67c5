"""Seeded random operands for a layer."""

import numpy as np

from clselect.core.layer import Layer
from clselect.plugin.operator_registry import get_operator
from clselect_runtime.dtypes import DTYPES, DType
from clselect_runtime.type_aliases import HostArray

_PERIOD = 1_000_003  # Larger operands repeat, which is faster than sampling. A prime aligns with no axis.
_MAX_WIDE_INTEGER = 5000


def sample_operands(layer: Layer, seed: int = 0) -> dict[str, HostArray]:
    """Return random values for every input and constant of `layer`, by operand name.

    Floats are normal, with weights scaled for results near 1. Integers of up to 16 bits span their type.

    Args:
        layer: The layer.
        seed: The seed of the random numbers.
    """
    generator = np.random.default_rng(seed)
    arrays = {}
    for name, operand in layer.operands_by_name.items():
        if operand.role != "output":
            dtype = DTYPES[operand.spec.dtype]
            values = _sample_values(generator, dtype, min(operand.spec.size, _PERIOD))
            arrays[name] = np.resize(values.astype(dtype.numpy_dtype), operand.spec.shape)
    if adjust_samples := get_operator(layer.op).adjust_samples:
        for name, values in adjust_samples(layer, arrays).items():
            arrays[name] = np.asarray(values).astype(arrays[name].dtype)
    return arrays


def _sample_values(generator: np.random.Generator, dtype: DType, count: int) -> HostArray:
    if dtype.is_float:
        return generator.standard_normal(count)
    if dtype.kind == "bool":
        return generator.integers(2, size=count)
    if dtype.bits > 16:
        return generator.integers(-_MAX_WIDE_INTEGER, _MAX_WIDE_INTEGER, count, endpoint=True)
    limits = np.iinfo(dtype.name)
    return generator.integers(limits.min, limits.max, count, endpoint=True)
