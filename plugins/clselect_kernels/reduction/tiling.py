"""Tiling: how the reductions of a problem are divided into vectors, chunks, work-items and work-groups."""

from dataclasses import dataclass, replace
from math import gcd

import clselect as cs

from ..common.strided_axes import get_step
from ..common.vectors import MAX_LANES, WORD_BYTES
from .problem import Problem

_REFERENCE_CHUNK_STEPS = 256

_CPU_MAX_ROW_BYTES = 256 << 10  # A work-item holds its chunk on the stack, which should stay in the L2 cache.
_CPU_SPLIT_ROW_STEPS = 1024
_CPU_APPLY_STEPS = 32  # Short chunks of columns write memory almost sequentially.
_CPU_SPLIT_COLUMN_STEPS = 128  # The rows of one chunk of columns, which lie in different cache lines.
_CPU_MIN_WIDE_SEGMENT = 128  # In a shorter row, the tail of the widest vector wastes too many lanes.

_GPU_ROW_GROUP_SIZE = 128
_GPU_MAX_GROUP_SIZE = 256
_GPU_MAX_LANES = 8
_GPU_MAX_COLUMN_LANES = 4  # Each lane of a column has its own state, which crosses work-items.
_GPU_MAX_REGISTER_ELEMENTS = 64  # The elements that a work-item may hold in registers.
_GPU_MAX_STEPS = 32
_GPU_TARGET_ELEMENTS = 32  # Enough loads in flight, at an occupancy of 50% or more.
_GPU_TARGET_SCALAR_BYTES = 64  # The same for scalar loads, each of which needs its own address.
_GPU_TARGET_COLUMN_STEPS = 16  # Amortizes the exchange of a state for each lane.
_GPU_APPLY_STEPS = 8
_GPU_MIN_ACCESS_BYTES = 64  # The contiguous bytes that adjacent work-items should access together.
_GPU_SATURATING_WORK_ITEMS = 512  # For each compute unit.
_GPU_MIN_DIRECT_VECTOR_BYTES = 8  # Short rows with narrower vectors are staged in local memory.
_GPU_MAX_STAGED_WORK_ITEMS = 32  # With more, a work-group has too few rows to form an aligned tile.


@dataclass(frozen=True)
class Tiling:
    """The sizes that kernel.cl describes.

    Attributes:
        problem: The problem.
        lanes: The elements of one step.
        work_item_count: The work-items that share one chunk of a task.
        group_size: The work-group size.
        steps_per_work_item: The steps of one work-item.
        staging_lanes: The vector width with which a work-group copies its rows to local memory, or 0 if it does not.
    """

    problem: Problem
    lanes: int
    work_item_count: int = 1
    group_size: int = 1
    steps_per_work_item: int = 1
    staging_lanes: int = 0

    @property
    def task_count(self) -> int:
        """The number of rows, or of vectors of columns."""
        return self.problem.kept_count if self.problem.reduces_rows else self._vector_count

    @property
    def step_count(self) -> int:
        """The number of vectors that one task reduces."""
        return self._vector_count if self.problem.reduces_rows else self.problem.reduced_count

    @property
    def chunk_count(self) -> int:
        """The number of parts into which each task is split."""
        return max(cs.ceil_div(self.step_count, self.work_item_count * self.steps_per_work_item), 1)

    @property
    def needs_merge(self) -> bool:
        """Whether a reduction has several partial states."""
        return self.chunk_count > 1 or self.problem.deferred_length > 1

    @property
    def tasks_per_group(self) -> int:
        """The number of chunks that a work-group reduces."""
        return self.group_size // self.work_item_count

    @property
    def _vector_count(self) -> int:
        problem, length = self.problem, self.problem.segment_length
        element_count = problem.reduced_count if problem.reduces_rows else problem.kept_count
        return element_count // length * cs.ceil_div(length, self.lanes)

    def with_chunks(self, max_steps: int, split_steps: int) -> "Tiling":
        """Return a copy with one chunk if that has at most `max_steps`, or else equal ones of at most `split_steps`."""
        steps = max(cs.ceil_div(self.step_count, self.work_item_count), 1)
        if steps > max_steps:
            steps = cs.ceil_div(steps, cs.ceil_div(steps, split_steps))
        return replace(self, steps_per_work_item=steps)


def get_max_group_size(device: cs.DeviceInfo) -> int:
    """Return the largest work-group size that the reduction kernels use on `device`."""
    return 1 if device.is_cpu else min(_GPU_MAX_GROUP_SIZE, cs.round_down_to_power_of_two(device.work_group_limit))


def make_reference_tiling(problem: Problem, device: cs.DeviceInfo) -> Tiling:
    """Return the tiling with one lane, and one work-item for each chunk."""
    tiling = Tiling(problem, lanes=1, group_size=get_max_group_size(device))
    chunk_steps = _REFERENCE_CHUNK_STEPS if device.is_cpu else _GPU_MAX_STEPS
    return tiling.with_chunks(chunk_steps, chunk_steps)


