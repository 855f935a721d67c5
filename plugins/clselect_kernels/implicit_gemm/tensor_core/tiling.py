"""Derives the main loop, the tile schedule and the pipeline of a config, for one problem on one device."""

from typing import NamedTuple

import clselect as cs

from ..problem import WindowAxis
from .layout import CHUNK_BYTES, MAX_K_TILE_BYTES, ProblemLayout

WARPGROUP_SIZE = 128
WARPS_PER_WARPGROUP = 4
MMA_ROWS = 16
MAX_REGISTERS_WITHOUT_REALLOCATION = 144
"""Above this `estimate_consumer_registers`, a consumer exceeds 168 registers: a third of 64K per warpgroup."""
_MAX_STAGES = 8
_BARRIER_BYTES = 16 * _MAX_STAGES + 16
_MAX_LOCAL_BYTES_WITH_L1 = 195 << 10
"""Local memory and the L1 cache share 256 KB."""
_PLANAR_PADDING_ROWS = 8


class TensorCoreConfig(NamedTuple):
    """A tiling of kernel.cl.

    Attributes:
        consumer_warpgroups: The warpgroups that run the main loop. One more is the producer.
        mma_tiles_per_warp: The tiles of 16 output rows per consumer warp.
        tile_columns: The output columns per work-group.
        halo: Whether the A tile is loaded once, with its halo, for all taps of a plane. Otherwise it is gathered for
            each tap.
        split_count: The split-K factor.
        transposed: Whether the operands are swapped, so that a GEMM packs `a` and reads `b` in place.
    """

    consumer_warpgroups: int
    mma_tiles_per_warp: int
    tile_columns: int
    halo: bool = False
    split_count: int = 1
    transposed: bool = False

    @property
    def tile_rows(self) -> int:
        return self.consumer_warpgroups * WARPS_PER_WARPGROUP * self.mma_tiles_per_warp * MMA_ROWS


class MainLoop(NamedTuple):
    """The division of the reduction into K tiles, and the operand tiles of each.

    Attributes:
        k_tile_count: The K tiles in the whole reduction.
        k_blocks_per_tile: The K blocks per K tile.
        k_tiles_per_a_tile: The consecutive K tiles that read one A tile: more than 1 only with a halo.
        k_tiles_per_split: The K tiles per split.
        split_count: The splits that are not empty.
        a_tile_rows: The 128-byte rows of an A tile in local memory.
        block_columns: The columns per diagonal block, which are the N extent of a `wgmma`.
        b_tile_bytes: The size of the packed B tile of one K tile.
        a_from_local: Whether `wgmma` reads A from local memory, not from registers.
    """

    k_tile_count: int
    k_blocks_per_tile: int
    k_tiles_per_a_tile: int
    k_tiles_per_split: int
    split_count: int
    a_tile_rows: int
    block_columns: int
    b_tile_bytes: int
    a_from_local: bool

    @property
    def a_tile_bytes(self) -> int:
        return self.a_tile_rows * MAX_K_TILE_BYTES


class TileSchedule(NamedTuple):
    """The distribution of output tiles over persistent work-groups, at most one per multiprocessor."""

    column_tile_count: int
    tile_count: int
    wave_count: int
    work_group_count: int


class Pipeline(NamedTuple):
    """The buffers between the producer and the consumers.

    Attributes:
        stage_count: The B tiles, each with its two barriers.
        a_stage_count: The A tiles.
        alignment: The alignment of the allocation, in bytes.
        fits_local_memory: Whether local memory has room for double buffering, or for the only K tile.
        has_resident_b: Whether each stage always receives the same B tile, which is then loaded only once.
    """

    stage_count: int
    a_stage_count: int
    alignment: int
    fits_local_memory: bool
    has_resident_b: bool = False


class Tiling(NamedTuple):
    """A config and everything that `create_tiling` derives from it."""

    layout: ProblemLayout
    config: TensorCoreConfig
    use_wgmma: bool
    main_loop: MainLoop
    schedule: TileSchedule
    pipeline: Pipeline

    @property
    def reallocates_registers(self) -> bool:
        """Whether the producer transfers registers to the consumers with `setmaxnreg`."""
        config = self.config
        if not self.use_wgmma or config.consumer_warpgroups != 2:
            return False
        registers = estimate_consumer_registers(self.layout, config.mma_tiles_per_warp, config.tile_columns, True)
        return registers > MAX_REGISTERS_WITHOUT_REALLOCATION

    @property
    def local_bytes(self) -> int:
        a_bytes = self.pipeline.a_stage_count * self.main_loop.a_tile_bytes
        b_bytes = self.pipeline.stage_count * self.main_loop.b_tile_bytes
        return _get_reserved_bytes(self.pipeline.alignment) + a_bytes + b_bytes


