"""The input indices and weights of each result along one resized axis."""

from math import ceil
from typing import NamedTuple

import numpy as np

from clselect_runtime.type_aliases import HostArray

MODES = ("nearest", "linear", "cubic")
NEAREST_MODES = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
COORDINATE_MODES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
_TIE_TOLERANCE = 1e-6  # ONNX Runtime treats a fraction this close to 0.5 as a tie.
_FILTER_RADII = {"linear": 1, "cubic": 2}


class Taps(NamedTuple):
    """Result `i` of an axis is the sum over `t` of `weights[t, i] * x[indices[t, i]]`, if `is_inside[i]`."""

    indices: HostArray
    weights: HostArray
    is_inside: HostArray


def compute_coordinates(
    mode: str, input_size: int, output_size: int, scale: float, roi: tuple[float, float], dtype: str
) -> HostArray:
    """Return the input coordinate of each result. In float32, each step rounds as ONNX Runtime's does."""
    positions = np.arange(output_size).astype(dtype)
    length, count, factor, start, end = np.array([input_size, output_size, scale, *roi], dtype)
    if mode == "asymmetric":
        coordinates = positions / factor
    elif mode == "tf_half_pixel_for_nn":
        coordinates = (positions + 0.5) / factor
    elif mode == "half_pixel_symmetric":
        offset = length / 2 * (1 - count / (factor * length))
        coordinates = offset + (positions.astype(np.float64) + 0.5) / factor - 0.5
    elif mode == "tf_crop_and_resize" and output_size == 1:
        coordinates = positions + (start + end) / 2 * (length - 1)
    elif mode == "tf_crop_and_resize":
        coordinates = start * (length - 1) + positions * (end - start) * (length - 1) / (count - 1)
    elif mode != "half_pixel" and output_size == 1:
        coordinates = positions
    elif mode == "align_corners":
        coordinates = positions * (length - 1) / (count - 1)
    else:
        coordinates = (positions + 0.5) / factor - 0.5
    return np.asarray(coordinates, dtype).astype(np.float64)


def round_coordinates(coordinates: HostArray, nearest_mode: str) -> HostArray:
    """Return `coordinates` rounded to integers by one of NEAREST_MODES."""
    if nearest_mode == "round_prefer_floor":
        return np.asarray(np.ceil(coordinates - 0.5 - _TIE_TOLERANCE))
    if nearest_mode == "round_prefer_ceil":
        return np.asarray(np.floor(coordinates + 0.5 + _TIE_TOLERANCE))
    return np.asarray(np.floor(coordinates) if nearest_mode == "floor" else np.ceil(coordinates))


def count_taps(mode: str, filter_scale: float) -> int:
    """Return the number of inputs under the filter of `mode`, if it is widened by `1 / filter_scale`."""
    return 1 if mode == "nearest" else 2 * ceil(_FILTER_RADII[mode] / filter_scale)


def evaluate_filter(mode: str, distances: HostArray, cubic_coefficient: float) -> HostArray:
    """Return the triangle filter, or Keys's cubic filter, at the non-negative `distances`."""
    if mode == "linear":
        return np.asarray(np.maximum(1 - distances, 0))
    inner = ((cubic_coefficient + 2) * distances - (cubic_coefficient + 3)) * distances**2 + 1
    outer = cubic_coefficient * (distances - 1) * (distances - 2) ** 2
    return np.asarray(np.select([distances <= 1, distances < 2], [inner, outer], 0.0))
