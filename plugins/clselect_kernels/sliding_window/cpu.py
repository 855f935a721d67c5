"""CPU heuristics for sliding-window kernels: vector width, epilogue unrolling and software prefetching."""

import clselect as cs

from ..common.keys import has_short_epilogue
from .blocking import BlockConfig

CACHE_LINE_LANES = 16
"""float32 elements per 64-byte cache line."""

_CACHE_CAPACITY_BYTES = 7 << 20  # The combined size of x and y above which they stream from memory.
_CACHE_CONFLICT_CHANNELS = 128  # With a multiple of this many channels, a block's pixels map to few cache sets.
_SMALL_WINDOW_TAPS = 9
_MEDIUM_WINDOW_TAPS = 25
_MIN_STREAMING_WIDTH = 9  # In output pixels.
_MAX_PREFETCH_STRIDE = 2


def supports_cache_line_vectors(layer: cs.Windowed, device: cs.DeviceInfo) -> bool:
    """Return whether a CPU with narrower native vectors can process one cache line of channels per vector."""
    x, y = layer.operands["x"], layer.operands["y"]
    return (
        device.lanes < CACHE_LINE_LANES
        and x.layout == y.layout == "NHWC"
        and x.dtype == "float32"
        and layer.channels == layer.out_channels
        and layer.channels % CACHE_LINE_LANES == 0
    )


def prefers_cache_line_vectors(layer: cs.Windowed) -> bool:
    """Return whether cache-line vectors are expected to be faster than native vectors.

    They leave registers for only a small block, so they suit memory-bound layers. They also help under cache set
    conflicts, which would evict a line before its second half is read.
    """
    is_memory_bound = max(layer.stride) > 1 or _get_working_set_bytes(layer) > _CACHE_CAPACITY_BYTES
    if not isinstance(layer, cs.Conv):
        return layer.tap_count <= (_MEDIUM_WINDOW_TAPS if is_memory_bound else _SMALL_WINDOW_TAPS)
    if layer.weights[1] != 1:
        return False
    if layer.channels % _CACHE_CONFLICT_CHANNELS == 0 and layer.tap_count <= _SMALL_WINDOW_TAPS:
        return True
    return is_memory_bound and layer.tap_count <= _MEDIUM_WINDOW_TAPS and layer.out_spatial[-1] >= _MIN_STREAMING_WIDTH


def should_unroll_epilogue(layer: cs.Windowed, block: BlockConfig) -> bool:
    """Return whether to unroll the loop over a block's stores.

    If the output has tail blocks, the compiler sinks each accumulator's arithmetic below the bounds check of its store.
    That keeps all loaded inputs live, and with a large window they spill.
    """
    _, height, width = cs.pad_to_three_axes(layer.out_spatial, 1)
    has_tail_blocks = height % block.height != 0 or width % block.width != 0
    if has_tail_blocks and layer.tap_count > _SMALL_WINDOW_TAPS:
        return False
    return has_short_epilogue(layer) and layer.layout == layer.out_layout


def should_prefetch(layer: cs.Windowed) -> bool:
    """Return whether to issue software prefetches for the next block.

    The hardware prefetcher does not follow a block's strides in NHWC, which matters once the working set exceeds the
    cache. Small or non-overlapping windows have too little arithmetic to hide the prefetch instructions, so each of
    these raises the threshold.
    """
    x, y = layer.operands["x"], layer.operands["y"]
    if not (layer.is_float and x.layout == y.layout == "NHWC") or max(layer.dilation) > 1:
        return False
    for stride, window in zip(layer.stride, layer.window, strict=True):
        if stride > min(window, _MAX_PREFETCH_STRIDE):
            return False
    threshold_bytes = _CACHE_CAPACITY_BYTES
    if not isinstance(layer, cs.Conv) or layer.reduction_length <= _SMALL_WINDOW_TAPS:
        threshold_bytes += _CACHE_CAPACITY_BYTES
    if layer.stride == layer.window:
        threshold_bytes += _CACHE_CAPACITY_BYTES
    return _get_working_set_bytes(layer) > threshold_bytes


def _get_working_set_bytes(layer: cs.Windowed) -> int:
    return layer.operands["x"].nbytes + layer.operands["y"].nbytes
