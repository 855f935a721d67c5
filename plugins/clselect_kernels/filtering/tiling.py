"""The block, chunk and patch sizes of direct.cl."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import clselect as cs

from .problem import Problem

_CPU_PATCH_BYTES = 96 << 10  # A part of the L2 cache.
_CPU_PARTIAL_SUM_BYTES = 96 << 10  # They are on the stack.
_CPU_BLOCK_COLUMNS = 1024  # Long rows suit the hardware prefetcher.
_CPU_FOLDED_BLOCK_COLUMNS = 8192
_CPU_BLOCK_ROWS_PER_WINDOW_ROW = 4  # Limits the share of the patch that the next block copies again.
_CPU_BLOCK_ROW_RANGE = (16, 32)
_CPU_MAX_BLOCK_CHANNELS = 8
_CPU_BLOCKS_PER_CORE = 8
_GPU_LOCAL_BYTES = 48 << 10
_GPU_GROUP_WIDTH = 32
_GPU_GROUP_SIZE = 256
_GPU_MIN_GROUP_HEIGHT = 2
_GPU_BLOCKS_PER_COMPUTE_UNIT = 2
_MIN_FOLDED_TILES_PER_ROW = 4


class TileConfig(NamedTuple):
    """The accumulators of a work-item: `rows` x `vectors`."""

    rows: int
    vectors: int


@dataclass(frozen=True)
class Tiling:
    """The constants of direct.cl, which documents them."""

    problem: Problem
    tile: TileConfig
    lanes: int
    is_folded: bool
    chunk_h: int
    chunk_w: int
    group_w: int = 1
    group_h: int = 1
    tiles_w: int = 1
    tiles_h: int = 1
    block_channels: int = 1

    @property
    def tile_width(self) -> int:
        """The columns that one tile row of `group_w` work-items covers."""
        return self.tile.vectors * self.group_w * self.lanes

    @property
    def block_shape(self) -> tuple[int, int]:
        """The rows and columns of a block."""
        tile_row_count = self.tiles_h * self.group_h * self.tile.rows
        if self.is_folded:
            return 1, tile_row_count * self.tile_width
        return tile_row_count, self.tiles_w * self.tile_width

    @property
    def patch_shape(self) -> tuple[int, int]:
        """The rows and vectors of the patch. An odd vector count distributes a column over the cache sets."""
        rows, columns = self.block_shape
        vector_count = cs.ceil_div(columns + (self.chunk_w - 1) * self.problem.interleave, self.lanes)
        return rows + self.chunk_h - 1, vector_count | 1

    @property
    def block_count(self) -> int:
        """The number of work-groups."""
        problem, (rows, columns) = self.problem, self.block_shape
        depth, height, _ = problem.spatial_axes
        plane_count = problem.batch_size * problem.channel_axis.out_size // self.block_channels * depth.out_size
        return plane_count * cs.ceil_div(height.out_size, rows) * cs.ceil_div(problem.row_length, columns)

    @property
    def utilization(self) -> float:
        """The fraction of the computed tiles' elements that are results."""
        count_h, count_w = _count_tiles(self)
        row_count = 1 if self.is_folded else self.problem.spatial_axes[1].out_size
        return row_count * self.problem.row_length / (count_h * self.tile.rows * count_w * self.tile_width)

    @property
    def local_bytes(self) -> int:
        """The size of the patch and the weights."""
        rows, vector_count = self.patch_shape
        weight_count = cs.round_up(self.block_channels * self.chunk_h * self.chunk_w, self.lanes)
        return (rows * vector_count * self.lanes + weight_count) * cs.DTYPES[self.problem.compute_dtype].itemsize

    @property
    def partial_sum_bytes(self) -> int:
        """The size of a block's sums between passes, or 0 if there is one pass."""
        if self.chunk_h * self.chunk_w == self.problem.layer.reduction_length:
            return 0
        rows, columns = self.block_shape
        return self.block_channels * rows * columns * cs.DTYPES[self.problem.compute_dtype].itemsize

    def make_defines(self) -> cs.Defines:
        """Return the constants of direct.cl and problem.h."""
        patch_rows, patch_vectors = self.patch_shape
        return self.problem.make_defines(self.lanes) | {
            "TILE_ROWS": self.tile.rows,
            "TILE_VECTORS": self.tile.vectors,
            "GROUP_W": self.group_w,
            "GROUP_H": self.group_h,
            "GROUP_SIZE": self.group_w * self.group_h,
            "TILES_W": self.tiles_w,
            "TILES_H": self.tiles_h,
            "BLOCK_CHANNELS": self.block_channels,
            "CHUNK_H": self.chunk_h,
            "CHUNK_W": self.chunk_w,
            "IS_FOLDED": self.is_folded,
            "PATCH_ROWS": patch_rows,
            "PATCH_VECTORS": patch_vectors,
        }


