"""Casts between element types, and quantization."""

import numpy as np

from clselect.core.scalar_functions.arithmetic import ARITHMETIC_FUNCTIONS
from clselect.core.scalar_functions.definition import ALL_KINDS, ScalarFunction
from clselect_runtime.dtypes import DTYPES
from clselect_runtime.type_aliases import HostArray


def _dequantize_operand(function: ScalarFunction) -> ScalarFunction:
    """Return the binary `function` for a quantized operand."""
    return ScalarFunction(
        "operand = (operand - zero_point) * interval; " + function.opencl,
        lambda v, operand, interval, zero_point: function.numpy(v, (operand - zero_point) * interval),
        ("operand", "interval", "zero_point"),
    )


def _compute_interval(maximum: HostArray, minimum: HostArray, step_count: HostArray) -> HostArray:
    """Return the scale that maps the range of `minimum`, 0 and `maximum` to `step_count` steps, or 1 if it is empty."""
    width = np.maximum(maximum, 0) - np.minimum(minimum, 0)
    return np.asarray(np.where(width == 0, step_count, width) / step_count)


_INTERVAL = """
v = (v < zero ? zero : v) - (range_minimum > zero ? zero : range_minimum);
v = v == zero ? step_count : v;
DIVIDE_AND_REFINE($T, v, step_count);
"""

CONVERSION_FUNCTIONS = {
    **{f"cast_{dtype}": ScalarFunction("", np.asarray, (), ALL_KINDS, result_dtype=dtype) for dtype in DTYPES},
    "quantize": ScalarFunction(
        "DIVIDE_AND_REFINE($T, v, interval); v = rint(v) + zero_point;",
        lambda v, interval, zero_point: np.rint(v.astype(np.float32) / interval.astype(np.float32)) + zero_point,
        ("interval", "zero_point"),
    ),
    "dequantize": ScalarFunction(
        "v = (v - zero_point) * interval;",
        lambda v, interval, zero_point: (v - zero_point) * interval,
        ("interval", "zero_point"),
    ),
    "quantization_interval": ScalarFunction(_INTERVAL, _compute_interval, ("range_minimum", "step_count")),
    **{
        f"{name}_dequantized": _dequantize_operand(ARITHMETIC_FUNCTIONS[name])
        for name in ("add", "subtract", "multiply")
    },
}