def create_tiling(layout: ProblemLayout, device: cs.DeviceInfo, config: TensorCoreConfig, use_wgmma: bool) -> Tiling:
    """Return the main loop, the tile schedule and the pipeline of `config`."""
    main_loop = _plan_main_loop(layout, config, use_wgmma)
    schedule = _plan_schedule(layout, device, config, main_loop.split_count)
    pipeline = _plan_pipeline(layout, device, config, main_loop, schedule.wave_count)

    # A work-group always reads the same B tiles if the work-group count is a multiple of the number of B panels.
    # Each B tile also keeps its stage if the stage count is a multiple of the K tile count.
    b_panel_count = schedule.column_tile_count * layout.problem.group_count
    work_group_count = cs.round_up(schedule.work_group_count, b_panel_count)
    b_panel_fits = main_loop.split_count == 1 and main_loop.k_tile_count <= pipeline.stage_count
    repeats_b_tiles = schedule.wave_count > 1 and not layout.problem.has_variable_tap_count
    if repeats_b_tiles and b_panel_fits and work_group_count <= device.compute_units:
        stage_count = pipeline.stage_count // main_loop.k_tile_count * main_loop.k_tile_count
        a_stage_count = pipeline.a_stage_count if config.halo else stage_count
        schedule = schedule._replace(work_group_count=work_group_count)
        pipeline = pipeline._replace(stage_count=stage_count, a_stage_count=a_stage_count, has_resident_b=True)
    return Tiling(layout, config, use_wgmma, main_loop, schedule, pipeline)


def estimate_consumer_registers(layout: ProblemLayout, mma_tiles: int, tile_columns: int, use_wgmma: bool) -> int:
    """Return the approximate registers per consumer work-item: accumulators, A fragments and a fixed overhead."""
    accumulators_per_tile = tile_columns // 2
    k_tile_fragment_registers = 16 * layout.operand_parts
    if not use_wgmma:
        return mma_tiles * (accumulators_per_tile + k_tile_fragment_registers) + 36
    if layout.uses_two_level_accumulation:  # One MMA tile at a time has fragments and inner accumulators.
        return (mma_tiles + 1) * accumulators_per_tile + k_tile_fragment_registers + 32
    in_flight_fragment_registers = 12
    return mma_tiles * (accumulators_per_tile + in_flight_fragment_registers) + 36


def _plan_main_loop(layout: ProblemLayout, config: TensorCoreConfig, use_wgmma: bool) -> MainLoop:
    problem = layout.problem
    if config.halo:  # The channels of each tap are tiled separately.
        chunk_count = layout.chunks_per_tap
        channel_tile_count = cs.ceil_div(chunk_count * CHUNK_BYTES, MAX_K_TILE_BYTES)
        k_tile_count = channel_tile_count * problem.tap_count
        k_blocks_per_tile = cs.ceil_div(chunk_count, 2 * channel_tile_count)
        k_tiles_per_a_tile = problem.axes[1].window_size * problem.axes[2].window_size
        a_tile_rows = _count_halo_pixels(layout, config.tile_rows) + 1  # The last row stores the padding value.
    else:  # A K tile may span taps, unless `b` is block-diagonal.
        chunk_count = layout.chunks_per_tap * problem.tap_count
        if layout.is_block_diagonal:
            k_tile_count = problem.tap_count
        else:
            k_tile_count = cs.ceil_div(chunk_count * CHUNK_BYTES, MAX_K_TILE_BYTES)
        k_blocks_per_tile = cs.ceil_div(chunk_count, 2 * k_tile_count)
        k_tiles_per_a_tile = 1
        a_tile_rows = config.tile_rows + (_PLANAR_PADDING_ROWS if layout.planar_copy_bytes else 0)

    k_tiles_per_split = cs.round_up(cs.ceil_div(k_tile_count, config.split_count), k_tiles_per_a_tile)
    block_columns = config.tile_columns // layout.diagonal_block_count
    # With few columns, two consumers saturate the local memory bandwidth, and are faster with A in registers.
    has_local_bandwidth = config.consumer_warpgroups == 1 or block_columns > 64
    return MainLoop(
        k_tile_count=k_tile_count,
        k_blocks_per_tile=k_blocks_per_tile,
        k_tiles_per_a_tile=k_tiles_per_a_tile,
        k_tiles_per_split=k_tiles_per_split,
        split_count=cs.ceil_div(k_tile_count, k_tiles_per_split),
        a_tile_rows=a_tile_rows,
        block_columns=block_columns,
        b_tile_bytes=2 * k_blocks_per_tile * block_columns * CHUNK_BYTES * layout.operand_parts,
        a_from_local=use_wgmma and layout.can_read_a_from_local and not config.halo and has_local_bandwidth,
    )


