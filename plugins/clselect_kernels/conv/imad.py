"""clDNN's IMAD convolution, for 8-bit tensors in b_fs_yx_fsv4 (NCHW4c). See imad.cl."""

from itertools import product
from math import prod
from pathlib import Path
from typing import NamedTuple

import clselect as cs

from ..common.keys import BYTE_DTYPES, get_output_args, make_key
from ..implicit_gemm.dispatch import pack_b
from ..implicit_gemm.operators import create_conv_problem
from ..implicit_gemm.zero_points import prepare_zero_points

_CHANNELS_PER_WORD = 4
_CHANNELS_PER_SLICE = 16
_WORK_ITEMS_PER_SLICE = 4
_MAX_GROUP_SIZE = 128
_MAX_BLOCK_INPUT_WIDTH = 16  # In pixels.
_MAX_SQUARE_BLOCK_WIDTH = 4
# Work-items per compute unit that the full-width and the half-width block need to be the default.
_FULL_BLOCK_OCCUPANCY = 192
_HALF_BLOCK_OCCUPANCY = 64

# The cl_khr_integer_dot_product function for each (input type, weight type).
_PACKED_DOT_FUNCTIONS = {
    ("int8", "int8"): "dot_4x8packed_ss_int",
    ("int8", "uint8"): "dot_4x8packed_su_int",
    ("uint8", "int8"): "dot_4x8packed_us_int",
    ("uint8", "uint8"): "dot_4x8packed_uu_uint",
}


class ImadConfig(NamedTuple):
    """The output pixels per work-item, and the shape of a work-group."""

    height: int
    width: int
    slices: int
    """Slices of 16 output channels per work-group."""
    group_size: int


