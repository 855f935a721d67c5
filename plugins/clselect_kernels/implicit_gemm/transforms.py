"""Transformations of a `Problem` that preserve its result."""

from collections.abc import Collection
from dataclasses import replace

import clselect as cs

from .problem import Problem, WindowAxis, broadcast_leading_axes, collapse_broadcast_axes, is_linear_map


def stage_a(
    problem: Problem,
    device: cs.DeviceInfo,
    channel_multiple: int = 1,
    dtype: str | None = None,
    padded_axes: Collection[int] = (),
) -> Problem:
    """Return `problem` on a channels-last copy of `a`, in the buffer "staged".

    Args:
        problem: The problem to transform.
        device: The device that runs the copy.
        channel_multiple: The channels are padded to a multiple of this: with zeros, or under Affine quantization with
            the zero point, which is read from the buffer "padding" of `prepare_zero_points`.
        dtype: The dtype of the copy. Defaults to that of `a`.
        padded_axes: The indices into `problem.axes` along which the copy also materializes the window's padding.
    """
    axes = list(problem.axes)
    source_shape = list(collapse_broadcast_axes(problem.a, len(problem.a.shape) - 1).shape)
    shape = [*source_shape[:-1], cs.round_up(problem.channel_count, channel_multiple)]
    view_shape = [*problem.a.shape[:-1], shape[-1]]
    pad_begin = [0] * len(shape)
    modes = ["zeros"] * len(shape)
    for index in padded_axes:
        axis, position = axes[index], index - 4
        padded_size = cs.round_up(axis.pad_begin + axis.input_size + axis.pad_end, axis.stride)
        source_shape[position] = axis.input_size
        shape[position] = view_shape[position] = padded_size
        pad_begin[position] = axis.pad_begin
        modes[position] = problem.padding_mode
        axes[index] = axis._replace(input_size=padded_size, pad_begin=0)
    source = problem.a.strided(source_shape, problem.a.strides)

    if problem.has_channel_groups:  # The groups of one pixel stay contiguous.
        interleaved = cs.TensorSpec((*shape[problem.group_rank : -1], problem.groups_per_phase, shape[-1]))
        *pixel_pitches, group_pitch, channel_pitch = interleaved.strides
        pitches = (group_pitch, *pixel_pitches, channel_pitch)
    else:
        pitches = cs.TensorSpec(tuple(shape)).strides
    target = cs.TensorSpec(tuple(shape), dtype or problem.a.dtype, pitches=pitches)
    fill = "padding" if isinstance(problem.layer.quant, cs.Affine) and channel_multiple > 1 else 0
    launch = cs.copy_launch(problem.a_name, source, "staged", target, device, before=pad_begin, fill=fill, mode=modes)
    return replace(
        problem,
        a=broadcast_leading_axes(target, view_shape),
        a_name="staged",
        axes=(axes[0], axes[1], axes[2]),
        staging_launches=(launch,),
        staging_buffers={"staged": cs.Buffer(target.extent, target.dtype)},
    )


def merge_groups(problem: Problem, factor: int) -> Problem:
    """Return `problem` with every `factor` consecutive channel groups concatenated into one.

    `b` is unchanged: its groups are the diagonal blocks of the merged weights.
    """

    def merge_view(spec: cs.TensorSpec) -> cs.TensorSpec:
        group_count, *pixel_shape, channel_count = spec.shape
        group_pitch, *other_pitches = spec.strides
        shape = (group_count // factor, *pixel_shape, channel_count * factor)
        return spec.strided(shape, (group_pitch * factor, *other_pitches))

    return replace(
        problem,
        group_shape=(problem.groups_per_phase // factor,),
        a=merge_view(problem.a),
        results={name: merge_view(spec) for name, spec in problem.results.items()},
    )


def fold_window_width(problem: Problem) -> Problem:
    """Return `problem` with the taps along the width folded into the channels. `b` is unchanged.

    `problem` must have one group, no dilation along the width, and an `a` that was staged with its padding there.
    """
    width_axis = problem.axes[2]
    *outer_pitches, pixel_pitch, channel_pitch = problem.a.strides
    shape = (*problem.a.shape[:-2], width_axis.output_size, width_axis.window_size * problem.channel_count)
    a = problem.a.strided(shape, (*outer_pitches, pixel_pitch * width_axis.stride, channel_pitch))
    folded_axis = WindowAxis(width_axis.output_size, width_axis.output_size)
    return replace(problem, a=a, axes=(*problem.axes[:2], folded_axis))


def can_transpose_problem(problem: Problem) -> bool:
    """Return whether `transpose_problem` applies: to plain matrices, with an epilogue that is uniform over columns."""
    if problem.has_spatial_axes or problem.has_per_column_epilogue or not problem.has_uniform_row_pitch:
        return False
    return all(is_linear_map(problem.get_result_row_map(name)) for name in problem.results)


def transpose_problem(problem: Problem) -> Problem:
    """Return the problem that computes the transposed result, with the operands `a` and `b` swapped."""
    group_rank = problem.group_rank

    def transpose_view(spec: cs.TensorSpec, row_pitch: int, row_length: int, inner_pitch: int) -> cs.TensorSpec:
        shape = (*problem.group_shape, problem.column_count, 1, 1, 1, row_length)
        return spec.strided(shape, (*spec.strides[:group_rank], row_pitch, 0, 0, 0, inner_pitch))

    a = transpose_view(problem.b, problem.b.strides[-3], problem.channel_count, problem.b.strides[-1])
    b_shape = (*problem.group_shape, problem.row_count, 1, problem.channel_count)
    b_pitches = (*problem.a.strides[:group_rank], problem.a_row_map[1], 0, problem.a.strides[-1])
    results = {
        name: transpose_view(spec, spec.strides[-1], problem.row_count, problem.get_result_row_pitch(name))
        for name, spec in problem.results.items()
    }
    return replace(
        problem,
        a=a,
        b=problem.a.strided(b_shape, b_pitches),
        results=results,
        a_name=problem.b_name,
        b_name=problem.a_name,
        b_is_constant=False,
        is_transposed=True,
    )
