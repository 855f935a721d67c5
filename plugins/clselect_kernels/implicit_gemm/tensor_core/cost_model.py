"""The cost model that ranks tensor-core tilings. benchmarks/fit_cost_model.py fits its constants."""

from dataclasses import dataclass

import clselect as cs

from .layout import K_BLOCK_BYTES
from .tiling import Tiling


@dataclass(frozen=True)
class TensorCoreCostModel:
    """The constants of `estimate_cycles`, in multiprocessor cycles unless the name gives another unit.

    They are a least-squares fit to timings of `wgmma` on random layers on an H200. The `mma_sync_` constants are
    derived from the peak rate of `mma.sync`. Issuing the copy of one gathered row is defined to take one cycle.
    """

    # One MMA tile times one K block, with A in local memory, with A in registers, and with mma.sync.
    wgmma_local_cycles: float = 4
    wgmma_local_cycles_per_column: float = 0.404
    wgmma_register_cycles: float = 16
    wgmma_register_cycles_per_column: float = 0.368
    mma_sync_cycles: float = 8
    mma_sync_cycles_per_column: float = 0.7
    mma_sync_b_load_cycles_per_column: float = 0.4

    # The consumers, per K tile. A single consumer leaves the tensor cores idle while it loads A fragments.
    single_consumer_idle_cycles: float = 44
    single_consumer_idle_cycles_per_mma: float = 14.6
    min_consumer_cycles: float = 240
    narrow_halo_cycles: float = 72

    # The producer, per K tile. The shared bandwidth is each multiprocessor's share when all of them load.
    peak_bytes_per_cycle: float = 134
    shared_bytes_per_cycle: float = 103
    halo_cycles_per_row: float = 2.9
    gather_cycles_per_row_register: float = 0.52
    zero_point_padding_cycles: float = 26
    zero_point_padding_cycles_per_row: float = 0.5
    gather_spill_factor: float = 1.43

    # The pipeline. Stalls lengthen a K tile by the fraction `stall_fraction / stage_count ** 2`.
    stall_fraction: float = 0.17
    prologue_cycles_per_byte: float = 0.011

    # The epilogue, per output tile.
    store_cycles_per_byte: float = 0.051
    requantize_cycles_per_column: float = 5
    requantize_cycles_per_mma_tile_column: float = 2
    requantize_cycles_per_element: float = 0.057
    split_k_cycles: float = 2870
    split_k_cycles_per_partial_sum: float = 0.063


def estimate_cycles(tiling: Tiling, device: cs.DeviceInfo, model: TensorCoreCostModel) -> float:
    """Return the estimated run time of the busiest multiprocessor, in cycles."""
    main_loop = tiling.main_loop
    consumer_cycles = _estimate_consumer_cycles(tiling, model)
    producer_cycles = _estimate_producer_cycles(tiling, device, model)
    # The two overlap imperfectly, so a K tile takes a smooth maximum of them: their 3-norm.
    k_tile_cycles: float = (consumer_cycles**3 + producer_cycles**3) ** (1 / 3)
    k_tile_cycles *= 1 + model.stall_fraction / tiling.pipeline.stage_count**2
    tile_cycles = main_loop.k_tiles_per_split * k_tile_cycles + _estimate_epilogue_cycles(tiling, model)
    prologue_cycles = model.prologue_cycles_per_byte * (main_loop.a_tile_bytes + main_loop.b_tile_bytes)
    return tiling.schedule.wave_count * tile_cycles + prologue_cycles


def _estimate_consumer_cycles(tiling: Tiling, model: TensorCoreCostModel) -> float:
    """Return the time to multiply one K tile."""
    config = tiling.config
    main_loop = tiling.main_loop
    columns = main_loop.block_columns
    if not tiling.use_wgmma:
        b_load_cycles = model.mma_sync_b_load_cycles_per_column / config.mma_tiles_per_warp
        mma_cycles = model.mma_sync_cycles + columns * (model.mma_sync_cycles_per_column + b_load_cycles)
    elif main_loop.a_from_local:
        mma_cycles = model.wgmma_local_cycles + model.wgmma_local_cycles_per_column * columns
    else:
        mma_cycles = model.wgmma_register_cycles + model.wgmma_register_cycles_per_column * columns

    mma_count = config.mma_tiles_per_warp * main_loop.k_blocks_per_tile * tiling.layout.mma_passes
    cycles = config.consumer_warpgroups * mma_count * mma_cycles
    if config.consumer_warpgroups == 1 and not main_loop.a_from_local:
        cycles += model.single_consumer_idle_cycles_per_mma * mma_count + model.single_consumer_idle_cycles
    cycles = max(cycles, model.min_consumer_cycles)
    if config.halo and columns < 96:
        cycles += model.narrow_halo_cycles
    return cycles


def _estimate_producer_cycles(tiling: Tiling, device: cs.DeviceInfo, model: TensorCoreCostModel) -> float:
    """Return the time to load one K tile."""
    config = tiling.config
    main_loop = tiling.main_loop
    problem = tiling.layout.problem
    loaded_rows = min(main_loop.a_tile_rows, 2 * problem.row_count if config.halo else problem.row_count)
    loaded_bytes = loaded_rows * main_loop.k_blocks_per_tile * K_BLOCK_BYTES / main_loop.k_tiles_per_a_tile
    if not tiling.pipeline.has_resident_b:
        loaded_bytes += main_loop.b_tile_bytes
    shared_bandwidth = model.shared_bytes_per_cycle * device.compute_units / tiling.schedule.work_group_count
    transfer_cycles = loaded_bytes / min(model.peak_bytes_per_cycle, shared_bandwidth)
    if config.halo:
        return transfer_cycles + model.halo_cycles_per_row * main_loop.a_tile_rows / main_loop.k_tiles_per_a_tile

    registers_per_row = tiling.layout.gather_registers_per_row
    gather_cycles = config.tile_rows * (1 + model.gather_cycles_per_row_register * registers_per_row)
    if problem.is_padded and not problem.layer.is_float:  # cp.async fills zeros, but a zero point must be copied.
        gather_cycles += model.zero_point_padding_cycles_per_row * config.tile_rows + model.zero_point_padding_cycles
    if config.mma_tiles_per_warp * registers_per_row >= 4 and tiling.reallocates_registers:
        gather_cycles *= model.gather_spill_factor
    return transfer_cycles + gather_cycles


def _estimate_epilogue_cycles(tiling: Tiling, model: TensorCoreCostModel) -> float:
    """Return the time to reduce, convert and store one output tile."""
    config = tiling.config
    problem = tiling.layout.problem
    element_count = min(config.tile_rows, problem.row_count) * config.tile_columns
    cycles = model.store_cycles_per_byte * element_count * max(problem.results["y"].itemsize, 2)
    if not problem.layer.is_float:
        mma_tile_cycles = model.requantize_cycles_per_mma_tile_column * config.mma_tiles_per_warp
        column_cycles = config.tile_columns * (model.requantize_cycles_per_column + mma_tile_cycles)
        cycles += column_cycles + model.requantize_cycles_per_element * element_count
    split_count = tiling.main_loop.split_count
    if split_count > 1:
        cycles += model.split_k_cycles + model.split_k_cycles_per_partial_sum * element_count * (split_count + 1)
    return cycles
