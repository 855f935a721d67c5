"""GEMM with a few rows, as an implicit-GEMM core. See skinny.cl."""

from pathlib import Path
from typing import NamedTuple

import clselect as cs

from ..common.keys import ALL_FLOAT_DTYPES
from ..common.vectors import GPU_LOAD_BYTES, get_accumulator_dtype, get_accumulator_words, get_cpu_lanes
from ..implicit_gemm.defines import get_problem_defines
from ..implicit_gemm.dispatch import create_dispatch_data, get_kernel_args
from ..implicit_gemm.problem import Problem
from ..implicit_gemm.split_k import create_split_k_reduction, get_max_split_count
from ..implicit_gemm.tensor_core.layout import LARGE_B_BYTES, get_problem_layouts

_MAX_ROWS = 8
_MAX_GROUP_SIZE = 256
_WORK_ITEMS_PER_REDUCTION = (32, 64, 16, 8)  # In order of preference.
_VECTORS_PER_ITERATION = 4
_MIN_LANES = 4  # Results are stored in vectors of four columns.

# The cost model's unit is one iteration of the main loop.
_RESIDENT_GROUPS_PER_COMPUTE_UNIT = 4
_MAX_UNSPLIT_CPU_ITERATIONS = 64  # Up to this many, split-K does not amortize its second launch.
_MAX_UNSPLIT_GPU_ITERATIONS = 16
_MIN_ITERATIONS_PER_SPLIT = 4
_SPLIT_K_LAUNCH_ITERATIONS = 12
_ALTERNATIVE_SPLIT_PENALTY_ITERATIONS = 99

_CPU_L1_ACCUMULATORS = 4096  # float32 accumulators that stay in the L1 cache.
_MAX_UNSPLIT_CPU_K = 256  # Up to this K there is no split-K, so the column tiles alone must occupy all cores.

# The largest row counts at which this kernel is faster than the tensor cores.
_MAX_ROWS_AHEAD_OF_TENSOR_CORES = 4
_MAX_ROWS_AHEAD_OF_TENSOR_CORES_LARGE_PACKED_B = 3


class SkinnyConfig(NamedTuple):
    """The shape of a work-group, and the split-K factor."""

    work_items_per_reduction: int
    """Work-items that share one panel of columns."""
    reductions_per_group: int
    """Panels per work-group."""
    split_count: int


class _Vectorization(NamedTuple):
    along_k: bool
    """Whether vectors of `b` run along K, as opposed to N."""
    lanes: int

    @property
    def k_per_iteration(self) -> int:
        return self.lanes if self.along_k else _VECTORS_PER_ITERATION


