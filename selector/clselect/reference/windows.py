"""Sliding windows for the numpy references."""

from collections.abc import Iterator
from math import prod
from typing import Literal

import numpy as np

from clselect.core.windowed import Windowed
from clselect_runtime.type_aliases import HostArray

IN_PADDING = -1
"""The position of a tap in the declared padding."""
_IN_TAIL = -2  # The position of a tap beyond the padding, which only `ceil_mode` reaches.
NUMPY_PAD_MODES: dict[str, Literal["reflect", "edge", "wrap", "symmetric"]] = {
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
    "symmetric": "symmetric",
}


def iterate_taps(
    layer: Windowed, x: HostArray, fill: float, padding_mode: str = "zeros"
) -> Iterator[tuple[HostArray, HostArray]]:
    """Yield, for each tap of the window in row-major order, what every output reads there.

    Each item has the values, as (batch, channels, *out_spatial), and their row-major positions in the input's spatial
    axes. Outside the input, the position is negative, and the value is `fill` unless `padding_mode` says otherwise.
    """
    x = np.moveaxis(x, -1, 1) if layer.layout == "NHWC" else x
    extent = np.multiply(np.subtract(layer.out_spatial, 1), layer.stride) + 1
    tail = [(0, max(excess, 0)) for excess in extent + layer.span - 1 - layer.padded_spatial]
    positions = np.arange(prod(layer.spatial)).reshape(layer.spatial)
    positions = np.pad(np.pad(positions, layer.padding, constant_values=IN_PADDING), tail, constant_values=_IN_TAIL)
    widths = [(0, 0), (0, 0), *np.add(layer.padding, tail)]
    if padding_mode == "zeros":
        x = np.pad(x, widths, constant_values=fill)
    else:
        x = np.pad(x, widths, NUMPY_PAD_MODES[padding_mode])
    for tap in np.ndindex(*layer.window):
        starts = np.multiply(tap, layer.dilation)
        slices = tuple(map(slice, starts, starts + extent, layer.stride))
        yield x[:, :, *slices], positions[slices]


def to_output_layout(layer: Windowed, y: HostArray) -> HostArray:
    """Return the channels-first array `y` in the axis order of the layer's result."""
    return np.moveaxis(y, 1, -1) if layer.out_layout == "NHWC" else y
