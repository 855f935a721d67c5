"""Divides an Elementwise layer's result into the tiles of vectors.cl."""

from dataclasses import dataclass, replace
from math import gcd, prod
from typing import NamedTuple

import clselect as cs

from ..common.vectors import GPU_LOAD_BYTES, MAX_LANES

TABLE = "table"
"""The name under which the per-channel rows of the epilogue table are indexed like an operand."""

_MIN_TRANSPOSE_LANES = 4
_MAX_TRANSPOSE_LANES = 8  # A larger tile does not fit the registers.
_CPU_BLOCK = (4, 4)  # Tiles along the columns and the rows: whole cache lines of both the result and the input.
_CPU_ITEM_TILES = 64  # Enough to amortize the index maps.
_GPU_BLOCK = (8, 8)  # A warp of 8 by 4 tiles accesses at least two whole sectors in each direction.


class Axis(NamedTuple):
    """An axis of the result: its size, and the pitch of each operand and of TABLE."""

    size: int
    pitches: dict[str, int]


@dataclass(frozen=True)
class Tiling:
    """The iteration space of vectors.cl.

    Attributes:
        axes: The merged axes, outermost first.
        lanes: The lane count of a vector.
        column_axis_count: The number of innermost axes that form the columns.
        row_axis: The index of the axis along which inputs are transposed, or None.
        block: The number of items in a block, along the columns and the rows.
        item_tiles: The number of adjacent tiles in an item.
        overlaps_last_tiles: Whether a partial tile moves back to become whole, which leaves it unaligned.
    """

    axes: list[Axis]
    lanes: int
    column_axis_count: int = 1
    row_axis: int | None = None
    block: tuple[int, int] = (1, 1)
    item_tiles: int = 1
    overlaps_last_tiles: bool = False

    @property
    def rows(self) -> int:
        """The number of vectors in a tile."""
        return 1 if self.row_axis is None else self.lanes

    @property
    def item_columns(self) -> int:
        """The number of columns in an item."""
        return self.item_tiles * self.lanes

    @property
    def counts(self) -> tuple[int, int, int, int]:
        """The sizes of the outer axis, the rows, the middle axis and the columns."""
        sizes = [axis.size for axis in self.axes]
        leading, column_count = sizes[: -self.column_axis_count], prod(sizes[-self.column_axis_count :])
        if self.row_axis is None:
            return prod(leading), 1, 1, column_count
        return prod(leading[: self.row_axis]), leading[self.row_axis], prod(leading[self.row_axis + 1 :]), column_count

    @property
    def item_count(self) -> int:
        """The number of items, including those that pad the last blocks."""
        outer_count, row_count, middle_count, column_count = self.counts
        column_items = cs.round_up(cs.ceil_div(column_count, self.item_columns), self.block[0])
        row_tiles = cs.round_up(cs.ceil_div(row_count, self.rows), self.block[1])
        return outer_count * row_tiles * middle_count * column_items

    def get_access(self, name: str) -> str:
        """Return how vectors.cl accesses the operand `name`: "STRIDED", "GATHERED" or "TRANSPOSED"."""
        if self.row_axis is not None and _is_transposed(self.axes, self.row_axis, name):
            return "TRANSPOSED"
        return "STRIDED" if _count_strided_axes(self.axes, name) >= self.column_axis_count else "GATHERED"

    def get_aligned_lanes(self, name: str, base_lanes: int) -> int:
        """Return the widest aligned vector of the operand `name`, whose first element is aligned to `base_lanes`."""
        if self.row_axis is not None and self.get_access(name) == "TRANSPOSED":
            other_axes = self.axes[: self.row_axis] + self.axes[self.row_axis + 1 :]
            length = self.axes[self.row_axis].size
        else:
            other_axes = self.axes[: -self.column_axis_count]
            length = self.counts[-1]
        if self.overlaps_last_tiles:
            base_lanes = gcd(base_lanes, length)
        return gcd(base_lanes, *(axis.pitches[name] for axis in other_axes))


