"""Selection and configuration of the kernel for a copy between two buffers. copy.h describes the constants."""

from math import gcd, inf
from pathlib import Path
from typing import NamedTuple

from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.dtypes import DTYPES, get_intermediate_dtype
from clselect_runtime.jit_constants import get_index_type
from clselect_runtime.launch import Launch, launch_items
from clselect_runtime.padding import format_padding_mode
from clselect_runtime.reorder.conversion import make_type_defines
from clselect_runtime.reorder.sub_axes import (
    CopyProblem,
    SubAxis,
    count_elements,
    merge_sub_axes,
    take_contiguous_group,
)
from clselect_runtime.tensor_spec import ceil_div, round_down_to_power_of_two, round_up_to_power_of_two
from clselect_runtime.type_aliases import Defines

_DIRECTORY = Path(__file__).parent
_ENTRY = "copy"
_MAX_PADDED_AXES = 6  # The lanes s2 to s7 of position_t.
_MAX_LANES = 16
_GPU_VECTOR_BYTES = 16
_WORD_BYTES = 4

# transpose_registers.cl
_REGISTER_GROUP_SIZE = 128
_MAX_SOURCE_LANES = 8
_MAX_ADJACENT_VECTORS = 8
_MIN_STORE_BYTES = 8
_MAX_COALESCED_PITCH = 2  # Up to this source pitch, scalar loads coalesce well enough.

# pad_rows.cl
_MIN_ROWS_PER_CORE = 4

# transpose_cpu.cl
_CPU_TILE_SIZE = 16

# transpose_local.cl
_MAX_LOCAL_GROUP_SIZE = 256
_ELEMENTS_PER_WORK_ITEM = 8
_PREFERRED_TILE_COLUMNS = 32


class _Groups(NamedTuple):
    """The sub-axes of the three groups of copy.h, each innermost first."""

    source_axis: list[SubAxis]
    target_axis: list[SubAxis]
    outer_axis: list[SubAxis]


def make_buffer_copy_launch(problem: CopyProblem, device: DeviceInfo) -> Launch:
    """Return the launch of the kernel that suits `problem` on `device`.

    Raises:
        ValueError: More than six axes are padded.
    """
    if len(problem.paddings) > _MAX_PADDED_AXES:
        raise ValueError(f"a copy may pad at most {_MAX_PADDED_AXES} axes, got {len(problem.paddings)}")
    sub_axes = merge_sub_axes(problem.sub_axes)
    if not device.is_cpu and (launch := _try_register_transpose(problem, sub_axes, device)):
        return launch

    target_inner, *remaining = sub_axes
    # Pitch 0 is a broadcast, which gains nothing from a transposition.
    source_inner = min(remaining, key=lambda sub_axis: abs(sub_axis.source_pitch) or inf, default=target_inner)
    if not 0 < abs(source_inner.source_pitch) < abs(target_inner.source_pitch):
        groups = _Groups([target_inner], [], remaining)
        return _try_row_padding(problem, groups, device) or _make_vector_copy(problem, groups, device)

    remaining.remove(source_inner)
    source_axis = take_contiguous_group(source_inner, remaining, lambda sub_axis: sub_axis.source_pitch)
    target_axis = take_contiguous_group(target_inner, remaining, lambda sub_axis: sub_axis.target_pitch)
    groups = _Groups(source_axis, target_axis, remaining)
    if device.is_cpu or device.work_group_limit == 1:
        return _make_cpu_transpose(problem, groups, device)
    return _make_local_transpose(problem, groups, device)


def _try_row_padding(problem: CopyProblem, groups: _Groups, device: DeviceInfo) -> Launch | None:
    """Return a launch of pad_rows.cl if a CPU pads many contiguous rows by a few elements."""
    inner, row_count = groups.source_axis[0], count_elements(groups.outer_axis)
    if not device.is_cpu or inner.padded_axis is None or not inner.source_pitch == inner.target_pitch == 1:
        return None
    padding = problem.paddings[inner.padded_axis]
    row_length = min(padding.source_size, padding.target_size - padding.pad_begin)
    is_whole_axis = inner.size == padding.target_size and not any(_compute_target_ends(problem))
    has_narrow_padding = padding.pad_begin >= 0 and inner.size - row_length <= min(2 * _MAX_LANES, row_length)
    if not is_whole_axis or not has_narrow_padding or row_count < _MIN_ROWS_PER_CORE * device.compute_units:
        return None
    lanes = min(_MAX_LANES, round_down_to_power_of_two(row_length))
    defines: Defines = {"LANES": lanes, "ROW_BEGIN": padding.pad_begin, "ROW_LENGTH": row_length}
    return launch_items(
        row_count,
        device,
        source=_DIRECTORY / "pad_rows.cl",
        entry=_ENTRY,
        args=_get_args(problem),
        defines=_make_common_defines(problem, groups) | defines,
    )