def list_tile_configs(problem: Problem, device: cs.DeviceInfo) -> list[TileConfig]:
    """Return the tiles that fit the device's registers, the default first."""
    if device.is_cpu:
        # 4 x 3 accumulators, 3 inputs and a weight fill the 16 registers of AVX2.
        configs = [TileConfig(4, 3), TileConfig(6, 2)]
        is_narrow = problem.row_length <= 2 * problem.get_lanes(device)
    else:
        configs = [TileConfig(8, 4), TileConfig(8, 2), TileConfig(8, 1)]
        if problem.spatial_axes[1].window == 1 or problem.row_length <= _GPU_GROUP_WIDTH:
            return configs[::-1]  # A narrow tile also folds a shorter window into several rows.
        # float64, and the partial sums of several passes, each double the registers of a tile.
        needs_more_registers = problem.compute_dtype == "float64" or problem.inputs_per_group > 1
        is_narrow = needs_more_registers or problem.row_length <= 2 * _GPU_GROUP_WIDTH
    return [configs[1], configs[0], *configs[2:]] if is_narrow else configs


def select_tiling(problem: Problem, device: cs.DeviceInfo, tile: TileConfig) -> Tiling:
    """Return the largest blocks and chunks that fit the device's memory and keep its compute units occupied."""
    _, height, width = problem.spatial_axes
    group_w = 1 if device.is_cpu else min(_GPU_GROUP_WIDTH, device.work_group_limit)
    tiling = Tiling(problem, tile, problem.get_lanes(device), False, height.window, width.window, group_w)
    if _should_fold(tiling):
        tiling = replace(tiling, is_folded=True, chunk_h=1)
    if device.is_cpu:
        tiling = _balance_cpu_blocks(_select_cpu_blocks(tiling, device))
    else:
        tiling = _select_gpu_blocks(tiling, device)
    max_bytes = min(device.local_memory, _CPU_PATCH_BYTES if device.is_cpu else _GPU_LOCAL_BYTES)
    while tiling.local_bytes > max_bytes or tiling.partial_sum_bytes > _CPU_PARTIAL_SUM_BYTES:
        smaller = next(_generate_smaller_tilings(tiling, max_bytes), None)
        if smaller is None:
            break  # The selector rejects a launch that exceeds the device's local memory.
        tiling = smaller
    return _balance_cpu_blocks(tiling) if device.is_cpu else tiling


def _should_fold(tiling: Tiling) -> bool:
    problem = tiling.problem
    _, height, width = problem.spatial_axes
    if height.out_size < tiling.tile.rows:
        return problem.row_length > tiling.tile_width
    has_long_rows = problem.row_length >= _MIN_FOLDED_TILES_PER_ROW * tiling.tile.rows * tiling.tile_width
    return height.window == 1 and width.window * problem.interleave > tiling.tile_width and has_long_rows


def _count_tiles(tiling: Tiling) -> tuple[int, int]:
    """Return the number of tiles across and along the rows of a plane. Those of a folded row count as across."""
    problem, rows = tiling.problem, tiling.tile.rows
    if tiling.is_folded:
        return cs.ceil_div(problem.row_length, rows * tiling.tile_width), 1
    return cs.ceil_div(problem.spatial_axes[1].out_size, rows), cs.ceil_div(problem.row_length, tiling.tile_width)


