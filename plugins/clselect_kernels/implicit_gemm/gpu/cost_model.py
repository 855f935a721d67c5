"""The cost model that ranks the configs of the portable GPU core. benchmarks/fit_cost_model.py fits its constants."""

from dataclasses import dataclass

import clselect as cs

from ..problem import Problem
from .tiling import VECTOR_LANES, GpuConfig, count_k_tiles, count_output_tiles

_WARP_SIZE = 32
_LANES_PER_CYCLE = 128
"""The issue rate of a compute unit at full occupancy."""


@dataclass(frozen=True)
class GpuCostModel:
    """The constants of `estimate_cycles`. Instructions are counted per work-item, and a multiply-add is one."""

    instructions_per_global_load: float = 10
    instructions_per_k_tile: float = 12
    instructions_per_local_element: float = 1.5
    epilogue_instructions_per_accumulator: float = 6
    setup_instructions: float = 150
    half_rate_work_items: float = 90
    """The number of resident work-items at which a compute unit reaches half its issue rate."""
    split_k_launch_cycles: float = 6000
    split_k_cycles_per_partial_sum: float = 0.4


def estimate_cycles(problem: Problem, device: cs.DeviceInfo, config: GpuConfig, model: GpuCostModel) -> float:
    """Return the estimated run time of the busiest compute unit, in cycles."""
    group_size = config.work_group_size
    accumulator_count = config.item_rows * config.item_columns
    global_loads = (config.tile_rows + config.tile_columns) * config.tile_k / VECTOR_LANES / group_size
    load_instructions = model.instructions_per_global_load * global_loads + model.instructions_per_k_tile
    local_instructions = model.instructions_per_local_element * (config.item_rows + config.item_columns)
    k_tile_instructions = config.tile_k * (accumulator_count + local_instructions) + load_instructions
    instructions = (
        cs.ceil_div(count_k_tiles(problem, config), config.split_count) * k_tile_instructions
        + model.epilogue_instructions_per_accumulator * accumulator_count
        + model.setup_instructions
    )

    groups_per_unit = cs.ceil_div(count_output_tiles(problem, config) * config.split_count, device.compute_units)
    max_resident_items = 512 if accumulator_count > 32 else 768  # Occupancy is limited by registers.
    resident_items = min(groups_per_unit * group_size, max_resident_items)
    latency_factor = 1 + model.half_rate_work_items / resident_items
    cycles = groups_per_unit * max(group_size, _WARP_SIZE) / _LANES_PER_CYCLE * instructions * latency_factor
    if config.split_count > 1:
        reduction_cycles = model.split_k_cycles_per_partial_sum * config.split_count * problem.results["y"].size
        cycles += model.split_k_launch_cycles + reduction_cycles / device.compute_units
    return cycles