def _make_vector_copy(problem: CopyProblem, groups: _Groups, device: DeviceInfo) -> Launch:
    source, target, inner = problem.source, problem.target, groups.source_axis[0]
    lanes = 1
    if inner.source_pitch == inner.target_pitch == 1:
        max_lanes = _MAX_LANES if device.is_cpu else _GPU_VECTOR_BYTES // problem.max_itemsize
        lanes = min(max_lanes, round_down_to_power_of_two(inner.size))
    source_pitches = [sub_axis.source_pitch for sub_axis in groups.outer_axis]
    target_pitches = [sub_axis.target_pitch for sub_axis in groups.outer_axis]
    aligned_source_lanes = gcd(source.alignment // source.itemsize, problem.source_origin, *source_pitches)
    if inner.padded_axis is not None and problem.paddings[inner.padded_axis].mode != "zeros":
        aligned_source_lanes = 1  # A vector of padding may start at any element of the source.
    aligned_target_lanes = gcd(target.alignment // target.itemsize, *target_pitches)
    defines: Defines = {
        "LANES": lanes,
        "SOURCE_ALIGNED": not device.is_cpu and aligned_source_lanes >= lanes,
        "TARGET_ALIGNED": not device.is_cpu and aligned_target_lanes >= lanes and _supports_aligned_stores(problem),
    }
    return launch_items(
        ceil_div(inner.size, lanes) * count_elements(groups.outer_axis),
        device,
        source=_DIRECTORY / "copy_vectors.cl",
        entry=_ENTRY,
        args=_get_args(problem),
        defines=_make_common_defines(problem, groups) | defines,
    )


def _try_register_transpose(problem: CopyProblem, sub_axes: list[SubAxis], device: DeviceInfo) -> Launch | None:
    """Return a launch of transpose_registers.cl if that stores aligned vectors and copy_vectors.cl would not.

    That applies to transpositions and to short padded segments.
    """
    if any(_compute_target_ends(problem)) or not _supports_aligned_stores(problem):
        return None
    source, target = problem.source, problem.target
    max_lanes = _GPU_VECTOR_BYTES // problem.max_itemsize

    # Collect the innermost contiguous sub-axes of the target, until their length is a multiple of the widest vector.
    target_axis: list[SubAxis] = []
    for sub_axis in sub_axes:
        length = count_elements(target_axis)
        if sub_axis.target_pitch != length or length % max_lanes == 0:
            break
        target_axis.append(sub_axis)
    remaining = sub_axes[len(target_axis) :]
    target_length = count_elements(target_axis)
    target_pitches = [sub_axis.target_pitch for sub_axis in remaining]
    target_lanes = gcd(max_lanes, target_length, target.alignment // target.itemsize, *target_pitches)
    is_vector_copy = len(target_axis) == 1 and _is_contiguous_in_source(target_axis[0])
    if is_vector_copy or target_lanes * target.itemsize < _MIN_STORE_BYTES:
        return None

    source_axis: list[SubAxis] = []
    source_lanes = 1
    if all(abs(sub_axis.source_pitch) > _MAX_COALESCED_PITCH for sub_axis in target_axis):
        if source_inner := next(filter(_is_contiguous_in_source, remaining), None):
            source_axis = [source_inner]
            remaining.remove(source_inner)
            source_pitches = [sub_axis.source_pitch for sub_axis in target_axis + remaining]
            aligned_lanes = gcd(source.alignment // source.itemsize, problem.source_origin, *source_pitches)
            source_lanes = gcd(max_lanes, _MAX_SOURCE_LANES, source_inner.size, aligned_lanes)
        if source_lanes * source.itemsize < _WORD_BYTES:
            return None

    defines: Defines = {
        "SOURCE_LANES": source_lanes,
        "TARGET_LANES": target_lanes,
        "ADJACENT_VECTORS": gcd(target_length // target_lanes, _MAX_ADJACENT_VECTORS),
    }
    return launch_items(
        count_elements(sub_axes) // (source_lanes * target_lanes),
        device,
        source=_DIRECTORY / "transpose_registers.cl",
        entry=_ENTRY,
        args=_get_args(problem),
        defines=_make_common_defines(problem, _Groups(source_axis, target_axis, remaining)) | defines,
        group_size=_REGISTER_GROUP_SIZE,
    )


def _make_cpu_transpose(problem: CopyProblem, groups: _Groups, device: DeviceInfo) -> Launch:
    defines: Defines = {
        "TILE_SIZE": _CPU_TILE_SIZE,
        "LANES": _MAX_LANES if problem.max_itemsize == 1 else device.lanes,
        "CONTIGUOUS": groups.source_axis[0].source_pitch == groups.target_axis[0].target_pitch == 1,
    }
    return launch_items(
        _count_tiles(groups, _CPU_TILE_SIZE, _CPU_TILE_SIZE),
        device,
        source=_DIRECTORY / "transpose_cpu.cl",
        entry=_ENTRY,
        args=_get_args(problem),
        defines=_make_common_defines(problem, groups) | defines,
    )


def _make_local_transpose(problem: CopyProblem, groups: _Groups, device: DeviceInfo) -> Launch:
    group_size = round_down_to_power_of_two(min(_MAX_LOCAL_GROUP_SIZE, device.work_group_limit))
    tile_area = _ELEMENTS_PER_WORK_ITEM * group_size
    max_rows = round_up_to_power_of_two(count_elements(groups.source_axis))
    max_columns = round_up_to_power_of_two(count_elements(groups.target_axis))
    tile_rows = min(max_rows, tile_area // min(_PREFERRED_TILE_COLUMNS, max_columns), tile_area // 2)
    tile_columns = tile_area // tile_rows
    intermediate = get_intermediate_dtype(DTYPES[problem.source.dtype], DTYPES[problem.target.dtype])
    defines: Defines = {"GROUP_SIZE": group_size, "TILE_ROWS": tile_rows, "TILE_COLUMNS": tile_columns}
    return Launch(
        source=_DIRECTORY / "transpose_local.cl",
        entry=_ENTRY,
        args=_get_args(problem),
        defines=_make_common_defines(problem, groups) | defines,
        global_size=(_count_tiles(groups, tile_rows, tile_columns) * group_size,),
        local_size=(group_size,),
        local_memory=tile_columns * (tile_rows + 1) * max(intermediate.itemsize, _WORD_BYTES),
    )


def _count_tiles(groups: _Groups, tile_rows: int, tile_columns: int) -> int:
    row_count, column_count, outer_count = map(count_elements, groups)
    return ceil_div(row_count, tile_rows) * ceil_div(column_count, tile_columns) * outer_count


def _is_contiguous_in_source(sub_axis: SubAxis) -> bool:
    return sub_axis.source_pitch == 1 and sub_axis.padded_axis is None


def _supports_aligned_stores(problem: CopyProblem) -> bool:
    """Return whether WRITE_ALIGNED takes the intermediate type. It cannot round a double to half."""
    source, target = DTYPES[problem.source.dtype], DTYPES[problem.target.dtype]
    return source == target or not get_intermediate_dtype(source, target).needs_fp64


def _get_args(problem: CopyProblem) -> tuple[str, ...]:
    return (*problem.args, problem.fill) if isinstance(problem.fill, str) else problem.args


def _compute_target_ends(problem: CopyProblem) -> list[int]:
    """Return the target's end on each padded axis as a source coordinate, or 0 if the sub-axes do not exceed it."""
    ends = []
    for axis, padding in problem.paddings.items():
        covered_size = count_elements(sub_axis for sub_axis in problem.sub_axes if sub_axis.padded_axis == axis)
        ends.append(padding.target_size - padding.pad_begin if covered_size > padding.target_size else 0)
    return ends


def _make_position(source_offset: int, target_offset: int, coordinates: list[int]) -> list[int]:
    """Return the eight lanes of a position_t."""
    unused_lanes = [0] * (_MAX_PADDED_AXES - len(coordinates))
    return [source_offset, target_offset, *coordinates, *unused_lanes]


def _format_padding_mappings(problem: CopyProblem) -> str:
    """Return the body of MAP_PADDED_AXES: one MAP_AXIS statement for each axis whose padding repeats the source."""
    statements = []
    for lane, padding in enumerate(problem.paddings.values(), start=2):
        if padding.mode != "zeros":
            max_distance = max(padding.pad_begin, padding.target_size - padding.pad_begin - padding.source_size)
            mode = format_padding_mode(padding.mode)
            statements.append(
                f"MAP_AXIS(s{lane}, {padding.source_size}, {mode}, {max_distance}, {padding.source_pitch});"
            )
    return " ".join(statements)


def _make_common_defines(problem: CopyProblem, groups: _Groups) -> Defines:
    """Return the constants of copy.h."""
    paddings = problem.paddings
    fill = None if isinstance(problem.fill, str) else problem.fill
    defines = make_type_defines(DTYPES[problem.source.dtype], DTYPES[problem.target.dtype], fill)
    defines["INDEX_TYPE"] = get_index_type((problem.source, problem.target))
    defines["ORIGIN"] = _make_position(problem.source_origin, 0, [-padding.pad_begin for padding in paddings.values()])
    defines["SOURCE_ENDS"] = _make_position(0, 0, [padding.source_size for padding in paddings.values()])
    defines["TARGET_ENDS"] = _make_position(0, 0, _compute_target_ends(problem))
    if mappings := _format_padding_mappings(problem):
        defines["MAP_PADDED_AXES"] = mappings
    for name, group in zip(("SOURCE_AXIS", "TARGET_AXIS", "OUTER_AXIS"), groups, strict=True):
        steps = []
        for sub_axis in group:
            coordinates = [sub_axis.coordinate_step if axis == sub_axis.padded_axis else 0 for axis in paddings]
            steps += _make_position(sub_axis.source_pitch, sub_axis.target_pitch, coordinates)
        defines[f"{name}_LENGTH"] = count_elements(group)
        defines[f"{name}_RANK"] = len(group)
        defines[f"{name}_SIZES"] = [sub_axis.size for sub_axis in group] or [1]  # C has no empty arrays.
        defines[f"{name}_STEPS"] = steps or [0]
    return defines
