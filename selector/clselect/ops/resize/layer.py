"""Resize: nearest, linear or cubic interpolation along any axes."""

from functools import cached_property
from math import isfinite, prod
from random import Random
from typing import Literal

import numpy as np
from pydantic import Field

from clselect.core import arguments
from clselect.core.key import ParamsKey
from clselect.core.layer import Layer
from clselect.core.operand import Operand
from clselect.core.operator import Arrays
from clselect.core.sampler import LayerSampler
from clselect.core.shape_options import Options
from clselect.ops.resize import taps
from clselect_runtime.dtypes import DTYPES
from clselect_runtime.tensor_spec import TensorSpec
from clselect_runtime.type_aliases import HostArray

_FULL_ROI = (0.0, 1.0)
_SCALE_TOLERANCE = 1e-6  # The relative rounding error of a float32 scale, with a margin.


class Resize(Layer):
    """Interpolates the operand "x" to the shape `size`, as ONNX's Resize does. The result is "y".

    Any axes may be resized, so a channels-last array needs only its own `size` and `axis=-1`. Coordinates are computed
    in float32, except for a float64 layer that is linear or cubic. Only "nearest" takes integers and booleans.
    """

    operator_features = frozenset({"linear", "cubic", "antialias", "crop"})

    op: Literal["resize"] = "resize"
    input: tuple[int, ...] = Field(description="The input's shape, or a TensorSpec.")
    size: tuple[int, ...] = Field(description="The result's shape, with an entry for every axis.")
    mode: str = Field("nearest", description="nearest, linear or cubic.")
    coordinate_mode: str = Field("half_pixel", description="A coordinate_transformation_mode of ONNX's Resize.")
    nearest_mode: str = Field("round_prefer_floor", description="round_prefer_floor, round_prefer_ceil, floor or ceil.")
    scales: tuple[float, ...] | None = Field(None, description="The scale of every axis. The default is size / input.")
    cubic_coefficient: float = Field(-0.75, description="The parameter a of the cubic filter.")
    exclude_outside: bool = Field(False, description="Whether taps outside the input are omitted, and not clamped.")
    antialias: bool = Field(False, description="Whether a linear or cubic filter is widened on axes that shrink.")
    roi: tuple[float, ...] | None = Field(
        None, description="For tf_crop_and_resize, the start of every axis and then the ends, as fractions."
    )
    extrapolation_value: float = Field(0.0, description="The result where roi lies outside the input.")
    axis: int = Field(1, description="The axis that per-channel values follow.")

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        if not (rank := len(options["input"])):
            raise ValueError("input must have at least one axis, got shape ()")
        if options["size"] is not None:
            options["size"] = arguments.parse_shape("size", options["size"])
        choices = {"mode": taps.MODES, "coordinate_mode": taps.COORDINATE_MODES, "nearest_mode": taps.NEAREST_MODES}
        for name, names in choices.items():
            options[name] = arguments.parse_choice(name, options[name], names)
        options["axis"] = arguments.parse_integer("axis", options["axis"], -rank, max(rank - 1, 1)) % rank
        return super().parse_options(options)

    def check_options(self) -> None:
        rank = len(self.input)
        for name, values, length in (
            ("size", self.size, rank),
            ("scales", self.scales, rank),
            ("roi", self.roi, 2 * rank),
        ):
            if values is not None and (len(values) != length or not all(map(isfinite, values))):
                raise ValueError(f"{name} must be {length} finite numbers for the input {self.input}, got {values}")
        if self.roi and self.coordinate_mode != "tf_crop_and_resize":
            raise ValueError(f"roi needs coordinate_mode='tf_crop_and_resize', got {self.coordinate_mode!r}")
        if self.antialias and self.mode == "nearest":
            raise ValueError("antialias needs mode 'linear' or 'cubic', got 'nearest'")
        if prod(self.size) and not prod(self.input):
            raise ValueError(f"an empty input cannot be resized to {self.size}, got {self.input}")
        for scale, input_size, size in zip(self.scales or (), self.input, self.size, strict=False):
            margin = _SCALE_TOLERANCE * size
            if scale <= 0 or not size - 0.5 - margin <= scale * input_size <= size + 1 + margin:
                raise ValueError(f"scales must be positive and map {self.input} to {self.size}, got {self.scales}")
        if not self.is_float:
            if self.mode != "nearest" or self.epilogue or self.quant or self.out_dtype != self.dtype:
                raise TypeError(f"a {self.dtype} Resize takes only mode 'nearest', and no epilogue, quant or out_dtype")
            if self.dtype != "bool":
                arguments.parse_element("extrapolation_value", self.extrapolation_value, self.dtype)
            elif self.extrapolation_value not in (0, 1):
                raise ValueError(f"extrapolation_value must be 0 or 1 for bool, got {self.extrapolation_value}")
        super().check_options()

    def get_operands(self) -> list[Operand]:
        return [
            Operand("x", TensorSpec(self.input, self.dtype), has_layout=True),
            Operand("y", TensorSpec(self.size, self.out_dtype), "output", has_layout=True),
        ]

    def get_features(self) -> dict[str, bool]:
        return {
            "linear": self.mode == "linear",
            "cubic": self.mode == "cubic",
            "antialias": self.antialias,
            "crop": self.roi is not None,
        }

    def get_implied_options(self) -> Options:
        return {"axis": 1 % len(self.input)}

    @property
    def channel_axis(self) -> int:
        return self.axis

    @property
    def reduction_length(self) -> int:
        return prod(taps.count_taps(self.mode, self._get_filter_scale(axis)) for axis in self.resized_axes)

    @cached_property
    def resized_axes(self) -> tuple[int, ...]:
        """The axes on which a result's index is not its input's index. An empty layer has none."""
        axes = range(len(self.size)) if prod(self.size) else ()
        return tuple(
            axis
            for axis in axes
            if self.size[axis] != self.input[axis] or self._get_scale(axis) != 1 or self._get_roi(axis) != _FULL_ROI
        )

    def compute_taps(self, axis: int) -> taps.Taps:
        """Return the input indices and the weights of the results along one of `resized_axes`."""
        length, scale, roi = self.input[axis], self._get_scale(axis), self._get_roi(axis)
        dtype = "float64" if self.dtype == "float64" and self.mode != "nearest" else "float32"
        with np.errstate(all="ignore"):  # A roi may overflow float32.
            coordinates = taps.compute_coordinates(self.coordinate_mode, length, self.size[axis], scale, roi, dtype)
        is_inside = ((coordinates >= 0) & (coordinates <= length - 1)) | (roi == _FULL_ROI)
        coordinates = np.where(is_inside, coordinates, 0)
        if self.mode == "nearest":
            indices = taps.round_coordinates(coordinates, self.nearest_mode)[None]
            weights = np.ones(indices.shape)
        else:
            filter_scale = self._get_filter_scale(axis)
            radius = taps.count_taps(self.mode, filter_scale) // 2
            indices = np.floor(coordinates) + np.arange(1 - radius, radius + 1)[:, None]
            weights = taps.evaluate_filter(self.mode, abs(indices - coordinates) * filter_scale, self.cubic_coefficient)
            if self.exclude_outside:
                weights *= (indices >= 0) & (indices < length)
            totals = weights.sum(0)
            weights /= np.where(totals == 0, 1, totals)
        return taps.Taps(np.clip(indices, 0, length - 1).astype(np.int64), weights, is_inside)

    def _get_scale(self, axis: int) -> float:
        return self.scales[axis] if self.scales else self.size[axis] / self.input[axis]

    def _get_filter_scale(self, axis: int) -> float:
        return min(self._get_scale(axis), 1) if self.antialias else 1

    def _get_roi(self, axis: int) -> tuple[float, float]:
        return (self.roi[axis], self.roi[axis + len(self.input)]) if self.roi else _FULL_ROI


