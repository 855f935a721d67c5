"""The plugins for rows.cl, which is also the reference kernel with one result for each item."""

from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

import clselect as cs

from ..common.keys import get_output_args
from ..common.vectors import GPU_LOAD_BYTES, MAX_LANES

_FEATURES = frozenset({"views", "large", "residual", "post_ops", *cs.Resize.operator_features})
_ROW_COUNTS = (16, 8, 4, 2, 1)
_MAX_GPU_LANES = 8
_MAX_UNROLLED_TAPS = 16
_MIN_CPU_ITEMS_PER_UNIT = 16
_MIN_GPU_ITEMS_PER_UNIT = 2048


class _Tiling(NamedTuple):
    """The layer's axes in the result's memory order, the one that an item iterates over, and the vector length."""

    axes: list[int]
    row_axis: int
    lanes: int

    def shares_rows(self, layer: cs.Resize) -> bool:
        """Return whether consecutive results along `row_axis` read the same source rows."""
        return self.row_axis in layer.resized_axes and layer.size[self.row_axis] > layer.input[self.row_axis]

    def count_items(self, layer: cs.Resize, row_count: int) -> int:
        """Return the number of tiles of `row_count` vectors."""
        tile = {self.row_axis: row_count, self.axes[-1]: self.lanes}
        return prod(cs.ceil_div(size, tile.get(axis, 1)) for axis, size in enumerate(layer.size))


class ResizeKernel:
    """The kernel `resize.rows`. A config is the number of rows of an item."""

    name = "resize.rows"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return _make_key(_FEATURES)

    @cs.hookimpl
    def priority(self) -> float:
        return 4

    @cs.hookimpl
    def configs(self, layer: cs.Resize, device: cs.DeviceInfo) -> list[int]:
        tiling = _select_tiling(layer, device)
        min_item_count = device.compute_units * (_MIN_CPU_ITEMS_PER_UNIT if device.is_cpu else _MIN_GPU_ITEMS_PER_UNIT)
        # More rows amortize the interpolation of shared source rows, but write more cache lines at the same time.
        max_row_count = 8 if tiling.shares_rows(layer) else 2
        if device.is_cpu and tiling.axes[-1] in layer.resized_axes:
            max_row_count = 16

        def is_excessive(row_count: int) -> bool:
            has_few_items = row_count > 1 and tiling.count_items(layer, row_count) < min_item_count
            return has_few_items or row_count > max_row_count

        return sorted(_ROW_COUNTS, key=is_excessive)

    @cs.hookimpl
    def dispatch_data(self, layer: cs.Resize, device: cs.DeviceInfo, config: int) -> cs.DispatchData:
        return _make_dispatch_data(layer, device, _select_tiling(layer, device), config)


class ResizeReference:
    """The kernel `resize.reference`."""

    name = "resize.reference"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return _make_key(_FEATURES | {"empty"})

    @cs.hookimpl
    def priority(self) -> float:
        return cs.REFERENCE_PRIORITY

    @cs.hookimpl
    def dispatch_data(self, layer: cs.Resize, device: cs.DeviceInfo) -> cs.DispatchData:
        return _make_dispatch_data(layer, device, _select_tiling(layer, device)._replace(lanes=1), 1)


def _make_key(features: frozenset[str]) -> cs.ParamsKey:
    return cs.ParamsKey("resize", dtypes=cs.DTYPES, out_dtypes=cs.DTYPES, features=features, activations=cs.ACTIVATIONS)