def list_work_item_counts(problem: Problem, device: cs.DeviceInfo) -> list[int]:
    """Return the useful numbers of work-items for each chunk, starting with the default."""
    if device.is_cpu:
        return [1]
    default = _select_work_item_count(problem, device)
    counts = (default, 2 * default, default // 2, 4 * default, default // 4)
    return [count for count in counts if 1 <= count <= get_max_group_size(device)]


def make_tiling(problem: Problem, device: cs.DeviceInfo, work_item_count: int) -> Tiling:
    """Return the tiling in which `work_item_count` work-items share a chunk."""
    if device.is_cpu:
        return _make_cpu_tiling(problem, device)
    group_size = get_max_group_size(device)
    if problem.reduces_rows:
        group_size = min(group_size, max(work_item_count, _GPU_ROW_GROUP_SIZE))
    tiling = Tiling(problem, _select_gpu_lanes(problem), work_item_count, group_size)
    if staged := _make_staged_tiling(tiling, device):
        return staged
    return tiling.with_chunks(_get_max_gpu_steps(tiling.lanes), _get_target_gpu_steps(problem, tiling.lanes))


def make_apply_tiling(tiling: Tiling, device: cs.DeviceInfo) -> Tiling:
    """Return the tiling of the pass that applies the merged states of `tiling`."""
    if not device.is_cpu and tiling.problem.reduces_rows:
        return tiling
    steps = _CPU_APPLY_STEPS if device.is_cpu else _GPU_APPLY_STEPS
    return tiling.with_chunks(steps, steps)


def _get_value_bytes(problem: Problem) -> int:
    """Return the size of an element of "x" in its compute type."""
    return max(problem.layer.operands["x"].itemsize, WORD_BYTES)


def _make_cpu_tiling(problem: Problem, device: cs.DeviceInfo) -> Tiling:
    is_short_row = problem.reduces_rows and problem.segment_length < _CPU_MIN_WIDE_SEGMENT
    lanes = min(device.lanes if is_short_row else MAX_LANES, cs.round_down_to_power_of_two(problem.segment_length))
    tiling = Tiling(problem, lanes)
    if not problem.reduces_rows:
        max_steps = _CPU_SPLIT_ROW_STEPS if problem.writes_elements else _CPU_SPLIT_COLUMN_STEPS
        return tiling.with_chunks(max_steps, _CPU_SPLIT_COLUMN_STEPS)
    occupies_cores = tiling.task_count >= device.compute_units
    max_steps = _CPU_MAX_ROW_BYTES // (MAX_LANES * _get_value_bytes(problem))
    return tiling.with_chunks(max_steps if occupies_cores else _CPU_SPLIT_ROW_STEPS, _CPU_SPLIT_ROW_STEPS)


def _select_gpu_lanes(problem: Problem) -> int:
    if get_step(problem.vector_axes, "x") != 1:
        return 1
    max_lanes = _GPU_MAX_LANES if problem.reduces_rows else _GPU_MAX_COLUMN_LANES
    return gcd(max_lanes, problem.get_aligned_lanes("x"), problem.segment_length)


def _get_max_gpu_steps(lanes: int) -> int:
    return min(_GPU_MAX_REGISTER_ELEMENTS // lanes, _GPU_MAX_STEPS)


def _get_target_gpu_steps(problem: Problem, lanes: int) -> int:
    if not problem.reduces_rows:
        return _GPU_TARGET_COLUMN_STEPS
    return min(_GPU_TARGET_ELEMENTS // lanes, _GPU_TARGET_SCALAR_BYTES // problem.layer.operands["x"].itemsize)


def _select_work_item_count(problem: Problem, device: cs.DeviceInfo) -> int:
    lanes = _select_gpu_lanes(problem)
    tiling, limit = Tiling(problem, lanes), get_max_group_size(device)
    count = cs.round_up_to_power_of_two(cs.ceil_div(tiling.step_count, _get_target_gpu_steps(problem, lanes)))
    coalesced_count = max(_GPU_MIN_ACCESS_BYTES // (lanes * problem.layer.operands["x"].itemsize), 1)
    if not problem.reduces_rows:
        # Adjacent work-items take adjacent tasks. A split reduction loses nothing by using twice as many of them.
        fits_one_chunk = count * coalesced_count <= limit and problem.deferred_length == 1
        adjacent_tasks = coalesced_count if fits_one_chunk else 2 * coalesced_count
        limit = max(limit // min(adjacent_tasks, cs.round_up_to_power_of_two(tiling.task_count)), 1)
    elif not _can_stage(tiling):
        count = max(count, min(coalesced_count, cs.round_down_to_power_of_two(tiling.step_count)))
    # With few tasks, more work-items occupy the device.
    saturating_count = _GPU_SATURATING_WORK_ITEMS * device.compute_units // tiling.task_count
    count = max(count, cs.round_down_to_power_of_two(max(min(saturating_count, tiling.step_count), 1)))
    return min(count, limit)


def _can_stage(tiling: Tiling) -> bool:
    """Return whether the rows are dense, but too poorly aligned for wide loads."""
    problem = tiling.problem
    names = ("x", "y") if problem.writes_elements else ("x",)
    vector_bytes = tiling.lanes * problem.layer.operands["x"].itemsize
    return vector_bytes < _GPU_MIN_DIRECT_VECTOR_BYTES and all(map(problem.has_dense_rows, names))


def _make_staged_tiling(tiling: Tiling, device: cs.DeviceInfo) -> Tiling | None:
    """Return `tiling` with staging in local memory, or None if that is impossible or gains nothing."""
    problem = tiling.problem
    if not _can_stage(tiling) or tiling.work_item_count > _GPU_MAX_STAGED_WORK_ITEMS:
        return None
    specs = [problem.layer.operands[name] for name in (("x", "y") if problem.writes_elements else ("x",))]
    tile_size = tiling.tasks_per_group * problem.reduced_count
    staging_lanes = gcd(_GPU_MAX_LANES, tile_size, specs[0].size, *(spec.alignment // spec.itemsize for spec in specs))
    staged = replace(tiling, lanes=1, staging_lanes=staging_lanes).with_chunks(_GPU_MAX_STEPS, _GPU_MAX_STEPS)
    # Half of local memory leaves room for the tile's padding and for the reduction's scratch array.
    fits_local_memory = tile_size * _get_value_bytes(problem) <= device.local_memory // 2
    return staged if staging_lanes > tiling.lanes and fits_local_memory and not staged.needs_merge else None
