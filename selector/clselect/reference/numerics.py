"""Rounding and broadcasting helpers for the numpy references."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from clselect.core.layer import Layer
from clselect.core.operator import Arrays
from clselect.core.quantization import Affine
from clselect_runtime.dtypes import DTYPES
from clselect_runtime.type_aliases import HostArray


def round_half_away(values: ArrayLike) -> HostArray:
    """Round to the nearest integer, with ties away from zero, in float64."""
    array = np.asarray(values, np.float64)
    return np.asarray(np.copysign(np.floor(np.abs(array) + 0.5), array))


def saturate_values(values: ArrayLike, dtype: str) -> HostArray:
    """Convert integral `values` to the integer type `dtype`, clamping to its range. NaN becomes 0."""
    limits, array = np.iinfo(dtype), np.nan_to_num(np.asarray(values))
    is_too_large = array >= limits.max  # As a float, a 64-bit maximum is itself out of range.
    in_range = np.maximum(np.where(is_too_large, 0, array), limits.min).astype(dtype)
    return np.where(is_too_large, np.array(limits.max, dtype), in_range)


def widen_values(values: HostArray) -> HostArray:
    """Return `values` in float64, unless they are 64-bit integers, which float64 cannot hold."""
    is_wide_integer = values.dtype.kind in "iu" and values.dtype.itemsize == 8
    return values if is_wide_integer else values.astype(np.float64, copy=False)


def cast_values(values: HostArray, dtype: str) -> HostArray:
    """Cast as post-ops do: a float is truncated and saturated, and an integer wraps. Floats are returned in float64."""
    target = DTYPES[dtype]
    if target.is_integer and values.dtype.kind == "f":
        return saturate_values(np.trunc(values), dtype)
    result = values.astype(target.numpy_dtype)
    return result.astype(np.float64) if target.is_float else result


def get_finite_magnitudes(values: HostArray) -> HostArray:
    """Return the absolute values, with 0 for NaN and infinities."""
    return np.asarray(np.nan_to_num(np.abs(values), posinf=0))


def get_operand_magnitudes(operands: Arrays) -> Arrays:
    """Return `get_finite_magnitudes` of each operand."""
    return {name: get_finite_magnitudes(array) for name, array in operands.items()}


def align_with_axis(values: ArrayLike, rank: int, axis: int, dtype: DTypeLike = np.float64) -> HostArray:
    """Return one value, or one for each index of `axis`, reshaped to broadcast against an array of `rank` axes."""
    array = np.asarray(values, dtype)
    if array.size == 1:
        return array.reshape(())
    return array.reshape([-1 if index == axis % rank else 1 for index in range(rank)])


def subtract_zero_points(layer: Layer, x: HostArray, w: HostArray, w_channel_axis: int) -> tuple[HostArray, HostArray]:
    """Return `x` and `w` minus their zero points, if the layer has Affine quantization."""
    if not isinstance(layer.quant, Affine):
        return x, w
    return x - layer.quant.x_zero, w - align_with_axis(layer.quant.w_zero, w.ndim, w_channel_axis)
