"""Split-K: work-groups compute partial sums, and a second launch adds them in a fixed order. See split_k.cl."""

from pathlib import Path

import clselect as cs

from ..common.keys import get_output_args
from ..common.vectors import get_accumulator_dtype
from .defines import get_problem_defines
from .problem import Problem

MIN_SCRATCH_BUDGET_BYTES = 32 << 20
_VECTOR_COLUMNS = 4


def get_max_split_count(problem: Problem) -> int:
    """Return the largest split-K factor whose partial sums fit in the scratch budget.

    Return 1 if `problem.layer.quant` is FixedPoint: saturating addition is not associative.
    """
    if isinstance(problem.layer.quant, cs.FixedPoint):
        return 1
    budget_bytes = max(MIN_SCRATCH_BUDGET_BYTES, problem.a.nbytes + problem.results["y"].nbytes)
    split_bytes = get_accumulator_dtype(problem.layer).itemsize * _count_partial_sums(problem)
    return max(budget_bytes // split_bytes, 1)


def create_split_k_reduction(
    problem: Problem, device: cs.DeviceInfo, split_count: int
) -> tuple[list[cs.Launch], dict[str, cs.Buffer]]:
    """Return the launch that reduces the partial sums, and their buffer "partial"; neither if `split_count` is 1."""
    if split_count == 1:
        return [], {}
    partial_sum_count = _count_partial_sums(problem)
    launch = cs.launch_items(
        partial_sum_count // _VECTOR_COLUMNS,
        device,
        source=Path(__file__).with_suffix(".cl"),
        entry="reduce_split_k",
        args=(*get_output_args(problem.layer), "partial"),
        defines=get_problem_defines(problem) | {"SPLIT_COUNT": split_count},
        group_size=128,
    )
    dtype = get_accumulator_dtype(problem.layer).name
    return [launch], {"partial": cs.Buffer(split_count * partial_sum_count, dtype)}


def _count_partial_sums(problem: Problem) -> int:
    """Return the number of partial sums that one split writes."""
    return problem.group_count * problem.row_count * cs.round_up(problem.column_count, _VECTOR_COLUMNS)
