"""The launches, buffers and constants for a tiling."""

from math import isqrt
from pathlib import Path

import clselect as cs

from ..common.strided_axes import get_step, make_operand_map
from .functions import get_state_dtype, get_state_field_count, make_function_defines
from .problem import Problem
from .tiling import Tiling, get_max_group_size, make_apply_tiling

_KERNEL_SOURCE = Path(__file__).with_name("kernel.cl")
_MERGE_SOURCE = Path(__file__).with_name("merge.cl")
_STATES = "states"
_MERGE_STATES_PER_WORK_ITEM = 4


def make_dispatch_data(tiling: Tiling, device: cs.DeviceInfo) -> cs.DispatchData:
    """Return one launch, or for split reductions the launches that reduce chunks, merge them and apply the result."""
    problem = tiling.problem
    if not tiling.needs_merge:
        return cs.DispatchData(launches=[_make_tile_launch(tiling, device, "reduce_chunks")])
    launches = [_make_tile_launch(tiling, device, "reduce_chunks"), _make_merge_launch(tiling, device)]
    if problem.writes_elements:
        launches.append(_make_tile_launch(make_apply_tiling(tiling, device), device, "apply_states"))
    size = (tiling.chunk_count + 1) * get_state_field_count(problem.layer) * problem.kept_count
    return cs.DispatchData(launches=launches, buffers={_STATES: cs.Buffer(size, get_state_dtype(problem.layer))})


def _make_tile_launch(tiling: Tiling, device: cs.DeviceInfo, entry: str) -> cs.Launch:
    problem = tiling.problem
    defines: cs.Defines = {
        "STATE_LANES": 1 if problem.reduces_rows else tiling.lanes,
        "TASK_COUNT": tiling.task_count,
        "STEPS_PER_WORK_ITEM": tiling.steps_per_work_item,
        "WORK_ITEMS_PER_REDUCTION": tiling.work_item_count,
        "RANK_STRIDE": 1 if problem.reduces_rows else tiling.tasks_per_group,
        "STAGING_LANES": tiling.staging_lanes,
    }
    local_elements = tiling.group_size * (1 if problem.reduces_rows else tiling.lanes)
    if tiling.staging_lanes:
        tile_size = tiling.tasks_per_group * problem.reduced_count
        local_elements += cs.round_up(tile_size, tiling.group_size * tiling.staging_lanes)
    work_item_count = tiling.task_count * tiling.chunk_count * tiling.work_item_count
    return cs.launch_items(
        work_item_count,
        device,
        source=_KERNEL_SOURCE,
        entry=entry,
        args=_list_args(tiling),
        defines=_make_shared_defines(tiling) | defines,
        group_size=tiling.group_size,
        local_memory=local_elements * cs.DTYPES[get_state_dtype(problem.layer)].itemsize,
    )


def _make_merge_launch(tiling: Tiling, device: cs.DeviceInfo) -> cs.Launch:
    problem, group_size = tiling.problem, get_max_group_size(device)
    partial_count = tiling.chunk_count * problem.deferred_length
    work_item_count = cs.round_up_to_power_of_two(cs.ceil_div(partial_count, _MERGE_STATES_PER_WORK_ITEM))
    work_item_count = min(work_item_count, group_size)
    task_count = problem.kept_count // problem.deferred_length
    serial_count = cs.ceil_div(partial_count, work_item_count)
    defines: cs.Defines = {
        "STATE_LANES": 1,
        "TASK_COUNT": task_count,
        "DEFERRED_LENGTH": problem.deferred_length,
        "BLOCK_LENGTH": max(isqrt(serial_count), min(serial_count, _MERGE_STATES_PER_WORK_ITEM)),
        "WORK_ITEMS_PER_REDUCTION": work_item_count,
        "RANK_STRIDE": group_size // work_item_count,
    }
    return cs.launch_items(
        task_count * work_item_count,
        device,
        source=_MERGE_SOURCE,
        entry="merge_states",
        args=_list_args(tiling),
        defines=_make_shared_defines(tiling) | defines,
        group_size=group_size,
        local_memory=group_size * cs.DTYPES[get_state_dtype(problem.layer)].itemsize,
    )


def _make_shared_defines(tiling: Tiling) -> cs.Defines:
    problem = tiling.problem
    operands = problem.layer.operands_by_name
    parameters = [
        f"{'OUTPUT' if operand.role == 'output' else 'INPUT'}({name.upper()}, {name})"
        for name, operand in operands.items()
    ]
    names = list(cs.with_offsets(*operands))
    if isinstance(problem.layer, cs.Normalization):
        parameters.append("EPILOGUE_ARG")
        names.append("epilogue")
    return {
        **make_function_defines(problem.layer),
        **_make_operand_defines(problem),
        "OPERAND_PARAMETERS": ", ".join(parameters),
        "OPERAND_ARGUMENTS": ", ".join(names),
        "KEPT_COUNT": problem.kept_count,
        "REDUCES_ROWS": problem.reduces_rows,
        "SEGMENT_LENGTH": problem.segment_length,
        "STEP_COUNT": tiling.step_count,
        "LANES": tiling.lanes,
        "CHUNK_STEPS": tiling.work_item_count * tiling.steps_per_work_item,
        "CHUNK_COUNT": tiling.chunk_count,
        "NEEDS_MERGE": tiling.needs_merge,
        "WRITES_ELEMENTS": problem.writes_elements,
        "HAS_EPILOGUE": isinstance(problem.layer, cs.Normalization),
        "HAS_SCALE": "scale" in operands,
        "HAS_SHIFT": "shift" in operands,
        "HAS_STATISTICS": "mean" in operands,
    }


def _make_operand_defines(problem: Problem) -> cs.Defines:
    defines: cs.Defines = {}
    for name in problem.names:
        prefix = name.upper()
        defines[f"{prefix}_KEPT"] = make_operand_map(problem.kept, name)
        defines[f"{prefix}_REDUCED"] = make_operand_map(problem.reduced, name)
        defines[f"{prefix}_STEP"] = get_step(problem.vector_axes, name)
        if name in problem.layer.operands:
            defines[f"{prefix}_LANES"] = problem.get_aligned_lanes(name)
    return defines


def _list_args(tiling: Tiling) -> list[str]:
    layer = tiling.problem.layer
    args = list(cs.with_offsets(*layer.operands))
    if isinstance(layer, cs.Normalization):
        args.append("epilogue")
    return [*args, _STATES] if tiling.needs_merge else args