def compute_resize(layer: Resize, operands: Arrays) -> Arrays:
    """Return "x", resized along one axis at a time."""
    return {"y": _apply_taps(layer, operands["x"], uses_magnitudes=False)}


def compute_term_magnitudes(layer: Resize, operands: Arrays) -> HostArray:
    """Return the sum of the absolute terms of each result."""
    return np.abs(_apply_taps(layer, np.abs(operands["x"]), uses_magnitudes=True))


def _apply_taps(layer: Resize, x: HostArray, uses_magnitudes: bool) -> HostArray:
    if not prod(layer.size):
        return np.zeros(layer.size)
    is_inside = np.ones((), bool)
    for axis in layer.resized_axes:
        axis_taps, shape = layer.compute_taps(axis), (-1, *[1] * (x.ndim - axis - 1))
        is_inside = is_inside & axis_taps.is_inside.reshape(shape)
        if layer.mode == "nearest":  # A weight of 1.0 would round 64-bit integers.
            x = np.take(x, axis_taps.indices[0], axis)
            continue
        weights = np.abs(axis_taps.weights) if uses_magnitudes else axis_taps.weights
        result = np.zeros(())
        for tap_indices, tap_weights in zip(axis_taps.indices, weights, strict=True):
            result = result + np.take(x, tap_indices, axis) * tap_weights.reshape(shape)
        x = result
    return np.where(is_inside, x, np.array(layer.extrapolation_value, x.dtype))


def generate_resize(key: ParamsKey, random: Random) -> Resize:
    """Return a random Resize of 1 to 3 spatial axes, channels first or last, within `key`."""
    sampler = LayerSampler.from_random(key, random)
    options, rank = sampler.sample_type_options(), sampler.choice((1, 2, 2, 3))
    spatial = [sampler.randint(1, 24 // rank) for _ in range(rank)]
    new_spatial = [sampler.choice((size, 2 * size, 2 * size, sampler.randint(1, 3 * size))) for size in spatial]
    batch, channels = (
        0 if sampler.sample_feature("empty", 0.05) else sampler.randint(1, 2),
        sampler.sample_channel_count(),
    )
    if sampler.random() < 0.5:
        options |= {"input": (batch, channels, *spatial), "size": (batch, channels, *new_spatial)}
    else:
        options |= {"input": (batch, *spatial, channels), "size": (batch, *new_spatial, channels), "axis": -1}
    if not DTYPES[options["dtype"]].is_float:
        options |= {"out_dtype": None, "residual": False}
    elif modes := list(filter(sampler.sample_feature, ("linear", "cubic"))):
        options["mode"] = sampler.choice(modes)
        options |= {"antialias": sampler.sample_feature("antialias"), "exclude_outside": sampler.random() < 0.3}
    options["coordinate_mode"] = sampler.choice(taps.COORDINATE_MODES)
    if sampler.sample_feature("crop", 0.3):
        roi = [0, *sampler.choices((0, 0.25, -0.25), k=rank + 1), 1, *sampler.choices((1, 0.75, 1.25), k=rank + 1)]
        options |= {"coordinate_mode": "tf_crop_and_resize", "roi": roi, "extrapolation_value": 1}
    return Resize(nearest_mode=sampler.choice(taps.NEAREST_MODES), **options)
