"""The geometry of the output blocks in sliding_window.h: block counts and vector widths."""

from math import gcd
from typing import NamedTuple

import clselect as cs

from ..common.vectors import WORD_BYTES, get_channel_alignment

MAX_SEGMENT_TAPS = 16
"""A wider window is processed in segments of at most this many taps, which bounds register use and code size."""


class BlockConfig(NamedTuple):
    """The block of outputs that one item computes."""

    lanes: int
    """Channels per vector or, if `is_width_vectorized`, adjacent outputs per vector."""
    height: int
    width: int
    group_size: int = 128


def is_width_vectorized(layer: cs.Windowed, device: cs.DeviceInfo, min_lanes: int) -> bool:
    """Return whether vector lanes are adjacent outputs instead of channels, which applies to NCHW on a CPU."""
    return device.is_cpu and layer.layout == "NCHW" and min_lanes == 1 and layer.operands["y"].block == 1


def count_blocks(layer: cs.Windowed, block: BlockConfig, vectorize_width: bool) -> int:
    """Return the number of blocks that cover the output, which is the launch's item count."""
    depth, height, width = cs.pad_to_three_axes(layer.out_spatial, 1)
    block_channels = 1 if vectorize_width else block.lanes
    block_width = block.lanes if vectorize_width else block.width
    padded_channels = cs.round_up(layer.out_channels, layer.operands["x"].block)
    blocks_per_plane = cs.ceil_div(height, block.height) * cs.ceil_div(width, block_width)
    return layer.batch * cs.ceil_div(padded_channels, block_channels) * depth * blocks_per_plane


def get_aligned_channel_lanes(spec: cs.TensorSpec) -> int:
    """Return the lane count of the widest aligned vectors that cover all channels without leaving the tensor."""
    if spec.block > 1:
        return spec.get_aligned_lanes(1)
    return gcd(spec.logical_shape[1], get_channel_alignment(spec))


def get_aligned_width_lanes(spec: cs.TensorSpec) -> int:
    """Return the lane count of the widest aligned vector along the width."""
    return spec.get_aligned_lanes(-1) if spec.layout == "NCHW" else 1


def get_row_load_lanes(layer: cs.Windowed, block: BlockConfig) -> int:
    """Return the lane count of the widest aligned loads along an input row that never straddle the input's edge."""
    if layer.dilation[-1] > 1 or layer.window[-1] > MAX_SEGMENT_TAPS:
        return 1
    x = layer.operands["x"]
    lanes = gcd(block.width * layer.stride[-1], layer.spatial[-1], get_aligned_width_lanes(x))
    return lanes if lanes * x.itemsize >= WORD_BYTES else 1
