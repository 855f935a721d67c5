"""The converters of nodes that only view or copy their inputs."""

from itertools import accumulate

import numpy as np

from clselect.core.arguments import parse_choice
from clselect.core.dataflow import Value, make_constant
from clselect.core.onnx_node import Converter, OnnxNode, mark_parameters, normalize_axes
from clselect.frontends.onnx.einsum import convert_einsum
from clselect.frontends.onnx.masks import convert_one_hot, convert_trilu

_PADDING_MODES = {"constant": "zeros", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def convert_identity(node: OnnxNode) -> Value:
    """Convert Identity."""
    return node.get_input(0)


@mark_parameters(1)
def convert_dropout(node: OnnxNode) -> Value:
    """Convert Dropout for inference, without its mask."""
    node.ignore_attributes("ratio", "seed")
    if node.find_input(2) and node.get_constant(2, "training mode").any():
        raise ValueError("is supported for inference only")
    return node.get_input(0)


@mark_parameters(1)
def convert_reshape(node: OnnxNode) -> Value:
    """Convert Reshape, Flatten, Squeeze or Unsqueeze, whose output shape the schema infers."""
    node.ignore_attributes("allowzero", "axis", "axes")
    if node.find_input(1):
        node.get_constant(1, "shape")
    return node.reshape(node.get_input(0), node.get_output_type().shape)


def convert_transpose(node: OnnxNode) -> Value:
    """Convert Transpose."""
    x = node.get_input(0)
    return node.transpose(x, node.attributes.get("perm") or range(len(x.shape))[::-1])


@mark_parameters(1)
def convert_slice(node: OnnxNode) -> Value:
    """Convert Slice."""
    x = node.get_input(0)
    starts, ends = node.get_argument(1, "starts"), node.get_argument(2, "ends")
    axes = normalize_axes(node.get_argument(3, "axes", range(len(starts))), len(x.shape))
    steps = node.get_argument(4, "steps", [1] * len(starts))
    slices = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # With a negative step, ONNX clamps a start before the first element to it, where Python selects nothing.
        slices[axis] = slice(max(start, -x.shape[axis]), end, step)
    return node.slice_axes(x, slices)


@mark_parameters(1)
def convert_split(node: OnnxNode) -> list[Value]:
    """Convert Split, whose output sizes the schema infers."""
    node.ignore_attributes("split", "num_outputs")
    x = node.get_input(0)
    (axis,) = normalize_axes([node.attributes.get("axis", 0)], len(x.shape))
    sizes = [node.get_output_type(index).shape[axis] for index in range(node.output_count)]
    if sum(sizes) != x.shape[axis]:
        raise ValueError(f"needs sizes that add up to {x.shape[axis]}, got {sizes}")
    bounds = zip(accumulate(sizes), sizes, strict=True)
    return [node.slice_axes(x, {axis: slice(end - size, end)}) for end, size in bounds]


@mark_parameters(1)
def convert_expand(node: OnnxNode) -> Value:
    """Convert Expand."""
    node.get_constant(1, "shape")
    return node.broadcast(node.get_input(0), node.get_output_type().shape)


@mark_parameters(1)
def convert_tile(node: OnnxNode) -> Value:
    """Convert Tile, as a broadcast along a new axis before each repeated one."""
    x, repeats = node.get_input(0), node.get_constant(1, "repeats").tolist()
    split_shape: list[int] = []
    repeated_shape: list[int] = []
    for size, repeat_count in zip(x.shape, repeats, strict=True):
        split_shape += [size] if repeat_count == 1 else [1, size]
        repeated_shape += [size] if repeat_count == 1 else [repeat_count, size]
    repeated = node.broadcast(node.reshape(x, split_shape), repeated_shape)
    return node.reshape(repeated, node.get_output_type().shape, "tile")


def convert_depth_to_space(node: OnnxNode) -> Value:
    """Convert DepthToSpace."""
    x, output_shape = node.get_input(0), node.get_output_type().shape
    block = node.attributes["blocksize"]
    batch, channels, spatial = x.shape[0], output_shape[1], x.shape[2:]
    if _has_outer_channels(node):
        view = node.transpose(node.reshape(x, (batch, channels, block, block, *spatial)), (0, 1, 4, 2, 5, 3))
    else:
        view = node.transpose(node.reshape(x, (batch, block, block, channels, *spatial)), (0, 3, 4, 1, 5, 2))
    return node.reshape(view, output_shape, "depth_to_space")


def convert_space_to_depth(node: OnnxNode) -> Value:
    """Convert SpaceToDepth."""
    x, output_shape = node.get_input(0), node.get_output_type().shape
    block = node.attributes["blocksize"]
    blocks = node.reshape(x, (*x.shape[:2], output_shape[2], block, output_shape[3], block))
    axes = (0, 1, 3, 5, 2, 4) if _has_outer_channels(node) else (0, 3, 5, 1, 2, 4)
    return node.reshape(node.transpose(blocks, axes), output_shape, "space_to_depth")


def _has_outer_channels(node: OnnxNode) -> bool:
    """Return whether the depth axis is ordered (channel, block row, block column), which is mode "CRD"."""
    if (mode := node.attributes.get("mode", "DCR")) not in ("DCR", "CRD"):
        raise ValueError(f"needs mode to be 'DCR' or 'CRD', got {mode!r}")
    return bool(mode == "CRD")


def convert_concat(node: OnnxNode) -> Value:
    """Convert Concat."""
    return node.concatenate(list(map(node.get_input, range(len(node.values)))), node.attributes["axis"])


@mark_parameters(1, run_time_indices=(2,))
def convert_pad(node: OnnxNode) -> Value:
    """Convert Pad. Negative pads become a slice, which precedes the padding as in ONNX Runtime."""
    x = node.get_input(0)
    mode = _PADDING_MODES[parse_choice("mode", node.attributes.get("mode", "constant"), _PADDING_MODES)]
    pads, axes = node.get_argument(1, "pads", []), node.get_argument(3, "axes", range(len(x.shape)))
    fill = node.find_input(2) or make_constant(np.array(node.attributes.get("value", 0), x.dtype))
    if np.ndim(axes) != 1 or np.shape(pads) != (2 * len(axes),) or set(fill.shape) - {1}:
        raise ValueError(f"needs two pads for each of the axes {axes} and one fill value, got {pads} and {fill.shape}")
    padding, slices = [(0, 0)] * len(x.shape), {}
    for axis, begin, end in zip(normalize_axes(axes, len(x.shape)), pads, pads[len(axes) :], strict=False):
        if (output_size := begin + x.shape[axis] + end) < 0:
            raise ValueError(f"cannot remove more than the {x.shape[axis]} elements of axis {axis}, got {pads}")
        padding[axis] = (min(max(begin, 0), output_size), min(max(end, 0), output_size))
        slices[axis] = slice(max(-begin, 0), max(x.shape[axis] + min(end, 0), 0))
    if min(pads, default=0) < 0:
        x = node.slice_axes(x, slices)
    if not any(map(any, padding)):
        return x
    if mode != "zeros":
        return node.pad(x, padding, mode=mode)
    if fill.data is not None and 0 not in x.shape:
        return node.pad(x, padding, fill.data.item())
    return _concatenate_borders(node, x, padding, node.reshape(fill, ()))


def _concatenate_borders(node: OnnxNode, x: Value, padding: list[tuple[int, int]], fill: Value) -> Value:
    """Return `x` between broadcasts of the scalar `fill`. The nested concatenations share one buffer."""
    for axis, widths in enumerate(padding):
        if any(widths):
            begin, end = (node.broadcast(fill, (*x.shape[:axis], width, *x.shape[axis + 1 :])) for width in widths)
            x = node.concatenate([begin, x, end], axis)
    return x


CONVERTERS: dict[str, Converter] = {
    "Concat": convert_concat,
    "DepthToSpace": convert_depth_to_space,
    "Dropout": convert_dropout,
    "Einsum": convert_einsum,
    "Expand": convert_expand,
    "Flatten": convert_reshape,
    "Identity": convert_identity,
    "OneHot": convert_one_hot,
    "Pad": convert_pad,
    "Reshape": convert_reshape,
    "Slice": convert_slice,
    "SpaceToDepth": convert_space_to_depth,
    "Split": convert_split,
    "Squeeze": convert_reshape,
    "Tile": convert_tile,
    "Transpose": convert_transpose,
    "Trilu": convert_trilu,
    "Unsqueeze": convert_reshape,
}
