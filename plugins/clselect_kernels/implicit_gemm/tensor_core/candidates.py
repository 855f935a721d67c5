"""Enumerates the tilings that the cost model ranks."""

from collections.abc import Iterator

import clselect as cs

from ..split_k import get_max_split_count
from .layout import ProblemLayout
from .tiling import (
    MAX_REGISTERS_WITHOUT_REALLOCATION,
    TensorCoreConfig,
    Tiling,
    create_tiling,
    estimate_consumer_registers,
)

_TILE_COLUMNS = (8, 16, 32, 48, 64, 96, 128, 192, 256)
_ROW_SHAPES = ((1, 1), (2, 1), (2, 2), (2, 4))
"""Pairs of (consumer_warpgroups, mma_tiles_per_warp), by increasing row count."""
_MIN_K_TILES_PER_SPLIT = 3
_MAX_GATHER_REGISTERS_AFTER_REALLOCATION = 32


def generate_tilings(layout: ProblemLayout, device: cs.DeviceInfo, use_wgmma: bool) -> Iterator[Tiling]:
    """Yield the candidate tilings that fit in the registers and the local memory of `device`."""
    scratch_split_limit = get_max_split_count(layout.problem)
    for config in _generate_unsplit_configs(layout, use_wgmma):
        tiling = create_tiling(layout, device, config, use_wgmma)
        if not tiling.pipeline.fits_local_memory:
            continue
        yield tiling
        main_loop = tiling.main_loop
        max_split_count = min(
            device.compute_units // tiling.schedule.tile_count,
            main_loop.k_tile_count // max(main_loop.k_tiles_per_a_tile, _MIN_K_TILES_PER_SPLIT),
            scratch_split_limit,
        )
        for split_count in {max_split_count, max_split_count // 2} - {0, 1}:
            yield create_tiling(layout, device, config._replace(split_count=split_count), use_wgmma)


def _generate_unsplit_configs(layout: ProblemLayout, use_wgmma: bool) -> Iterator[TensorCoreConfig]:
    """Yield the configs without split-K that fit in the registers."""
    problem = layout.problem
    tile_widths = _get_tile_widths(layout)
    supports_halo = _supports_halo(layout)
    for warpgroups, mma_tiles in _ROW_SHAPES:
        max_registers = 224 if use_wgmma or warpgroups == 1 else 160
        for tile_columns in tile_widths:
            config = TensorCoreConfig(warpgroups, mma_tiles, tile_columns, transposed=problem.is_transposed)
            if warpgroups > 1 and config.tile_rows >= 2 * problem.row_count:
                return
            registers = estimate_consumer_registers(layout, mma_tiles, tile_columns, use_wgmma)
            if registers > max_registers:
                continue
            # A producer work-item gathers every 16th row, and has few registers left after a reallocation.
            gather_registers = config.tile_rows // 16 * layout.gather_registers_per_row
            needs_reallocation = registers > MAX_REGISTERS_WITHOUT_REALLOCATION
            if not needs_reallocation or gather_registers <= _MAX_GATHER_REGISTERS_AFTER_REALLOCATION:
                yield config
            if supports_halo:
                yield config._replace(halo=True)


def _get_tile_widths(layout: ProblemLayout) -> list[int]:
    """Return the values of `tile_columns` to try: 32, 64, the widest useful one, and others with a short tail."""
    column_count = layout.problem.column_count
    if layout.is_block_diagonal:
        return [column_count]
    max_width = next((width for width in _TILE_COLUMNS if width >= column_count), _TILE_COLUMNS[-1])
    widths = {min(32, max_width), min(64, max_width), max_width}
    for width in _TILE_COLUMNS:
        unused_columns = -column_count % width
        if 64 < width < max_width and unused_columns <= column_count / 8:
            widths.add(width)
    return sorted(widths)


def _supports_halo(layout: ProblemLayout) -> bool:
    """Return whether the windows overlap within a plane, and their origins increase with the row."""
    if layout.problem.has_variable_tap_count:
        return False
    axes = layout.problem.axes
    _, height, width = axes
    windows_overlap = height.window_size * width.window_size > height.stride * width.stride
    origins_increase = all((axis.output_size - 1) * axis.stride < axis.input_size for axis in axes)
    return windows_overlap and origins_increase and layout.chunks_per_tap > 1
