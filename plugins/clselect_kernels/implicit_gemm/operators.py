"""One `Problem` constructor per operator. They are cached, because each hook of each kernel calls them."""

from dataclasses import replace
from functools import lru_cache
from math import gcd, prod

import clselect as cs

from .phases import PhaseAxis, Phases
from .problem import Problem, WindowAxis


@lru_cache(maxsize=32)
def create_conv_problem(layer: cs.Conv) -> Problem:
    """Return the implicit GEMM of a convolution: a row per output pixel and a column per output channel."""
    a = _split_channel_groups(layer.operands["x"], layer.groups)
    a_shape = list(a.shape)
    a_pitches = list(a.strides)
    axes = _get_window_axes(layer)
    for index, axis in enumerate(axes):
        if axis.window_size == 1 and not axis.is_padded:
            # Fold the stride into the view, so that staging does not copy elements that no window reads.
            axes[index] = WindowAxis(axis.output_size, axis.output_size)
            a_shape[2 + index] = axis.output_size
            a_pitches[2 + index] *= axis.stride

    column_count = layer.out_channels // layer.groups
    b_shape = (layer.groups, column_count, layer.tap_count, layer.weights[1])
    b_pitches = (column_count * layer.reduction_length, layer.reduction_length, 1, layer.tap_count)
    result_names = [name for name in ("y", "residual") if name in layer.operands]
    return Problem(
        layer=layer,
        group_shape=(layer.groups,),
        axes=(axes[0], axes[1], axes[2]),
        a=a.strided(a_shape, a_pitches),
        b=layer.operands["w"].strided(b_shape, b_pitches),
        results={name: _split_channel_groups(layer.operands[name], layer.groups) for name in result_names},
        reduction_length=layer.reduction_length,
        b_is_constant=True,
        has_spatial_axes=True,
        has_channel_groups=True,
        has_per_column_epilogue=True,
        padding_mode=layer.padding_mode,
    )


@lru_cache(maxsize=32)
def create_conv_transpose_problem(layer: cs.ConvTranspose) -> Problem:
    """Return the implicit GEMM of a transposed convolution: in each output phase, a convolution of stride 1."""
    pad_begin = [begin for begin, _ in layer.padding]
    # The stride of an axis with one input is arbitrary. With the span, no phase has a tap that reads padding.
    strides = [
        span if size == 1 else stride
        for size, span, stride in zip(layer.spatial, layer.span, layer.stride, strict=True)
    ]
    geometry = zip(layer.spatial, layer.out_spatial, layer.window, strides, layer.dilation, pad_begin, strict=True)
    phases = Phases((PhaseAxis(),) * (3 - layer.rank) + tuple(PhaseAxis(*values) for values in geometry))
    depth, height, width = (
        WindowAxis(axis.input_size, axis.phase_size, axis.max_tap_count, dilation=axis.input_step)
        for axis in phases.axes
    )
    channel_count, column_count = layer.channels // layer.groups, layer.weights[1]
    channel_pitch = column_count * layer.tap_count
    b_shape = (layer.groups, column_count, prod(axis.max_tap_count for axis in phases.axes), channel_count)
    b_pitches = (channel_count * channel_pitch, layer.tap_count, 1, channel_pitch)
    results = {
        name: _select_first_phase(_split_channel_groups(layer.operands[name], layer.groups), phases)
        for name in ("y", "residual")
        if name in layer.operands
    }
    is_pointwise = layer.tap_count == 1 and prod(strides) == 1 and not any(axis.is_padded for axis in phases.axes)
    return Problem(
        layer=layer,
        group_shape=(layer.groups,),
        axes=(depth, height, width),
        a=_split_channel_groups(layer.operands["x"], layer.groups),
        b=layer.operands["w"].strided(b_shape, b_pitches),
        results=results,
        reduction_length=layer.reduction_length,
        b_is_constant=True,
        has_spatial_axes=True,
        has_channel_groups=True,
        has_per_column_epilogue=True,
        phases=None if is_pointwise and not any(pad_begin) else phases,
    )


@lru_cache(maxsize=32)
def create_gemm_problem(layer: cs.Gemm) -> Problem:
    """Return a GEMM as a problem with one tap and spatial axes of size 1."""
    *batch_pitches, channel_pitch, column_pitch = layer.get_pitches("w")
    # The trailing batch axes along which `b` is broadcast become rows. The others become groups.
    group_rank = max((axis + 1 for axis, pitch in enumerate(batch_pitches) if pitch), default=0)
    group_shape = layer.batch_shape[:group_rank]
    b_shape = (*group_shape, layer.n, 1, layer.k)
    b_pitches = (*batch_pitches[:group_rank], column_pitch, 0, channel_pitch)
    result_names = [name for name in ("y", "c", "residual") if name in layer.operands]
    return Problem(
        layer=layer,
        group_shape=group_shape,
        axes=(WindowAxis(), WindowAxis(), WindowAxis()),
        a=_insert_spatial_axes(layer, "x", layer.k),
        b=layer.operands["w"].strided(b_shape, b_pitches),
        results={name: _insert_spatial_axes(layer, name, layer.n) for name in result_names},
        reduction_length=layer.reduction_length,
        b_is_constant=layer.constant_b,
        has_spatial_axes=False,
        has_channel_groups=False,
        has_per_column_epilogue=not layer.is_float or any(post_op.is_per_channel for post_op in layer.epilogue),
    )


def _get_window_axes(layer: cs.Conv) -> list[WindowAxis]:
    """Return the depth, height and width axes. Those that `layer` lacks have size 1."""
    axes = [WindowAxis()] * (3 - layer.rank)
    for index in range(layer.rank):
        axis = WindowAxis(
            input_size=layer.spatial[index],
            output_size=layer.out_spatial[index],
            window_size=layer.window[index],
            stride=layer.stride[index],
            dilation=layer.dilation[index],
            pad_begin=layer.padding[index][0],
        )
        axes.append(axis)
    return axes


def _split_channel_groups(spec: cs.TensorSpec, group_count: int) -> cs.TensorSpec:
    """Return a view of `spec` with axes (groups, batch, depth, height, width, channels per group)."""
    batch, channel_count, *spatial_shape = spec.logical_shape
    batch_pitch, channel_pitch, *spatial_pitches = spec.logical_strides
    group_channels = channel_count // group_count
    group_pitch = group_channels * channel_pitch if group_count > 1 else 0
    shape = (group_count, batch, *cs.pad_to_three_axes(spatial_shape, 1), group_channels)
    return spec.strided(shape, (group_pitch, batch_pitch, *cs.pad_to_three_axes(spatial_pitches, 0), channel_pitch))


def _select_first_phase(spec: cs.TensorSpec, phases: Phases) -> cs.TensorSpec:
    """Return the view of phase 0 of a result of `_split_channel_groups`, with an alignment that all phases have."""
    shape, pitches, alignment = list(spec.shape), list(spec.strides), spec.alignment
    for index, axis in enumerate(phases.axes, start=2):
        if axis.phase_count > 1:
            alignment = gcd(alignment, pitches[index] * spec.itemsize)
        shape[index] = axis.phase_size
        pitches[index] *= axis.stride
    return replace(spec.strided(shape, pitches), alignment=alignment)


def _insert_spatial_axes(layer: cs.Gemm, name: str, row_length: int) -> cs.TensorSpec:
    """Return a view of the operand `name` with three axes of size 1 before its last axis."""
    *row_pitches, inner_pitch = layer.get_pitches(name)
    return layer.operands[name].strided((*layer.row_shape, 1, 1, 1, row_length), (*row_pitches, 0, 0, 0, inner_pitch))