class Imad:
    """The kernel `conv.imad_b_fs_yx_fsv4`."""

    name = "conv.imad_b_fs_yx_fsv4"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        excluded_features = {"depthwise", "depth_multiplier"}
        return make_key("conv", BYTE_DTYPES, {"NCHW4c"}, excluded_features=excluded_features, reorder="NCHW4c")

    @cs.hookimpl
    def validate(self, layer: cs.Conv, device: cs.DeviceInfo) -> str | None:
        group_in_channels = layer.weights[1]
        group_out_channels = layer.out_channels // layer.groups
        if layer.groups > 1 and (group_in_channels % _CHANNELS_PER_WORD or group_out_channels % _CHANNELS_PER_WORD):
            return (
                f"input and output channels per group must be multiples of {_CHANNELS_PER_WORD}, "
                f"got {group_in_channels} and {group_out_channels}"
            )
        if device.work_group_limit < _WORK_ITEMS_PER_SLICE:
            return f"the work-group size limit must be at least {_WORK_ITEMS_PER_SLICE}, got {device.work_group_limit}"
        return None

    @cs.hookimpl
    def priority(self, device: cs.DeviceInfo, reordered: bool) -> float:
        if device.is_cpu:
            return 7.5
        has_dot_instruction = bool(device.features & {"dp4a", "integer_dot"})
        return 7 if reordered and not has_dot_instruction else 5

    @cs.hookimpl
    def configs(self, layer: cs.Conv, device: cs.DeviceInfo) -> list[ImadConfig]:
        max_group_size = cs.round_down_to_power_of_two(min(_MAX_GROUP_SIZE, device.work_group_limit))
        group_sizes = [max_group_size, max(max_group_size // 2, _WORK_ITEMS_PER_SLICE)]
        slice_counts = _list_slice_counts(layer, max_group_size)[:2]
        configs = [
            ImadConfig(height, width, slices, group_size)
            for group_size, slices, (height, width) in product(group_sizes, slice_counts, _rank_blocks(layer, device))
            if _WORK_ITEMS_PER_SLICE * slices <= group_size
        ]
        return list(dict.fromkeys(configs))

    @cs.hookimpl
    def dispatch_data(self, layer: cs.Conv, device: cs.DeviceInfo, config: ImadConfig) -> cs.DispatchData:
        problem = create_conv_problem(layer.with_layouts("NHWC", "NHWC"))
        prepare, buffers, defines = prepare_zero_points(problem, device)
        split = {0: _CHANNELS_PER_SLICE, 2: _CHANNELS_PER_WORD}
        pack_launch, buffers["packed"] = pack_b(problem, device, (0, 3, 2, 1, 4), split=split)

        block_counts = []
        for axis_name, axis, block_size in zip("DHW", problem.axes, (1, config.height, config.width), strict=True):
            block_count = cs.ceil_div(axis.output_size, block_size)
            block_counts.append(block_count)
            # A tail block reads the inputs of outputs that it does not store.
            defines[f"CHECK_BOUNDS_{axis_name}"] = axis._replace(output_size=block_count * block_size).is_padded
        blocks_per_work_group = config.group_size // (_WORK_ITEMS_PER_SLICE * config.slices)
        spatial_tile_count = cs.ceil_div(layer.batch * prod(block_counts), blocks_per_work_group)
        channel_tile_count = layer.groups * cs.ceil_div(problem.column_count, _CHANNELS_PER_SLICE * config.slices)
        defines |= {
            "BLOCK_H": config.height,
            "BLOCK_W": config.width,
            "SLICES": config.slices,
            "GROUP_SIZE": config.group_size,
            "PACKED_DOT": _PACKED_DOT_FUNCTIONS[layer.dtype, layer.weight_dtype],
        }
        launch = cs.Launch(
            source=Path(__file__).with_suffix(".cl"),
            entry="imad_convolution",
            args=(*cs.with_offsets("x"), "packed", "corrections", *get_output_args(layer)),
            defines=defines,
            global_size=(spatial_tile_count * channel_tile_count * config.group_size,),
            local_size=(config.group_size,),
        )
        return cs.DispatchData(prepare=[*prepare, pack_launch], launches=[launch], buffers=buffers)


def select_output_block(layer: cs.Conv) -> tuple[int, int]:
    """Return the (height, width) of the output block by clDNN's rule.

    The width is the largest divisor of the output width whose input spans at most 16 pixels. A block of width 4 or less
    is square; a wider one has height 1.
    """
    _, output_height, output_width = cs.pad_to_three_axes(layer.out_spatial, 1)
    max_width = (_MAX_BLOCK_INPUT_WIDTH + 1 - layer.window[-1]) // layer.stride[-1]
    max_width = max(min(output_width, _MAX_BLOCK_INPUT_WIDTH, max_width), 1)
    divisors = [size for size in range(2, max_width + 1) if output_width % size == 0]
    width = max(divisors, default=max_width)
    height = min(width, output_height) if width <= _MAX_SQUARE_BLOCK_WIDTH else 1
    return height, width


def _rank_blocks(layer: cs.Conv, device: cs.DeviceInfo) -> list[tuple[int, int]]:
    """Return three block shapes, starting with the largest one that keeps the device occupied."""
    height, width = select_output_block(layer)
    full_block = (height, width)
    half_block = (1, cs.ceil_div(width, 2))
    quarter_block = (1, cs.ceil_div(width, 4))
    work_item_count = layer.operands["y"].size // (_CHANNELS_PER_WORD * height * width)
    if work_item_count >= _FULL_BLOCK_OCCUPANCY * device.compute_units:
        return [full_block, half_block, quarter_block]
    if work_item_count >= _HALF_BLOCK_OCCUPANCY * device.compute_units:
        return [half_block, full_block, quarter_block]
    return [quarter_block, half_block, full_block]


def _list_slice_counts(layer: cs.Conv, max_group_size: int) -> list[int]:
    """Return the slice counts per work-group that add at most 25% of padding, in descending order.

    The slices of a work-group share their input loads, so more slices are better.
    """
    total_slices = cs.ceil_div(layer.out_channels // layer.groups, _CHANNELS_PER_SLICE)
    slice_counts = []
    for slice_count in (8, 4, 2):
        padding_slices = cs.round_up(total_slices, slice_count) - total_slices
        if _WORK_ITEMS_PER_SLICE * slice_count <= max_group_size and 4 * padding_slices <= total_slices:
            slice_counts.append(slice_count)
    return [*slice_counts, 1]
