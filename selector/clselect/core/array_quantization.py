"""Converts float arrays to the integers, scales and zero points of `Affine`, and back."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from clselect.core.quantization import parse_scales
from clselect_runtime.dtypes import DTYPES, parse_dtype
from clselect_runtime.tensor import to_host_array
from clselect_runtime.type_aliases import HostArray


class Quantized(NamedTuple):
    """The result of `quantize`, which represents `scale * (values - zero)`.

    Attributes:
        values: The integers.
        scale: A number, or an array with one for each channel.
        zero: The zero point: a number, or an array with one for each channel.
    """

    values: HostArray
    scale: float | HostArray
    zero: int | HostArray


def quantize(
    x: ArrayLike,
    dtype: DTypeLike = "int8",
    *,
    scale: ArrayLike | None = None,
    zero: ArrayLike | None = None,
    axis: int | None = None,
    symmetric: bool = False,
) -> Quantized:
    """Round `x` to an integer type, with ties to even and saturation.

    Args:
        x: The float values.
        dtype: An integer type of at most 32 bits.
        scale: The quantization step. By default it and `zero` are chosen to cover the range of `x` and 0.
        zero: The zero point for `scale`.
        axis: An axis whose indices each get their own scale and zero point. For weights, use 0.
        symmetric: Whether the chosen zero point is the middle of the type's range.

    Returns:
        The integers with their scale and zero point.

    Raises:
        TypeError: If `dtype` is not such an integer type.
        ValueError: If `x` is not finite, or `scale`, `zero` or `axis` is invalid.
    """
    real, element_type = to_host_array(x, "x").astype(np.float32), DTYPES[parse_dtype(dtype)]
    if element_type.kind not in ("int", "uint") or element_type.bits > 32:
        raise TypeError(f"dtype must be an integer type of at most 32 bits, such as int8, got {element_type.name}")
    if np.isnan(real).any() or (scale is None and not np.isfinite(real).all()):
        raise ValueError("x must be finite to be quantized, got a NaN or an infinity")
    _check_axis(real, axis)
    limits = np.iinfo(element_type.name)
    if scale is None:
        if zero is not None:
            raise ValueError("zero needs a scale: pass both, or neither")
        scale, zero = _fit_range(real, limits.min, limits.max, axis, symmetric)
    scales, zero_points = _broadcast_parameters(real, axis, scale, 0 if zero is None else zero, element_type.name)
    with np.errstate(over="ignore"):
        rounded = np.rint(real / scales).astype(np.float64) + zero_points
    return Quantized(
        np.asarray(np.clip(rounded, limits.min, limits.max).astype(element_type.name)),
        scales.ravel() if scales.ndim else scales.item(),
        zero_points.ravel() if zero_points.ndim else zero_points.item(),
    )


def dequantize(
    values: ArrayLike, scale: ArrayLike, zero: ArrayLike = 0, *, axis: int | None = None
) -> NDArray[np.float32]:
    """Return `scale * (values - zero)` in float32.

    Args:
        values: The integers.
        scale: One scale, or one for each index of `axis`.
        zero: One zero point, or one for each index of `axis`.
        axis: The channel axis, for per-channel parameters.

    Raises:
        TypeError: If `values` are not integers.
        ValueError: If `scale`, `zero` or `axis` is invalid.
    """
    integers = to_host_array(values, "values")
    if integers.dtype.kind not in "iu":
        raise TypeError(f"values must be integers, got {integers.dtype}")
    _check_axis(integers, axis)
    scales, zero_points = _broadcast_parameters(integers, axis, scale, zero, integers.dtype.name)
    return np.asarray((integers.astype(np.int64) - zero_points).astype(np.float32) * scales)


def _check_axis(array: HostArray, axis: int | None) -> None:
    if axis is not None and axis not in range(-array.ndim, array.ndim):
        raise ValueError(f"axis must be one of the array's {array.ndim} axes, got {axis!r}")


def _fit_range(
    real: HostArray, minimum: int, maximum: int, axis: int | None, symmetric: bool
) -> tuple[HostArray, HostArray]:
    """Return the scales and zero points that map the range of `real` and 0 onto `minimum` to `maximum`."""
    rows = real.reshape(1, -1) if axis is None else np.moveaxis(real, axis, 0).reshape(real.shape[axis], -1)
    low, high = rows.min(1, initial=0).astype(np.float64), rows.max(1, initial=0).astype(np.float64)
    middle = (minimum + maximum + 1) // 2
    scale = np.maximum(-low, high) / (maximum - middle) if symmetric else (high - low) / (maximum - minimum)
    scale = np.where(scale > 0, np.maximum(scale, np.finfo(np.float32).tiny), 1).astype(np.float32)
    zero = np.full(scale.shape, middle) if symmetric else np.clip(np.rint(minimum - low / scale), minimum, maximum)
    return scale, zero.astype(np.int64)


def _broadcast_parameters(
    array: HostArray, axis: int | None, scale: ArrayLike, zero: ArrayLike, dtype: str
) -> tuple[HostArray, HostArray]:
    """Validate scales and zero points, and reshape them to broadcast against `array`."""
    scales, zero_points = np.array(parse_scales("scale", scale, per_channel=True), np.float32), np.squeeze(zero)
    limits = np.iinfo(dtype)
    if zero_points.dtype.kind not in "iu" or zero_points.min() < limits.min or zero_points.max() > limits.max:
        raise ValueError(f"zero must be integers in the range of {dtype}, {limits.min} to {limits.max}, got {zero!r}")
    zero_points = zero_points.astype(np.int64)
    return _align_with_axis("scale", scales, array, axis), _align_with_axis("zero", zero_points, array, axis)


def _align_with_axis(name: str, values: HostArray, array: HostArray, axis: int | None) -> HostArray:
    if not values.ndim:
        return values
    if axis is None:
        raise ValueError(f"{name} needs one value, or axis=; got {values.size} values")
    if values.size != array.shape[axis]:
        raise ValueError(
            f"{name} needs 1 value or {array.shape[axis]}, one for each index of axis {axis}; got {values.size} values"
        )
    return np.moveaxis(values.reshape(-1, *[1] * (array.ndim - 1)), 0, axis)
