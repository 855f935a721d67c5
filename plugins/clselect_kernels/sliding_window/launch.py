"""Builds the launch of a kernel that includes sliding_window.h."""

from collections.abc import Mapping, Sequence
from math import gcd
from pathlib import Path

import clselect as cs

from ..common.vectors import WORD_BYTES
from . import cpu
from .blocking import (
    MAX_SEGMENT_TAPS,
    BlockConfig,
    count_blocks,
    get_aligned_channel_lanes,
    get_aligned_width_lanes,
    get_row_load_lanes,
    is_width_vectorized,
)


def make_launch(
    layer: cs.Windowed,
    device: cs.DeviceInfo,
    block: BlockConfig,
    *,
    source: Path,
    entry: str,
    args: Sequence[str],
    defines: Mapping[str, cs.Define],
    min_lanes: int = 1,
) -> cs.Launch:
    """Return a launch with one item per block, and the constants of sliding_window.h added to `defines`.

    `min_lanes` must be the value that was passed to `rank_block_configs`.
    """
    x = layer.operands["x"]
    vectorize_width = is_width_vectorized(layer, device, min_lanes)
    if block.lanes == 1 and not device.is_cpu:
        # The arithmetic is scalar, but loads and stores are vectors along the width.
        outputs = [spec for name, spec in layer.operands.items() if name in ("y", "residual", "indices")]
        load_lanes = get_row_load_lanes(layer, block)
        store_lanes = gcd(block.width, layer.out_spatial[-1], *map(get_aligned_width_lanes, outputs))
        is_aligned = True
    else:
        load_lanes = block.lanes
        store_lanes = block.lanes if vectorize_width else 1
        is_aligned = get_aligned_channel_lanes(x) >= load_lanes and layer.out_channels == layer.channels
    loads_words = is_aligned and x.storage == "buffer" and not device.is_cpu

    contiguous_channels = layer.out_channels if x.layout == "NHWC" else x.block
    segment_count = cs.ceil_div(layer.window[-1], MAX_SEGMENT_TAPS)
    block_defines = {
        "LANES": block.lanes,
        "VECTORIZE_WIDTH": vectorize_width,
        "BLOCK_H": block.height,
        "BLOCK_W": block.width,
        "SEGMENT_TAPS": cs.ceil_div(layer.window[-1], segment_count),
        "INNER_CHANNEL_VECTORS": cs.ceil_div(contiguous_channels, block.lanes),
        "LOAD_LANES": load_lanes,
        "LOAD_WORDS": load_lanes * x.itemsize // WORD_BYTES if loads_words else 0,
        "STORE_LANES": store_lanes,
        "PREFETCH": device.is_cpu and cpu.should_prefetch(layer),
        "INPUT_IS_IMAGE": x.storage != "buffer",
        "UNROLL_EPILOGUE": not device.is_cpu or cpu.should_unroll_epilogue(layer, block),
    }
    return cs.launch_items(
        count_blocks(layer, block, vectorize_width),
        device,
        source=source,
        entry=entry,
        args=args,
        defines={**block_defines, **defines},
        group_size=block.group_size,
    )
