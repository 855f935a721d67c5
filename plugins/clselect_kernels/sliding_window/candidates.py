"""Enumerates the block configs of a sliding-window layer and ranks them by estimated cost."""

from itertools import product

import clselect as cs

from ..common.vectors import GPU_LOAD_BYTES, WORD_BYTES, get_accumulator_words, get_cpu_lanes, get_max_channel_lanes
from . import cpu
from .blocking import BlockConfig, get_aligned_channel_lanes, is_width_vectorized
from .cost_model import estimate_cpu_cost, estimate_gpu_cost

_BLOCK_HEIGHTS = (1, 2, 4, 7)
_BLOCK_WIDTHS = (1, 2, 4, 7, 8)
_MAX_BLOCKED_STRIDE = 4  # An axis with a larger stride or window has block size 1.
_MAX_BLOCKED_WINDOW = 11
_MAX_CPU_OUTPUT_VECTORS = 16
_MAX_CACHE_LINE_OUTPUT_VECTORS = 4
_MAX_GPU_OUTPUTS = 64
_MAX_GPU_SCALAR_OUTPUTS = 32  # With one lane, except for float32 and float64 convolution.
_MAX_RANKED_CONFIGS = 12
_MAX_CACHE_LINE_CONFIGS = 2
_ALTERNATIVE_GROUP_SIZES = (64, 256)
_TEXEL_LANES = 4


def rank_block_configs(
    layer: cs.Windowed, device: cs.DeviceInfo, min_lanes: int = 1, keep_packed_words: bool = False
) -> list[BlockConfig]:
    """Return the configs for the tuner to measure, with the default first.

    Args:
        layer: A depthwise convolution or a pooling layer.
        device: The target device.
        min_lanes: The number of adjacent channels that must be in one vector.
        keep_packed_words: Whether a vector is four 8-bit channels that stay packed in one register.
    """
    vectorize_width = is_width_vectorized(layer, device, min_lanes)
    lane_counts = [WORD_BYTES] if keep_packed_words else _list_lane_counts(layer, device, vectorize_width, min_lanes)
    heights = _list_block_sizes(layer, _BLOCK_HEIGHTS, axis=1)
    widths = [1] if vectorize_width else _list_block_sizes(layer, _BLOCK_WIDTHS, axis=2)
    blocks = [BlockConfig(lanes, height, width) for lanes, height, width in product(lane_counts, heights, widths)]
    blocks = [block for block in blocks if _fits_in_registers(layer, device, block)]

    if not device.is_cpu:
        blocks.sort(key=lambda block: estimate_gpu_cost(layer, device, block, keep_packed_words))
        alternatives = [blocks[0]._replace(group_size=size) for size in _ALTERNATIVE_GROUP_SIZES]
        return blocks[:_MAX_RANKED_CONFIGS] + alternatives

    blocks.sort(key=lambda block: estimate_cpu_cost(layer, device, block, vectorize_width))
    ranked = blocks[:_MAX_RANKED_CONFIGS]
    if not cpu.supports_cache_line_vectors(layer, device):
        return ranked
    small_blocks = [block for block in blocks if block.height * block.width <= _MAX_CACHE_LINE_OUTPUT_VECTORS]
    wide_blocks = [block._replace(lanes=cpu.CACHE_LINE_LANES) for block in small_blocks[:_MAX_CACHE_LINE_CONFIGS]]
    return wide_blocks + ranked if cpu.prefers_cache_line_vectors(layer) else ranked + wide_blocks


def _list_block_sizes(layer: cs.Windowed, sizes: tuple[int, ...], axis: int) -> list[int]:
    """Return the `sizes` that are valid along `axis`, which is 1 for the height and 2 for the width."""
    window, stride, dilation, output_size = (
        cs.pad_to_three_axes(values, 1)[axis]
        for values in (layer.window, layer.stride, layer.dilation, layer.out_spatial)
    )
    if dilation > 1 or stride > _MAX_BLOCKED_STRIDE or window > _MAX_BLOCKED_WINDOW:
        return [1]
    return [size for size in sizes if size == 1 or size <= output_size]


def _list_lane_counts(layer: cs.Windowed, device: cs.DeviceInfo, vectorize_width: bool, min_lanes: int) -> list[int]:
    x, y = layer.operands["x"], layer.operands["y"]
    if x.storage != "buffer" or y.storage != "buffer":
        return [_TEXEL_LANES]
    max_lanes = get_max_channel_lanes(x, y)
    if device.is_cpu:
        axis_size = layer.out_spatial[-1] if vectorize_width else layer.out_channels
        lanes = min(max_lanes, get_cpu_lanes(layer, device), cs.round_up_to_power_of_two(axis_size))
        return [max(lanes, min_lanes)]
    aligned_lanes = get_aligned_channel_lanes(x) if layer.out_channels == layer.channels else 1
    max_lanes = min(max_lanes, GPU_LOAD_BYTES // x.itemsize, aligned_lanes)
    narrower = [lanes for lanes in (max_lanes // 2, max_lanes // 4) if lanes * x.itemsize >= WORD_BYTES]
    return sorted({max(lanes, min_lanes) for lanes in (max_lanes, *narrower)})


def _fits_in_registers(layer: cs.Windowed, device: cs.DeviceInfo, block: BlockConfig) -> bool:
    vector_count = block.height * block.width
    if device.is_cpu:
        return vector_count <= _MAX_CPU_OUTPUT_VECTORS
    is_wide_conv = isinstance(layer, cs.Conv) and layer.operands["x"].itemsize >= WORD_BYTES
    max_outputs = _MAX_GPU_OUTPUTS if block.lanes > 1 or is_wide_conv else _MAX_GPU_SCALAR_OUTPUTS
    return vector_count * block.lanes * get_accumulator_words(layer) <= max_outputs
