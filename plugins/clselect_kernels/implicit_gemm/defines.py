"""The JIT constants that describe a `Problem` to OpenCL. problem.h documents each."""

from functools import lru_cache
from math import prod

import clselect as cs

from .problem import Problem


@lru_cache(maxsize=32)
def get_problem_defines(problem: Problem) -> cs.Defines:
    """Return the constants of problem.h. The dictionary is cached, so callers must not modify it."""
    defines: cs.Defines = {
        "GROUP_COUNT": problem.group_count,
        "ROWS": problem.row_count,
        "COLUMNS": problem.column_count,
        "CHANNELS": problem.channel_count,
        "TAPS": problem.tap_count,
        "PADDED": problem.is_padded,
        "PADDING_MODE": f"PADDING_{problem.padding_mode if problem.maps_padding else 'zeros'}",
        "GROUP_CHANNELS": problem.column_count if problem.has_channel_groups else 0,
        "SEGMENT_ROWS": problem.segment_rows,
    }
    defines |= _get_a_defines(problem) | _get_weight_defines(problem) | _get_window_defines(problem)
    if problem.phases:
        defines |= problem.phases.get_defines()
    for name in problem.results:
        defines |= _get_result_defines(problem, name)
    return defines


def _get_a_defines(problem: Problem) -> cs.Defines:
    a = problem.a
    axis_pitches = list(zip(problem.axes, a.strides[-4:-1], strict=True))
    window_shape = [axis.window_size for axis in problem.axes]
    tap_pitches = [axis.dilation * pitch for axis, pitch in axis_pitches]
    group_shape = (problem.phase_count, *problem.group_shape)
    return {
        "A_TYPE": cs.DTYPES[a.dtype].storage_type,
        "A_GROUP_MAP": cs.make_index_map(group_shape, (0, *a.strides[: problem.group_rank])),
        "A_ROW_MAP": problem.a_row_map,
        "A_TAP_MAP": cs.make_index_map(window_shape, tap_pitches),
        "A_ORIGIN": -sum(axis.pad_begin * pitch for axis, pitch in axis_pitches),
        "A_AXIS_PITCHES": a.strides[-4:-1],
        "A_CHANNEL_PITCH": a.strides[-1],
        "A_LANES": a.get_aligned_lanes(-1),
    }


def _get_weight_defines(problem: Problem) -> cs.Defines:
    b = problem.b
    column_count, tap_count, channel_count = b.shape[-3:]
    return {
        "W_GROUP_MAP": cs.make_index_map(b.shape[: problem.group_rank], b.strides[: problem.group_rank]),
        "W_MATRIX_PITCHES": b.strides[problem.group_rank :],
        "W_GROUPS": prod(b.shape[:-3]),
        "W_COLUMNS": column_count,
        "W_TAPS": tap_count,
        "W_CHANNELS": channel_count,
        "PIXEL_CHANNELS": problem.channel_count * problem.tap_count // tap_count,
    }


def _get_window_defines(problem: Problem) -> cs.Defines:
    defines: cs.Defines = {}
    for suffix, axis, pitch in zip("DHW", problem.axes, problem.a.strides[-4:-1], strict=True):
        defines |= {
            f"SIZE_{suffix}": axis.input_size,
            f"OUT_{suffix}": axis.output_size,
            f"WINDOW_{suffix}": axis.window_size,
            f"STRIDE_{suffix}": axis.stride,
            f"DILATION_{suffix}": axis.dilation,
            f"BEFORE_{suffix}": axis.pad_begin,
            f"AFTER_{suffix}": axis.pad_end,
            f"A_PITCH_{suffix}": pitch,
        }
    return defines


def _get_result_defines(problem: Problem, name: str) -> cs.Defines:
    spec = problem.results[name]
    prefix = name.upper()
    group_shape, group_pitches = problem.group_shape, spec.strides[: problem.group_rank]
    if problem.phases:
        group_shape = (*problem.phases.shape, *group_shape)
        group_pitches = (*problem.phases.get_pitches(spec.strides[-4:-1]), *group_pitches)
    return {
        f"{prefix}_GROUP_MAP": cs.make_index_map(group_shape, group_pitches),
        f"{prefix}_ROW_MAP": problem.get_result_row_map(name),
        f"{prefix}_COLUMN_PITCH": spec.strides[-1],
        f"{prefix}_COLUMN_LANES": spec.get_aligned_lanes(-1),
        f"{prefix}_ROW_PITCH": problem.get_result_row_pitch(name),
        f"{prefix}_ROW_LANES": problem.get_result_row_lanes(name),
    }