def merge_axes(layer: cs.Elementwise) -> list[Axis]:
    """Return the result's axes, merged wherever every operand is contiguous across two of them.

    The axes are in the result's memory order, unless the kernel's index maps are too short for that order.
    """
    pitches = {name: layer.get_pitches(name) for name in layer.operands} | {TABLE: layer.get_channel_pitches()}
    axes = [
        Axis(size, {name: values[index] for name, values in pitches.items()})
        for index, size in enumerate(layer.output)
        if size > 1
    ]
    in_memory_order = _merge_adjacent_axes(sorted(axes, key=lambda axis: -abs(axis.pitches["y"])))
    merged = in_memory_order if len(in_memory_order) <= cs.Elementwise.max_merged_rank else _merge_adjacent_axes(axes)
    return merged or [Axis(1, dict.fromkeys(pitches, 1))]


def select_tiling(layer: cs.Elementwise, device: cs.DeviceInfo) -> Tiling:
    """Return the tiling with the widest accesses on `device`."""
    tiling = _select_tile_shape(layer, device)
    if not device.is_cpu:
        return tiling
    # On a CPU, unaligned vectors cost little, and partial ones much.
    return replace(tiling, item_tiles=_CPU_ITEM_TILES if tiling.row_axis is None else 1, overlaps_last_tiles=True)


def _select_tile_shape(layer: cs.Elementwise, device: cs.DeviceInfo) -> Tiling:
    axes = merge_axes(layer)
    widest_element = max(spec.itemsize for spec in layer.operands.values())
    max_lanes = MAX_LANES if device.is_cpu else GPU_LOAD_BYTES // widest_element
    if tiling := _select_transposing_tiling(axes, max_lanes, device):
        return tiling

    # Partial vectors are slow, and on a GPU so are the unaligned ones that follow them. Gathering the operands that
    # interrupt a short axis lets the vectors of the others continue across it.
    inner_size, axis_count = axes[-1].size, 1
    if inner_size % max_lanes and (inner_size < max_lanes or not device.is_cpu):
        if gcd(inner_size, max_lanes) * 2 == max_lanes and device.is_cpu:
            return Tiling(axes, max_lanes // 2)
        axis_count = _count_strided_axes(axes, "y")
    column_count = prod(axis.size for axis in axes[-axis_count:])
    return Tiling(axes, min(max_lanes, cs.round_down_to_power_of_two(column_count)), axis_count)


def _select_transposing_tiling(axes: list[Axis], max_lanes: int, device: cs.DeviceInfo) -> Tiling | None:
    """Return a tiling that transposes inputs in registers, or None if no input is contiguous along another axis."""
    for row_axis, axis in enumerate(axes[:-1]):
        if not any(_is_transposed(axes, row_axis, name) for name in axis.pitches):
            continue
        lanes = min(max_lanes, _MAX_TRANSPOSE_LANES, cs.round_down_to_power_of_two(min(axis.size, axes[-1].size)))
        if lanes >= _MIN_TRANSPOSE_LANES:
            block_columns, block_rows = _CPU_BLOCK if device.is_cpu else _GPU_BLOCK
            column_tiles, row_tiles = cs.ceil_div(axes[-1].size, lanes), cs.ceil_div(axis.size, lanes)
            block = min(block_columns, column_tiles), min(block_rows, row_tiles)
            return Tiling(axes, lanes, row_axis=row_axis, block=block)
    return None


def _is_transposed(axes: list[Axis], row_axis: int, name: str) -> bool:
    return name != "y" and axes[row_axis].pitches[name] == 1 and abs(axes[-1].pitches[name]) > 1


def _count_strided_axes(axes: list[Axis], name: str) -> int:
    """Return the number of innermost axes across which the operand `name` has one constant stride."""
    count = 1
    while count < len(axes) and _is_contiguous(axes[-count - 1], axes[-count], name):
        count += 1
    return count


def _is_contiguous(outer: Axis, inner: Axis, name: str) -> bool:
    return outer.pitches[name] == inner.size * inner.pitches[name]


def _merge_adjacent_axes(axes: list[Axis]) -> list[Axis]:
    merged: list[Axis] = []
    for axis in axes:
        if merged and all(_is_contiguous(merged[-1], axis, name) for name in axis.pitches):
            axis = Axis(merged.pop().size * axis.size, axis.pitches)
        merged.append(axis)
    return merged