class SkinnyCore:
    """The core of the kernel `gemm.skinny`."""

    def get_key_fields(self, op: str) -> dict[str, frozenset[str]]:
        return {"dtypes": ALL_FLOAT_DTYPES}

    def validate(self, problem: Problem, device: cs.DeviceInfo) -> str | None:
        if problem.row_count > _MAX_ROWS:
            return f"a must have at most {_MAX_ROWS} rows per matrix b, got {problem.row_count}"
        return None

    def priority(self, problem: Problem, device: cs.DeviceInfo) -> float:
        if device.is_cpu:
            # A CPU streams weights faster if a plan has packed them.
            return 4.7 if problem.b_is_constant else 3
        has_tensor_cores = "mma" in device.features and problem.layer.dtype != "float64"
        return 4.7 if has_tensor_cores and _prefers_tensor_cores(problem, device) else 3

    def configs(self, problem: Problem, device: cs.DeviceInfo) -> list[SkinnyConfig]:
        group_size = cs.round_down_to_power_of_two(min(_MAX_GROUP_SIZE, device.work_group_limit))
        group_shapes = [(min(count, group_size), max(group_size // count, 1)) for count in _WORK_ITEMS_PER_REDUCTION]
        if device.is_cpu:
            group_shapes = [(1, 1), group_shapes[0]]
        candidates = []
        for work_item_count, reduction_count in group_shapes:
            split_count, cost = _select_split_count(problem, device, work_item_count, reduction_count)
            config = SkinnyConfig(work_item_count, reduction_count, split_count)
            alternative = config._replace(split_count=2 if split_count == 1 else 1)
            candidates += [(cost, config), (cost + _ALTERNATIVE_SPLIT_PENALTY_ITERATIONS, alternative)]
        if not device.is_cpu:
            candidates.sort(key=lambda candidate: candidate[0])
        return list(dict.fromkeys(config for _, config in candidates))

    def dispatch_data(self, problem: Problem, device: cs.DeviceInfo, config: SkinnyConfig) -> cs.DispatchData:
        vectorization = _select_vectorization(problem, device)
        work_item_count = config.work_items_per_reduction
        group_size = work_item_count * config.reductions_per_group
        panel_columns = _get_panel_columns(problem, device, work_item_count)
        tile_columns = panel_columns * config.reductions_per_group
        tile_count = problem.group_count * cs.ceil_div(problem.column_count, tile_columns)
        k_per_split = cs.round_up(
            cs.ceil_div(problem.channel_count, config.split_count), work_item_count * vectorization.k_per_iteration
        )
        split_count = cs.ceil_div(problem.channel_count, k_per_split)
        reduction_launches, partial_buffers = create_split_k_reduction(problem, device, split_count)
        local_elements = 0
        if work_item_count > 1:
            local_elements = work_item_count * (tile_columns + 1) + problem.row_count * tile_columns
        defines: cs.Defines = {
            "VECTORIZE_K": vectorization.along_k,
            "LANES": vectorization.lanes,
            "PANEL_VECTORS": max(panel_columns // vectorization.lanes, 1),
            "WORK_ITEMS_PER_REDUCTION": work_item_count,
            "REDUCTIONS_PER_GROUP": config.reductions_per_group,
            "SPLIT_COUNT": split_count,
            "K_PER_SPLIT": k_per_split,
            "B_TYPE": cs.DTYPES[problem.b.dtype].storage_type,
            "B_LANES": problem.b.get_aligned_lanes(-1 if vectorization.along_k else -3),
        }
        launch = cs.Launch(
            source=Path(__file__).with_suffix(".cl"),
            entry="gemm_skinny",
            args=get_kernel_args(problem, "w", *partial_buffers),
            defines=get_problem_defines(problem) | defines,
            global_size=(split_count * tile_count * group_size,),
            local_size=(group_size,),
            local_memory=get_accumulator_dtype(problem.layer).itemsize * local_elements,
        )
        return create_dispatch_data(problem, [launch, *reduction_launches], buffers=partial_buffers)


def _select_split_count(
    problem: Problem, device: cs.DeviceInfo, work_item_count: int, reduction_count: int
) -> tuple[int, int]:
    """Return the split-K factor for a work-group shape, and the estimated cost in main-loop iterations."""
    tile_columns = reduction_count * _get_panel_columns(problem, device, work_item_count)
    tile_count = problem.group_count * cs.ceil_div(problem.column_count, tile_columns)
    k_per_iteration = work_item_count * _select_vectorization(problem, device).k_per_iteration
    iteration_count = cs.ceil_div(problem.channel_count, k_per_iteration)
    resident_groups = _RESIDENT_GROUPS_PER_COMPUTE_UNIT * device.compute_units

    split_count = 1
    if iteration_count > (_MAX_UNSPLIT_CPU_ITERATIONS if device.is_cpu else _MAX_UNSPLIT_GPU_ITERATIONS):
        splits_to_fill_device = cs.ceil_div(resident_groups, tile_count)
        split_count = min(
            splits_to_fill_device, iteration_count // _MIN_ITERATIONS_PER_SPLIT, get_max_split_count(problem)
        )

    wave_count = cs.ceil_div(tile_count * split_count, resident_groups)
    cost = cs.ceil_div(iteration_count, split_count) * wave_count
    if split_count > 1:
        cost += _SPLIT_K_LAUNCH_ITERATIONS
    return split_count, cost


def _prefers_tensor_cores(problem: Problem, device: cs.DeviceInfo) -> bool:
    """Return whether the rows make this kernel compute-bound, while the tensor cores would also read `b` only once."""
    b_is_large = problem.unique_b.nbytes >= LARGE_B_BYTES
    if problem.b_is_constant and problem.b.itemsize == 2:
        max_rows = _MAX_ROWS_AHEAD_OF_TENSOR_CORES_LARGE_PACKED_B if b_is_large else _MAX_ROWS_AHEAD_OF_TENSOR_CORES
        return problem.row_count > max_rows
    if not b_is_large or problem.row_count <= _MAX_ROWS_AHEAD_OF_TENSOR_CORES:
        return False
    return get_problem_layouts(problem, device)[0].problem.is_transposed


def _select_vectorization(problem: Problem, device: cs.DeviceInfo) -> _Vectorization:
    gpu_lanes = max(GPU_LOAD_BYTES // problem.b.itemsize, _MIN_LANES)
    lanes = get_cpu_lanes(problem.layer, device) if device.is_cpu else gpu_lanes
    return _Vectorization(along_k=problem.b.strides[-1] == 1, lanes=lanes)


def _get_panel_columns(problem: Problem, device: cs.DeviceInfo, work_item_count: int) -> int:
    """Return the number of columns that one reduction computes."""
    along_k, lanes = _select_vectorization(problem, device)
    if along_k:
        return _VECTORS_PER_ITERATION
    if work_item_count > 1 or not device.is_cpu:
        return lanes
    # A CPU core streams long segments of each row of `b`, and keeps its accumulators in the L1 cache.
    accumulator_words = problem.column_count * problem.row_count * get_accumulator_words(problem.layer)
    tile_count = cs.ceil_div(accumulator_words, _CPU_L1_ACCUMULATORS)
    if problem.channel_count <= _MAX_UNSPLIT_CPU_K:
        tile_count = cs.round_up(tile_count, device.compute_units)
    return cs.round_up(cs.ceil_div(problem.column_count, tile_count), lanes)