def _select_tiling(layer: cs.Resize, device: cs.DeviceInfo) -> _Tiling:
    """Return the tiling. The axis index `len(layer.size)` stands for a new outermost axis of size 1."""
    y, rank = layer.operands["y"], len(layer.size)
    axes = [rank, *sorted(range(rank), key=lambda axis: (y.shape[axis] > 1, -abs(y.strides[axis])))]
    row_axis = next((axis for axis in axes[:-1] if axis in layer.resized_axes), axes[-2])
    max_lanes = MAX_LANES if device.is_cpu else min(GPU_LOAD_BYTES // y.itemsize, _MAX_GPU_LANES)
    return _Tiling(axes, row_axis, min(max_lanes, cs.round_up_to_power_of_two(y.shape[axes[-1]])))


def _make_dispatch_data(layer: cs.Resize, device: cs.DeviceInfo, tiling: _Tiling, row_count: int) -> cs.DispatchData:
    axes, row_axis, lanes = tiling
    buffers, tap_counts, defines = _make_tables(layer, axes)
    sizes, input_sizes = (*layer.size, 1), (*layer.input, 1)
    is_unrolled = layer.reduction_length <= _MAX_UNROLLED_TAPS
    holds_taps = is_unrolled and not device.is_cpu and axes[-1] in layer.resized_axes
    defines |= {
        "RANK": len(axes),
        "ROW_AXIS": axes.index(row_axis),
        "CHANNEL_AXIS": axes.index(layer.axis),
        "LANES": lanes,
        "ROW_COUNT": row_count,
        "SIZES": tuple(sizes[axis] for axis in axes),
        "TAP_COUNTS": tuple(tap_counts[axis] for axis in axes),
        "ROW_TAP_COUNT": tap_counts[row_axis],
        "OUTER_TAP_COUNT": prod(tap_counts[axis] for axis in axes[:-1] if axis != row_axis),
        "HELD_TAP_COUNT": tap_counts[axes[-1]] if holds_taps else 0,
        "TAP_LOOP": "UNROLL" if is_unrolled else "NO_UNROLL",
        "REUSES_ROWS": is_unrolled and row_count > 1 and tiling.shares_rows(layer),
        "INTERPOLATES": layer.mode != "nearest",
    }
    defines["WINDOW_VECTORS"] = window_vectors = _count_window_vectors(layer, tiling) if device.is_cpu else 0
    defines["LAST_WINDOW_START"] = input_sizes[axes[-1]] - window_vectors * lanes
    if layer.roi:
        defines["EXTRAPOLATION_VALUE"] = layer.extrapolation_value
    for name, spec in layer.operands.items():
        defines[f"{name.upper()}_PITCHES"] = tuple((*spec.strides, 0)[axis] for axis in axes)
        defines[f"{name.upper()}_LANES"] = spec.get_aligned_lanes(axes[-1])
    launch = cs.launch_items(
        tiling.count_items(layer, row_count),
        device,
        source=Path(__file__).with_suffix(".cl"),
        entry="resize",
        args=(*cs.with_offsets("x"), *buffers, *get_output_args(layer)),
        defines=defines,
    )
    return cs.DispatchData(launches=[launch], buffers=buffers)


def _count_window_vectors(layer: cs.Resize, tiling: _Tiling) -> int:
    """Return how many adjacent input vectors hold all taps of a result vector, or 0 if two do not."""
    axis, lanes = tiling.axes[-1], tiling.lanes
    is_contiguous = axis in layer.resized_axes and layer.operands["x"].strides[axis] == 1
    if not is_contiguous or lanes == 1 or layer.roi or cs.DTYPES[layer.dtype].bits > 32:
        return 0
    indices, starts = layer.compute_taps(axis).indices, np.arange(0, layer.size[axis], lanes)
    span = int((np.maximum.reduceat(indices[-1], starts) - indices[0, starts]).max()) + 1
    vector_count = cs.ceil_div(span, lanes)
    return vector_count if vector_count <= 2 and vector_count * lanes <= layer.input[axis] else 0


def _make_tables(layer: cs.Resize, axes: list[int]) -> tuple[dict[str, cs.Buffer], dict[int, int], cs.Defines]:
    """Return the buffers "offsets" and "weights", the tap count of each axis, and the constants that locate tables."""
    starts, pitches, tap_counts = dict.fromkeys(axes, -1), dict.fromkeys(axes, 0), dict.fromkeys(axes, 1)
    offsets, weights = [np.zeros(MAX_LANES, np.int64)], [np.zeros(MAX_LANES)]  # A buffer must not be empty.
    for axis in layer.resized_axes:
        taps = layer.compute_taps(axis)
        starts[axis], tap_counts[axis] = sum(map(len, offsets)), len(taps.indices)
        pitches[axis] = cs.round_up(layer.size[axis], MAX_LANES)
        padding = (0, pitches[axis] - layer.size[axis])  # Lanes past the end of the axis read the element at index 0.
        offset_rows = np.vstack([taps.indices * layer.operands["x"].strides[axis], taps.is_inside])
        offsets.append(np.pad(offset_rows, ((0, 0), padding)).ravel())
        weights.append(np.pad(taps.weights, ((0, 1), padding)).ravel())
    is_large = any(spec.is_large for spec in layer.operands.values())
    weight_dtype = "float64" if cs.DTYPES[layer.dtype].compute_type in ("double", "long") else "float32"
    buffers = {
        "offsets": cs.Buffer.from_array(np.concatenate(offsets).astype(np.int64 if is_large else np.int32)),
        "weights": cs.Buffer.from_array(np.concatenate(weights).astype(weight_dtype)),
    }
    return buffers, tap_counts, {"TABLE_STARTS": tuple(starts.values()), "TABLE_PITCHES": tuple(pitches.values())}
