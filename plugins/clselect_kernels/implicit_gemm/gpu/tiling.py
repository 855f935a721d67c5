"""The tile shapes of the portable GPU core."""

from typing import NamedTuple

import clselect as cs

from ...common.vectors import get_accumulator_dtype
from ..problem import Problem

LOCAL_PADDING = 4
"""Elements appended to each line of a local tile, so that a transposing store has no bank conflicts."""
VECTOR_LANES = 4
_STAGE_COUNT = 2


class GpuConfig(NamedTuple):
    """A tiling of kernel.cl.

    Attributes:
        tile_rows: The output rows per work-group.
        tile_columns: The output columns per work-group.
        item_rows: The output rows per work-item.
        item_columns: The output columns per work-item.
        tile_k: The channels per K tile, which is one iteration of the main loop.
        split_count: The split-K factor.
    """

    tile_rows: int
    tile_columns: int
    item_rows: int
    item_columns: int
    tile_k: int
    split_count: int = 1

    @property
    def work_group_size(self) -> int:
        return (self.tile_rows // self.item_rows) * (self.tile_columns // self.item_columns)


_TILE_SHAPES = (
    GpuConfig(128, 128, 8, 8, 8),
    GpuConfig(128, 128, 8, 8, 16),
    GpuConfig(128, 64, 8, 8, 8),
    GpuConfig(128, 64, 8, 8, 16),
    GpuConfig(64, 128, 8, 8, 16),
    GpuConfig(128, 32, 8, 4, 16),
    GpuConfig(64, 64, 8, 4, 16),
    GpuConfig(64, 64, 8, 8, 8),
    GpuConfig(32, 128, 4, 8, 16),
    GpuConfig(64, 32, 4, 4, 16),
    GpuConfig(32, 64, 4, 4, 16),
    GpuConfig(32, 32, 4, 4, 16),
    GpuConfig(128, 16, 4, 4, 16),
    GpuConfig(128, 8, 4, 4, 8),
    GpuConfig(16, 16, 4, 4, 8),
)


def get_local_bytes(problem: Problem, config: GpuConfig) -> int:
    """Return the size of the stages in local memory."""
    line_elements = config.tile_rows + config.tile_columns + 2 * LOCAL_PADDING
    return _STAGE_COUNT * config.tile_k * line_elements * get_accumulator_dtype(problem.layer).itemsize


def get_supported_tile_shapes(problem: Problem, device: cs.DeviceInfo) -> list[GpuConfig]:
    """Return the configs without split-K that are within the work-group and local memory limits of `device`."""
    return [
        config
        for config in _TILE_SHAPES
        if config.work_group_size <= device.work_group_limit and get_local_bytes(problem, config) <= device.local_memory
    ]


def count_output_tiles(problem: Problem, config: GpuConfig) -> int:
    """Return the number of output tiles over all groups."""
    row_tiles = cs.ceil_div(problem.row_count, config.tile_rows)
    column_tiles = cs.ceil_div(problem.column_count, config.tile_columns)
    return problem.group_count * row_tiles * column_tiles


def count_k_tiles(problem: Problem, config: GpuConfig) -> int:
    """Return the number of K tiles in the reduction. Each tap's channels are padded to full vectors."""
    return cs.ceil_div(problem.tap_count * cs.round_up(problem.channel_count, VECTOR_LANES), config.tile_k)
