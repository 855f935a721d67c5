"""The schemes that convert an integer layer's accumulators to its results."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, TypeVar

import numpy as np

from clselect.core import arguments

QUANTIZATIONS = frozenset({"affine", "calibrated", "fixed_point"})
BYTE_TYPES = ("int8", "uint8")
INT32_LIMITS = np.iinfo(np.int32)

Scales: TypeAlias = float | tuple[float, ...]
ZeroPoints: TypeAlias = int | tuple[int, ...]
Number = TypeVar("Number", int, float)


@dataclass(frozen=True, kw_only=True)
class Affine:
    """Quantization in which `real = scale * (integer - zero)`.

    Without scales, only the zero points apply and the result is int32. Without `y_scale`, the result is float32.

    Attributes:
        x_scale: The input's scale.
        x_zero: The input's zero point, which padding also stands for.
        w_scale: The weights' scale: one value, or one for each output channel.
        w_zero: The weights' zero point: one value, or one for each output channel.
        y_scale: The result's scale.
        y_zero: The result's zero point.
        rounding: "even", as in ONNX Runtime, or "gemmlowp", as in the Arm Compute Library.

    Raises:
        ValueError: If a scale is not positive and finite, or a scale that another one requires is missing.
    """

    x_scale: float | None = None
    x_zero: int = 0
    w_scale: Scales | None = None
    w_zero: ZeroPoints = 0
    y_scale: float | None = None
    y_zero: int = 0
    rounding: str = "even"
    kind: Literal["affine"] = field(default="affine", repr=False)

    def __post_init__(self) -> None:
        for name in ("x_scale", "w_scale", "y_scale"):
            if (scale := getattr(self, name)) is not None:
                self.__dict__[name] = parse_scales(name, scale, per_channel=name == "w_scale")
        for name in ("x_zero", "w_zero", "y_zero"):
            self.__dict__[name] = _parse_zero_points(name, getattr(self, name), per_channel=name == "w_zero")
        self.__dict__["rounding"] = arguments.parse_choice("rounding", self.rounding, ("even", "gemmlowp"))
        if (self.x_scale is None) != (self.w_scale is None) or (self.x_scale is None and self.y_scale is not None):
            raise ValueError("Affine needs x_scale and w_scale together, and both of them with y_scale")
        if self.y_scale is None and self.y_zero:
            raise ValueError(f"y_zero={self.y_zero} has no meaning without y_scale")


@dataclass(frozen=True, kw_only=True)
class Calibrated:
    """clDNN's quantization: `y = round(activation(accumulator * w_factor * x_factor) * y_factor)`.

    Attributes:
        x_factor: The input's factor.
        w_factor: The weights' factor: one value, or one for each output channel.
        y_factor: The result's factor: one value, or one for each output channel.

    Raises:
        ValueError: If a factor is not positive and finite.
    """

    x_factor: float
    w_factor: Scales
    y_factor: Scales
    kind: Literal["calibrated"] = field(default="calibrated", repr=False)

    def __post_init__(self) -> None:
        for name in ("x_factor", "w_factor", "y_factor"):
            self.__dict__[name] = parse_scales(name, getattr(self, name), per_channel=name != "x_factor")


@dataclass(frozen=True)
class FixedPoint:
    """The Arm Compute Library's QS8 and QS16 formats, for GEMM. Each product is rounded before it is added.

    Attributes:
        fraction_bits: The number of fraction bits, from 1 to 15.
    """

    fraction_bits: int
    kind: Literal["fixed_point"] = field(default="fixed_point", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        self.__dict__["fraction_bits"] = arguments.parse_integer("fraction_bits", self.fraction_bits, 1, 15)


Quantization: TypeAlias = Affine | Calibrated | FixedPoint


def parse_quantization(value: object) -> Quantization | None:
    """Return the scheme that an instance or a JSON object describes."""
    if value is None or isinstance(value, Quantization):
        return value
    if isinstance(value, Mapping):
        scheme: Quantization = arguments.parse_tagged_union("quant", value, (Affine, Calibrated, FixedPoint))
        return scheme
    raise TypeError(f"quant must be an Affine, a Calibrated or a FixedPoint, got {type(value).__name__}")


def parse_scales(name: str, value: object, *, per_channel: bool) -> Scales:
    """Return one positive scale, or with `per_channel` possibly several, rounded to float32."""
    numbers = [arguments.parse_real(name, scale) for scale in _flatten_values(value)]
    with np.errstate(over="ignore"):
        scales = np.array(numbers, np.float32)
    is_valid = np.isfinite(scales) & (scales > 0)
    if not is_valid.all():
        raise ValueError(f"{name} must be positive and finite in float32, got {numbers[is_valid.argmin()]}")
    return _collapse_values(name, [float(scale) for scale in scales], per_channel=per_channel)


def check_reduction_length(length: int, quant: Affine, dtype: str, weight_dtype: str) -> None:
    """Raise ValueError if a sum of `length` products can overflow int32."""
    max_input = get_max_zero_point_distance("x_zero", quant.x_zero, dtype)
    max_weight = get_max_zero_point_distance("w_zero", quant.w_zero, weight_dtype)
    max_length = INT32_LIMITS.max // (max_input * max_weight)
    if length > max_length:
        raise ValueError(
            f"a sum of {length} products can overflow int32; with these types and zero points, at most {max_length} fit"
        )


def get_max_zero_point_distance(name: str, zero_points: ZeroPoints, dtype: str) -> int:
    """Return the largest distance between a value of `dtype` and one of `zero_points`.

    Raises:
        ValueError: If a zero point is outside the range of `dtype`.
    """
    limits = np.iinfo(dtype)
    values = (zero_points,) if isinstance(zero_points, int) else zero_points
    low, high = min(values), max(values)
    if low < limits.min or high > limits.max:
        invalid = low if low < limits.min else high
        raise ValueError(f"{name} must be in the range of {dtype}, {limits.min} to {limits.max}, got {invalid}")
    return max(high - limits.min, limits.max - low)


def _parse_zero_points(name: str, value: object, *, per_channel: bool) -> ZeroPoints:
    items = _flatten_values(value)
    zero_points = [arguments.parse_integer(name, item, INT32_LIMITS.min, INT32_LIMITS.max) for item in items]
    return _collapse_values(name, zero_points, per_channel=per_channel)


def _flatten_values(value: object) -> list[object]:
    return list(np.asarray(value).ravel().tolist()) if arguments.is_sequence(value) else [value]


def _collapse_values(name: str, values: list[Number], *, per_channel: bool) -> Number | tuple[Number, ...]:
    if len(values) == 1:
        return values[0]
    if not per_channel or not values:
        expected = "one value, or one for each output channel" if per_channel else "one value"
        raise ValueError(f"{name} takes {expected}, got {len(values)}")
    return tuple(values)
