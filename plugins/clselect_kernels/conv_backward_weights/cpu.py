"""The weight gradient on a CPU. See cpu.cl."""

from collections.abc import Iterator
from math import gcd
from pathlib import Path
from typing import NamedTuple

import clselect as cs

from ..common.keys import ALL_FLOAT_DTYPES, make_key
from ..common.vectors import get_cpu_lanes
from .problem import OPERATOR, GradientProblem

_MAX_BLOCK_ROWS = 132
_MAX_BLOCK_COLUMNS = 320
_MIN_BLOCK_CHANNELS = 16
_PANEL_BYTES = 12 << 10
"""The size of a panel of x, which stays in the L1 cache."""
_BALANCED_ITEMS_PER_CORE = 8
_MIN_PIXELS_PER_SPLIT = 128
_NARROW_GROUP_BYTES = 128
_CACHED_SPLIT_BYTES = 2 << 20
_SLOTS_PER_LOAD = 1.3
"""The cost of a load in a load-bound microkernel. A slot is the time of one vector multiply-add."""
_SLOTS_PER_GATHER = 3


class CpuConfig(NamedTuple):
    """A register tile of cpu.cl: out channels by vectors of columns."""

    tile_rows: int
    tile_vectors: int


class CpuTiled:
    """The kernel `conv_backward_weights.cpu_tiled`."""

    name = f"{OPERATOR}.cpu_tiled"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return make_key(OPERATOR, ALL_FLOAT_DTYPES, reorder="NHWC")

    @cs.hookimpl
    def validate(self, device: cs.DeviceInfo) -> str | None:
        return None if device.is_cpu else f"requires a CPU device, got a {device.kind}"

    @cs.hookimpl
    def priority(self) -> float:
        return 4

    @cs.hookimpl
    def configs(self, layer: cs.ConvBackwardWeights, device: cs.DeviceInfo) -> Iterator[CpuConfig]:
        has_32_registers = device.architecture in ("avx512", "neon")
        tiles = [CpuConfig(6, 4), CpuConfig(8, 3), CpuConfig(8, 2)] if has_32_registers else [CpuConfig(4, 3)]
        lanes = get_cpu_lanes(layer, device)

        def estimate_cost(config: CpuConfig) -> float:
            row_tiles = cs.ceil_div(layer.out_channels // layer.groups, config.tile_rows)
            block_taps, block_channels = _choose_column_block(layer, lanes, config)
            block_count = cs.ceil_div(layer.tap_count, block_taps) * cs.ceil_div(layer.weights[1], block_channels)
            panel_count = block_count * cs.ceil_div(block_taps * block_channels, config.tile_vectors * lanes)
            load_slots = _SLOTS_PER_LOAD * (config.tile_rows + config.tile_vectors)
            tile_slots = max(config.tile_rows * config.tile_vectors, load_slots) + config.tile_vectors / 2
            gather_slots = _SLOTS_PER_GATHER * config.tile_vectors * lanes / gcd(block_channels, lanes)
            return panel_count * (row_tiles * tile_slots + gather_slots)

        yield from sorted([CpuConfig(6, 2), *tiles, CpuConfig(8, 1)], key=estimate_cost)

    @cs.hookimpl
    def dispatch_data(self, layer: cs.ConvBackwardWeights, device: cs.DeviceInfo, config: CpuConfig) -> cs.DispatchData:
        problem = GradientProblem.from_layer(layer)
        lanes = get_cpu_lanes(layer, device)
        row_count = layer.out_channels // layer.groups
        block_rows = _divide_evenly(row_count, _MAX_BLOCK_ROWS, config.tile_rows)
        block_taps, block_channels = _choose_column_block(layer, lanes, config)
        gather_lanes = gcd(block_channels, lanes)
        if problem.views["x"].strides[-1] != 1 and gather_lanes > 1:
            problem = problem.stage_operand("x", device)

        column_blocks = cs.ceil_div(layer.tap_count, block_taps) * cs.ceil_div(layer.weights[1], block_channels)
        block_count = layer.groups * cs.ceil_div(row_count, block_rows) * column_blocks
        split_count = _choose_split_count(problem, device, block_count)
        max_block_pixels = _PANEL_BYTES // (config.tile_vectors * lanes * problem.sum_bytes)
        launch = cs.launch_items(
            block_count * split_count,
            device,
            source=Path(__file__).with_suffix(".cl"),
            entry="weight_gradient_cpu",
            args=(),
            defines={
                "TILE_ROWS": config.tile_rows,
                "TILE_VECTORS": config.tile_vectors,
                "LANES": lanes,
                "GATHER_LANES": gather_lanes,
                "BLOCK_ROWS": block_rows,
                "BLOCK_TAPS": block_taps,
                "BLOCK_CHANNELS": block_channels,
                "BLOCK_PIXELS": _divide_evenly(cs.ceil_div(layer.reduction_length, split_count), max_block_pixels, 8),
            },
        )
        return problem.create_dispatch_data(launch, device, split_count)


def _divide_evenly(size: int, max_block_size: int, multiple: int) -> int:
    """Return the multiple of `multiple` that divides `size` into the fewest, most equal blocks of about the maximum."""
    return cs.round_up(cs.ceil_div(size, cs.ceil_div(size, max_block_size)), multiple)


def _choose_column_block(layer: cs.ConvBackwardWeights, lanes: int, config: CpuConfig) -> tuple[int, int]:
    """Return the taps and the channels of a block. It has all taps if possible, since they are contiguous in y."""
    channel_count = layer.weights[1]
    block_taps = _divide_evenly(layer.tap_count, _MAX_BLOCK_COLUMNS // min(channel_count, _MIN_BLOCK_CHANNELS), 1)
    if channel_count < _MIN_BLOCK_CHANNELS:
        return block_taps, channel_count
    multiple = lanes * config.tile_vectors // gcd(config.tile_vectors, block_taps)
    if multiple * block_taps > _MAX_BLOCK_COLUMNS or multiple > channel_count:
        multiple = lanes
    max_channels = _MAX_BLOCK_COLUMNS // (block_taps * multiple) * multiple
    return block_taps, _divide_evenly(channel_count, max_channels, multiple)


def _choose_split_count(problem: GradientProblem, device: cs.DeviceInfo, block_count: int) -> int:
    """Return the split-K factor that gives every core the same number of items, unless they have many already.

    Narrow channels-last groups share cache lines, so their splits are short enough to stay cached for all groups.
    """
    gradient = problem.views["grad_y"]
    if problem.layer.groups > 1 and gradient.strides[-2] * gradient.itemsize <= _NARROW_GROUP_BYTES:
        count = sum(view.nbytes for view in problem.views.values()) // _CACHED_SPLIT_BYTES
    elif block_count < _BALANCED_ITEMS_PER_CORE * device.compute_units:
        count = device.compute_units // gcd(device.compute_units, block_count)
    else:
        count = 1
    return max(min(count, problem.layer.reduction_length // _MIN_PIXELS_PER_SPLIT, problem.max_partial_count), 1)
