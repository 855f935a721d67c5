"""The dispatch steps that all cores share: packing B, naming the kernel arguments and ordering the launches."""

from collections.abc import Mapping, Sequence
from math import gcd, prod
from pathlib import Path

import clselect as cs

from ..common.keys import get_output_args
from ..common.vectors import MAX_LANES
from .defines import get_problem_defines
from .problem import IndexMap, Problem, broadcast_leading_axes


def pack_b(
    problem: Problem,
    device: cs.DeviceInfo,
    order: Sequence[int],
    split: Mapping[int, int | tuple[int, ...]],
    dtype: str | None = None,
) -> tuple[cs.Launch, cs.Buffer]:
    """Return the launch that packs each unique matrix of `b` into the buffer "packed", and that buffer.

    `order`, `split` and `dtype` are those of `cs.pack`, for one group's axes: (columns, taps, channels).
    """
    group_rank = problem.group_rank
    return cs.pack(
        problem.b_name,
        problem.unique_b,
        "packed",
        device,
        order=(*range(group_rank), *(group_rank + axis for axis in order)),
        split={group_rank + axis: sizes for axis, sizes in split.items()},
        dtype=dtype,
    )


def pack_subfilters(
    problem: Problem,
    device: cs.DeviceInfo,
    tile_columns: int,
    block_words: int,
    word_channels: int = 1,
    dtype: str | None = None,
) -> tuple[cs.Launch, cs.Buffer]:
    """Return what `pack_b` does for a problem with phases. pack_subfilters.cl gives the layout and the parameters."""
    block_count = cs.ceil_div(problem.channel_count, block_words * word_channels)
    panel_count = problem.subfilter_count * problem.groups_per_phase * cs.ceil_div(problem.column_count, tile_columns)
    word_count = panel_count * block_count * block_words
    buffer = cs.Buffer(word_count * problem.tap_count * tile_columns * word_channels, dtype or problem.b.dtype)
    lanes = gcd(tile_columns, MAX_LANES) if device.is_cpu else 1
    defines: cs.Defines = {
        "TILE_COLUMNS": tile_columns,
        "BLOCK_WORDS": block_words,
        "WORD_CHANNELS": word_channels,
        "LANES": lanes,
        "ITEM_COLUMNS": tile_columns if device.is_cpu else 1,
        "B_TYPE": cs.DTYPES[buffer.dtype].storage_type,
    }
    launch = cs.launch_items(
        word_count if device.is_cpu else word_count * tile_columns,
        device,
        source=Path(__file__).with_name("pack_subfilters.cl"),
        entry="pack_subfilters",
        args=(*cs.with_offsets(problem.b_name), "packed"),
        defines=get_problem_defines(problem) | defines,
    )
    return launch, buffer


def get_packed_group_map(problem: Problem, packed_size: int) -> IndexMap:
    """Return the map from a group to its offset in `packed_size` elements that store each unique matrix of `b`."""
    if problem.phases:
        matrix_count = problem.subfilter_count * problem.groups_per_phase
        return cs.make_index_map([matrix_count], [packed_size // matrix_count])
    unique_shape = problem.unique_b.shape[:-3]
    packed = cs.TensorSpec((*unique_shape, packed_size // prod(unique_shape)))
    per_group = broadcast_leading_axes(packed, (*problem.group_shape, 1))
    return cs.make_index_map(problem.group_shape, per_group.strides[:-1])


def get_kernel_args(problem: Problem, b_name: str, *extra_args: str) -> tuple[str, ...]:
    """Return the arguments that PROBLEM_ARGS declares, with `b_name` as the B operand, then `extra_args`."""
    return (*cs.with_offsets(problem.a_name, b_name), *get_output_args(problem.layer), *extra_args)


def create_dispatch_data(
    problem: Problem,
    launches: Sequence[cs.Launch],
    packing_launches: Sequence[cs.Launch] = (),
    buffers: Mapping[str, cs.Buffer] | None = None,
) -> cs.DispatchData:
    """Return dispatch data that runs `packing_launches`, the staging of `a`, then `launches`.

    If `b` is constant, `packing_launches` run once per plan instead of on each call.
    """
    all_buffers = {**problem.staging_buffers, **(buffers or {})}
    call_launches = [*problem.staging_launches, *launches]
    if problem.b_is_constant:
        return cs.DispatchData(prepare=packing_launches, launches=call_launches, buffers=all_buffers)
    return cs.DispatchData(launches=[*packing_launches, *call_launches], buffers=all_buffers)