def _balance_size(total: int, max_size: int) -> int:
    """Return the smallest size that divides `total` into as few parts as `max_size` does."""
    return cs.ceil_div(total, cs.ceil_div(total, max_size))


def _select_cpu_blocks(tiling: Tiling, device: cs.DeviceInfo) -> Tiling:
    output_count = tiling.problem.outputs_per_group
    block_channels = max(count for count in range(1, _CPU_MAX_BLOCK_CHANNELS + 1) if output_count % count == 0)
    if tiling.is_folded:
        tiles_h, tiles_w = cs.ceil_div(_CPU_FOLDED_BLOCK_COLUMNS, tiling.tile.rows * tiling.tile_width), 1
    else:
        min_rows, max_rows = _CPU_BLOCK_ROW_RANGE
        rows = min(max(_CPU_BLOCK_ROWS_PER_WINDOW_ROW * tiling.chunk_h, min_rows), max_rows)
        tiles_h, tiles_w = cs.ceil_div(rows, tiling.tile.rows), cs.ceil_div(_CPU_BLOCK_COLUMNS, tiling.tile_width)
    tiling = _balance_cpu_blocks(replace(tiling, tiles_h=tiles_h, tiles_w=tiles_w, block_channels=block_channels))
    while tiling.block_count < _CPU_BLOCKS_PER_CORE * device.compute_units and tiling.tiles_h > 1:
        tiling = replace(tiling, tiles_h=tiling.tiles_h // 2)
    return tiling


def _balance_cpu_blocks(tiling: Tiling) -> Tiling:
    count_h, count_w = _count_tiles(tiling)
    return replace(
        tiling, tiles_h=_balance_size(count_h, tiling.tiles_h), tiles_w=_balance_size(count_w, tiling.tiles_w)
    )


def _select_gpu_blocks(tiling: Tiling, device: cs.DeviceInfo) -> Tiling:
    max_group_h = min(_GPU_GROUP_SIZE, device.work_group_limit) // tiling.group_w
    tiling = replace(tiling, group_h=min(max_group_h, cs.round_up_to_power_of_two(_count_tiles(tiling)[0])))
    min_block_count = _GPU_BLOCKS_PER_COMPUTE_UNIT * device.compute_units
    while tiling.block_count < min_block_count and tiling.group_h > _GPU_MIN_GROUP_HEIGHT:
        tiling = replace(tiling, group_h=tiling.group_h // 2)
    return tiling


def _generate_smaller_tilings(tiling: Tiling, max_bytes: int) -> Iterator[Tiling]:
    """Yield tilings that need less memory, the best first. Each halves the block or the chunk along one axis."""
    _, height, width = tiling.problem.spatial_axes
    block_rows, block_columns = tiling.block_shape
    halo_columns = (tiling.chunk_w - 1) * tiling.problem.interleave
    narrower_chunk = replace(tiling, chunk_w=_balance_size(width.window, cs.ceil_div(tiling.chunk_w, 2)))
    lower_chunk = replace(tiling, chunk_h=_balance_size(height.window, cs.ceil_div(tiling.chunk_h, 2)))
    if tiling.local_bytes > max_bytes:
        if halo_columns > block_columns:
            yield narrower_chunk
        if tiling.chunk_h > 2 * block_rows:
            yield lower_chunk
    if tiling.tiles_w > 1:
        yield replace(tiling, tiles_w=cs.ceil_div(tiling.tiles_w, 2))
    if tiling.tiles_h > 1:
        yield replace(tiling, tiles_h=cs.ceil_div(tiling.tiles_h, 2))
    if tiling.group_h > 1:
        yield replace(tiling, group_h=tiling.group_h // 2)
    if tiling.chunk_h > 1:
        yield lower_chunk
    if tiling.chunk_w > 1:
        yield narrower_chunk