def _plan_schedule(
    layout: ProblemLayout, device: cs.DeviceInfo, config: TensorCoreConfig, split_count: int
) -> TileSchedule:
    problem = layout.problem
    column_tile_count = cs.ceil_div(problem.column_count, config.tile_columns)
    tile_count = problem.group_count * column_tile_count * cs.ceil_div(problem.row_count, config.tile_rows)
    wave_count = cs.ceil_div(tile_count * split_count, device.compute_units)
    work_group_count = cs.ceil_div(tile_count * split_count, wave_count)
    return TileSchedule(column_tile_count, tile_count, wave_count, work_group_count)


def _plan_pipeline(
    layout: ProblemLayout, device: cs.DeviceInfo, config: TensorCoreConfig, main_loop: MainLoop, wave_count: int
) -> Pipeline:
    alignment = 1024 if main_loop.a_from_local else 128
    local_limit = device.local_memory_limit
    if layout.gathers_through_l1 and not config.halo:
        local_limit = min(local_limit, _MAX_LOCAL_BYTES_WITH_L1)
    available_bytes = local_limit - _get_reserved_bytes(alignment)
    k_tiles_per_work_group = wave_count * main_loop.k_tiles_per_split
    max_stages = min(_MAX_STAGES, k_tiles_per_work_group)
    if config.halo:
        a_stage_count = min(2, k_tiles_per_work_group // main_loop.k_tiles_per_a_tile)
        b_bytes = available_bytes - a_stage_count * main_loop.a_tile_bytes
        stage_count = min(max_stages, b_bytes // main_loop.b_tile_bytes, main_loop.k_tiles_per_a_tile + 1)
    else:
        stage_count = min(max_stages, available_bytes // (main_loop.a_tile_bytes + main_loop.b_tile_bytes))
        a_stage_count = stage_count
    fits_local_memory = stage_count >= min(2, k_tiles_per_work_group)
    return Pipeline(stage_count, a_stage_count, alignment, fits_local_memory)


def _get_reserved_bytes(alignment: int) -> int:
    """Return the local memory that stores no operand tile. ptxas counts the alignment against the limit."""
    return _BARRIER_BYTES + alignment


def _count_halo_pixels(layout: ProblemLayout, tile_rows: int) -> int:
    """Return an upper bound on the range of input pixels that one plane of `tile_rows` consecutive windows reads."""
    depth, height, width = layout.problem.axes
    row_increments = min(tile_rows, layout.problem.row_count) - 1
    window_height_pixels = (height.window_size - 1) * height.dilation * width.input_size
    pixel_count = window_height_pixels + (width.window_size - 1) * width.dilation + 1

    rows_per_increment = 1
    pixel_pitch = 1
    inner_axes_advance = 0
    batch_axis = WindowAxis()
    for axis in (width, height, depth, batch_axis):
        # The pixels that an increment along this axis skips, beyond those that the inner axes account for.
        carry_pixels = axis.stride * pixel_pitch - inner_axes_advance
        if carry_pixels > 0:
            pixel_count += carry_pixels * cs.ceil_div(row_increments, rows_per_increment)
        else:
            pixel_count += carry_pixels * (row_increments // rows_per_increment)
        rows_per_increment *= axis.output_size
        inner_axes_advance = axis.output_size * axis.stride * pixel_pitch
        pixel_pitch *= axis.input_size
    return pixel_count
