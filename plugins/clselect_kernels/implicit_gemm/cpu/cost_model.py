"""The cost model that ranks the register tiles of the CPU core. benchmarks/fit_cost_model.py fits its constants."""

from dataclasses import dataclass

import clselect as cs

from ..problem import Problem
from .tiling import CpuConfig, get_vector_lanes

_ROW_POINTER_REGISTERS = 8


@dataclass(frozen=True)
class CpuCostModel:
    """The constants of `estimate_issue_slots`. A slot is the time of one vector multiply-add: half a cycle."""

    slots_per_load: float = 1.3
    """The cost of a load in a load-bound microkernel."""
    accumulator_latency_slots: float = 9
    """The minimum time between two updates of one accumulator."""
    overhead_slots_per_load: float = 0.15
    """The cost of a load that does not overlap with the multiply-adds."""
    slots_per_spilled_row_pointer: float = 0.5


def estimate_issue_slots(problem: Problem, device: cs.DeviceInfo, config: CpuConfig, model: CpuCostModel) -> float:
    """Return the estimated time of one group per word of the reduction, in issue slots."""
    multiply_add_count = config.tile_rows * config.tile_vectors
    load_count = config.tile_rows + config.tile_vectors
    tile_slots = max(multiply_add_count, model.slots_per_load * load_count, model.accumulator_latency_slots)
    tile_slots += model.overhead_slots_per_load * load_count
    tile_slots += max(config.tile_rows - _ROW_POINTER_REGISTERS, 0) * model.slots_per_spilled_row_pointer
    row_tiles = cs.ceil_div(problem.row_count, config.tile_rows)
    column_tiles = cs.ceil_div(problem.column_count, config.tile_vectors * get_vector_lanes(problem, device))
    return row_tiles * column_tiles * tile_slots
