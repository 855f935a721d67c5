"""Launches that copy, convert, pad or pack a tensor."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import prod
from pathlib import Path

from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.dtypes import DTYPES
from clselect_runtime.jit_constants import get_index_type, make_tensor_defines
from clselect_runtime.launch import Launch, launch_items, with_offsets
from clselect_runtime.padding import format_padding_mode
from clselect_runtime.reorder.conversion import make_cast_defines
from clselect_runtime.reorder.strategies import make_buffer_copy_launch
from clselect_runtime.reorder.sub_axes import AxisPadding, CopyProblem, SubAxis
from clselect_runtime.tensor_spec import TEXEL_CHANNELS, TensorSpec, ceil_div, compute_dense_pitches, round_up

_CHANNEL_AXIS = 1


def copy_launch(
    source_name: str,
    source: TensorSpec,
    target_name: str,
    target: TensorSpec,
    device: DeviceInfo,
    *,
    before: Sequence[int] | None = None,
    fill: float | str = 0,
    mode: str | Sequence[str] = "zeros",
) -> Launch:
    """Return a launch that copies a tensor to any other layout, storage or element type.

    Axes are matched in (batch, channels, *spatial) order. Values are converted as by numpy's `astype`, except that a
    conversion to an integer type saturates and maps NaN to 0. If both tensors are buffers, the target may be larger
    than the source, and is then padded.

    Args:
        source_name: The name of the operand or buffer to read.
        source: Its spec.
        target_name: The name of the operand or buffer to write.
        target: Its spec.
        device: The device that runs the launch.
        before: The number of padding elements before the source on each axis. The default is 0 on all axes.
        fill: The padding value, or the name of a buffer of the target's type whose first element is that value.
        mode: One of `PADDING_MODES`, or one for each axis. An axis with "zeros" is padded with `fill`. The other modes
            repeat elements of the source.

    Returns:
        The launch.

    Raises:
        ValueError: More than six axes are padded, `before` splits a channel block of the source, or `mode` is unknown
            or applies to an empty axis or to blocked channels of the source.
    """
    args = with_offsets(source_name, target_name)
    modes = _parse_modes(mode, len(source.shape))
    if source.storage != "buffer" or target.storage != "buffer":
        return _make_texel_copy_launch(args, source, target, device)

    sub_axes = []
    paddings = {}
    source_origin = 0
    for axis, source_size in enumerate(source.logical_shape):
        source_block, target_block = _get_block_size(source, axis), _get_block_size(target, axis)
        pad_begin = before[axis] if before else 0
        if pad_begin % source_block:
            raise ValueError(
                f"before[{axis}] must be a multiple of {source_block} in layout {source.layout}, got {pad_begin}"
            )
        target_size = target.logical_shape[axis]
        covered_size = round_up(target_size, max(source_block, target_block))
        padded_axis = None
        if covered_size != source_size or pad_begin:
            padded_axis = axis
            paddings[axis] = _make_axis_padding(source, axis, pad_begin, target_size, modes[axis])
            source_origin -= pad_begin // source_block * source.logical_strides[axis]
        # Split the axis at the block size of each tensor.
        for step, next_step in pairwise([*sorted({1, source_block, target_block}), covered_size]):
            source_pitch, target_pitch = _compute_pitch(source, axis, step), _compute_pitch(target, axis, step)
            sub_axes.append(SubAxis(next_step // step, source_pitch, target_pitch, padded_axis, step))
    return make_buffer_copy_launch(CopyProblem(args, source, target, sub_axes, paddings, source_origin, fill), device)


def make_pack_launch(
    source_name: str,
    source: TensorSpec,
    target_name: str,
    device: DeviceInfo,
    *,
    split: Mapping[int, int | Sequence[int]],
    order: Sequence[int],
    pad: Mapping[int, int] | None = None,
    dtype: str | None = None,
) -> tuple[Launch, TensorSpec]:
    """Return a launch that zero-pads, splits and transposes an unblocked tensor, and the spec of its output.

    Args:
        source_name: The name of the operand or buffer to read.
        source: Its spec.
        target_name: The name of the buffer to write.
        device: The device that runs the launch.
        split: By axis, the sizes of the inner axes to split off. The axis is padded to a multiple of their product.
        order: The permutation of the axes after the split.
        pad: By axis, the minimum size before the split.
        dtype: The element type of the output. The default is that of `source`.

    Raises:
        ValueError: `order` is not a permutation, or more than six axes are padded.
    """
    min_sizes = pad or {}
    sub_axes = []
    paddings = {}
    for axis, (size, pitch) in enumerate(zip(source.shape, source.strides, strict=True)):
        factors = split.get(axis, ())
        inner_sizes = (factors,) if isinstance(factors, int) else tuple(factors)
        outer_size = ceil_div(max(size, min_sizes.get(axis, 0)), prod(inner_sizes))
        sizes = (outer_size, *inner_sizes)
        padded_axis = None
        if prod(sizes) != size:
            padded_axis = axis
            paddings[axis] = AxisPadding(0, size, prod(sizes))
        for sub_axis_size, step in zip(sizes, compute_dense_pitches(sizes), strict=True):
            sub_axes.append(SubAxis(sub_axis_size, step * pitch, 0, padded_axis, step))
    if sorted(order) != list(range(len(sub_axes))):
        raise ValueError(f"order must name each of the {len(sub_axes)} axes after the split once, got {tuple(order)}")

    target = TensorSpec(tuple(sub_axes[index].size for index in order), dtype or source.dtype)
    for index, target_pitch in zip(order, target.strides, strict=True):
        sub_axes[index] = sub_axes[index]._replace(target_pitch=target_pitch)
    problem = CopyProblem(with_offsets(source_name, target_name), source, target, sub_axes, paddings)
    return make_buffer_copy_launch(problem, device), target


def _parse_modes(mode: str | Sequence[str], rank: int) -> tuple[str, ...]:
    for name in [mode] if isinstance(mode, str) else mode:
        format_padding_mode(name)
    modes = (mode,) * rank if isinstance(mode, str) else tuple(mode)
    if len(modes) != rank:
        raise ValueError(f"mode must be one name, or one for each of the {rank} axes, got {mode!r}")
    return modes


def _make_axis_padding(source: TensorSpec, axis: int, pad_begin: int, target_size: int, mode: str) -> AxisPadding:
    source_size = source.logical_shape[axis]
    # An axis that is only cropped, or rounded up to a channel block, has nothing to map.
    if mode == "zeros" or (pad_begin <= 0 and target_size <= pad_begin + source_size):
        return AxisPadding(pad_begin, source_size, target_size)
    if not source_size or _get_block_size(source, axis) > 1:
        raise ValueError(f"mode {mode!r} needs an axis that is neither empty nor blocked, got axis {axis} of {source}")
    return AxisPadding(pad_begin, source_size, target_size, mode, source.logical_strides[axis])


def _get_block_size(spec: TensorSpec, axis: int) -> int:
    return spec.block if axis == _CHANNEL_AXIS else 1


def _compute_pitch(spec: TensorSpec, axis: int, step: int) -> int:
    """Return the distance in elements between coordinates that are `step` apart on the logical `axis`."""
    block_size = _get_block_size(spec, axis)
    return step if step < block_size else step // block_size * spec.logical_strides[axis]


def _make_texel_copy_launch(args: Sequence[str], source: TensorSpec, target: TensorSpec, device: DeviceInfo) -> Launch:
    batch_size, channel_count, *spatial_sizes = source.logical_shape
    return launch_items(
        batch_size * ceil_div(channel_count, TEXEL_CHANNELS) * prod(spatial_sizes),
        device,
        source=Path(__file__).with_name("copy_texels.cl"),
        entry="copy_texels",
        args=args,
        defines={
            "INDEX_TYPE": get_index_type((source, target)),
            **make_cast_defines(DTYPES[target.dtype]),
            **make_tensor_defines("SOURCE", source),
            **make_tensor_defines("TARGET", target),
        },
    )


def make_clear_launch(name: str, spec: TensorSpec, device: DeviceInfo) -> Launch:
    """Return a launch that sets every byte of the dense buffer `name` to zero."""
    source = Path(__file__).with_name("clear.cl")
    defines = {"ELEMENT_TYPE": DTYPES[spec.dtype].bit_pattern_type, "INDEX_TYPE": get_index_type([spec])}
    return launch_items(spec.extent, device, source=source, entry="clear", args=(name,), defines=defines)
