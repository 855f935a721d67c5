"""The weight gradient of a depthwise convolution. See depthwise.cl."""

from collections.abc import Iterator
from math import gcd
from pathlib import Path
from typing import NamedTuple

import clselect as cs

from ..common.keys import ALL_FLOAT_DTYPES, make_key
from ..common.vectors import get_cpu_lanes
from .problem import OPERATOR, GradientProblem

_MAX_TILE_TAPS = 9
_GPU_GROUP_SIZE = 128
_GPU_VECTOR_BYTES = 16
_GPU_CHANNEL_VECTORS = 16
_CPU_CHANNEL_VECTORS = 16
_WORK_GROUPS_PER_MULTIPROCESSOR = 4
_WORK_GROUPS_PER_CORE = 2
_MIN_BLOCKS_PER_SLOT = 2
_PARTIAL_SUM_RESERVE_BYTES = 1 << 20


class DepthwiseConfig(NamedTuple):
    """A tiling of depthwise.cl.

    Attributes:
        block_width: The pixels per step.
        work_groups_per_unit: The work-groups per compute unit that split-K aims for. 0 disables it.
    """

    block_width: int
    work_groups_per_unit: int


class Depthwise:
    """The kernel `conv_backward_weights.depthwise`."""

    name = f"{OPERATOR}.depthwise"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return make_key(OPERATOR, ALL_FLOAT_DTYPES, excluded_features={"groups"}, reorder="NHWC")

    @cs.hookimpl
    def validate(self, layer: cs.ConvBackwardWeights) -> str | None:
        return None if layer.forward.is_depthwise else f"requires one input channel per group, got {layer.weights[1]}"

    @cs.hookimpl
    def priority(self) -> float:
        return 3

    @cs.hookimpl
    def configs(self, layer: cs.ConvBackwardWeights, device: cs.DeviceInfo) -> Iterator[DepthwiseConfig]:
        _, tile_width = _choose_tap_tile(layer)
        out_width = layer.out_spatial[-1]
        candidates = (4, 2, 1) if device.is_cpu else (7, 4, 2, 1)
        widths = [width for width in candidates if _count_block_inputs(layer, width) <= width * tile_width]
        # A step costs its loads, and about as much as two more for its addresses.
        widths.sort(key=lambda width: cs.ceil_div(out_width, width) * (_count_block_inputs(layer, width) + width + 2))
        count = _WORK_GROUPS_PER_CORE if device.is_cpu else _WORK_GROUPS_PER_MULTIPROCESSOR
        for work_groups_per_unit in (count, 2 * count):
            for width in widths:
                yield DepthwiseConfig(width, work_groups_per_unit)
        yield DepthwiseConfig(widths[0], 0)

    @cs.hookimpl
    def dispatch_data(
        self, layer: cs.ConvBackwardWeights, device: cs.DeviceInfo, config: DepthwiseConfig
    ) -> cs.DispatchData:
        problem = GradientProblem.from_layer(layer).merge_groups(layer.groups)
        lanes = _choose_lanes(problem, device)
        if device.is_cpu and lanes > 1:
            problem = _stage_within_budget(problem, device)

        tile_lines, tile_width = _choose_tap_tile(layer)
        vector_count = cs.ceil_div(layer.out_channels, lanes)
        item_bytes = tile_lines * tile_width * lanes * problem.sum_bytes
        if device.is_cpu:
            group_size, slot_count, channel_vectors = 1, 1, min(vector_count, _CPU_CHANNEL_VECTORS)
        else:
            max_group_size = min(_GPU_GROUP_SIZE, device.work_group_limit, device.local_memory // item_bytes)
            group_size = cs.round_down_to_power_of_two(max(max_group_size, 1))
            channel_vectors = 1
            if problem.views["x"].strides[-1] == 1:
                channel_vectors = min(max(gcd(vector_count, _GPU_CHANNEL_VECTORS), 4), group_size)
            slot_count = group_size // channel_vectors

        tap_tiles = layer.tap_count // (layer.window[-1] * tile_lines) * cs.ceil_div(layer.window[-1], tile_width)
        tile_count = tap_tiles * cs.ceil_div(vector_count, channel_vectors)
        out_width = layer.out_spatial[-1]
        block_count = layer.reduction_length // out_width * cs.ceil_div(out_width, config.block_width)
        split_count = min(
            config.work_groups_per_unit * device.compute_units // tile_count,
            block_count // (slot_count * _MIN_BLOCKS_PER_SLOT),
            problem.max_partial_count,
        )
        split_count = max(split_count, 1)
        launch = cs.Launch(
            source=Path(__file__).with_suffix(".cl"),
            entry="weight_gradient_depthwise",
            args=(),
            defines={
                "GROUP_SIZE": group_size,
                "LANES": lanes,
                "CHANNEL_VECTORS": channel_vectors,
                "SLOTS": slot_count,
                "TILE_LINES": tile_lines,
                "TILE_WIDTH": tile_width,
                "BLOCK_WIDTH": config.block_width,
                "INPUT_STEP": _get_input_step(layer, config.block_width),
                **{f"{name.upper()}_LANES": view.get_aligned_lanes(-1) for name, view in problem.views.items()},
            },
            global_size=(tile_count * split_count * group_size,),
            local_size=(group_size,),
            local_memory=group_size * item_bytes if group_size > 1 else 0,
        )
        return problem.create_dispatch_data(launch, device, split_count)


def _choose_lanes(problem: GradientProblem, device: cs.DeviceInfo) -> int:
    """Return the channels per vector. With a depth multiplier, the channels of x and grad_y do not correspond."""
    layer = problem.layer
    if layer.out_channels > layer.groups:
        return 1
    if device.is_cpu:
        return min(get_cpu_lanes(layer, device), cs.round_up_to_power_of_two(layer.groups))
    aligned_lanes = (view.get_aligned_lanes(-1) for view in problem.views.values())
    return min(_GPU_VECTOR_BYTES // problem.sum_bytes, *aligned_lanes)


def _stage_within_budget(problem: GradientProblem, device: cs.DeviceInfo) -> GradientProblem:
    """Return `problem` with each operand whose channels are strided copied to channels last, if scratch allows."""
    for name, view in problem.views.items():
        fits_budget = view.size * view.itemsize + _PARTIAL_SUM_RESERVE_BYTES <= problem.free_scratch_bytes
        if view.strides[-1] != 1 and fits_budget:
            problem = problem.stage_operand(name, device)
    return problem


def _choose_tap_tile(layer: cs.ConvBackwardWeights) -> tuple[int, int]:
    """Return the lines and the width of the tile of taps. The lines divide those of the window."""
    window_width = layer.window[-1]
    tile_width = cs.ceil_div(window_width, cs.ceil_div(window_width, _MAX_TILE_TAPS))
    line_count = layer.tap_count // window_width
    return max(lines for lines in range(1, _MAX_TILE_TAPS // tile_width + 1) if line_count % lines == 0), tile_width


def _get_input_step(layer: cs.ConvBackwardWeights, block_width: int) -> int:
    _, tile_width = _choose_tap_tile(layer)
    return gcd(layer.stride[-1] if block_width > 1 else 0, layer.dilation[-1] if tile_width > 1 else 0) or 1


def _count_block_inputs(layer: cs.ConvBackwardWeights, block_width: int) -> int:
    """Return BLOCK_INPUTS of depthwise.cl."""
    _, tile_width = _choose_tap_tile(layer)
    span = (block_width - 1) * layer.stride[-1] + (tile_width - 1) * layer.dilation[-1]
    return span // _get_input_step(layer, block_width) + 1
