"""Depthwise convolution, and grouped convolution whose groups fit in one vector. See depthwise.cl."""

from pathlib import Path

import clselect as cs

from .. import sliding_window
from ..common.keys import ALL_FLOAT_DTYPES, BYTE_DTYPES, get_output_args, make_key
from ..common.vectors import MAX_LANES, get_accumulator_dtype, get_max_channel_lanes

_MAX_CPU_GROUP_CHANNELS = 8
_MAX_GPU_GROUP_CHANNELS = 4
_MAX_EFFICIENT_DEPTH_MULTIPLIER = 8
_MAX_BYTE_PRODUCT = 255 * 255
_FLOAT32_EXACT_INTEGER_LIMIT = 2**24
_CACHE_LINE_ELEMENTS = 16


class Depthwise:
    """The kernel `conv.depthwise`."""

    name = "conv.depthwise"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return make_key(
            "conv", ALL_FLOAT_DTYPES | BYTE_DTYPES, cs.LAYOUTS, extra_features={"padding_mode"}, reorder="NCHW4c"
        )

    @cs.hookimpl
    def validate(self, layer: cs.Conv, device: cs.DeviceInfo) -> str | None:
        group_in_channels = layer.weights[1]
        group_out_channels = layer.out_channels // layer.groups
        max_channels = min(
            get_max_channel_lanes(layer.operands["x"], layer.operands["y"]),
            _MAX_CPU_GROUP_CHANNELS if device.is_cpu else _MAX_GPU_GROUP_CHANNELS,
        )
        if group_in_channels > 1 and (group_in_channels != group_out_channels or max_channels % group_in_channels):
            return (
                f"a group must have 1 input channel, or equal input and output channel counts that divide "
                f"{max_channels}, got {group_in_channels} and {group_out_channels}"
            )
        return None

    @cs.hookimpl
    def priority(self, layer: cs.Conv, device: cs.DeviceInfo) -> float:
        if layer.weights[1] == 1:
            return 3 if layer.out_channels <= _MAX_EFFICIENT_DEPTH_MULTIPLIER * layer.channels else 7
        if layer.layout == "NCHW" or layer.groups == 1:
            return 7
        return 3.5 if device.is_cpu or not layer.is_float else 5

    @cs.hookimpl
    def configs(self, layer: cs.Conv, device: cs.DeviceInfo) -> list[sliding_window.BlockConfig]:
        return sliding_window.rank_block_configs(layer, device, min_lanes=layer.weights[1])

    @cs.hookimpl
    def dispatch_data(
        self, layer: cs.Conv, device: cs.DeviceInfo, config: sliding_window.BlockConfig
    ) -> cs.DispatchData:
        channels_per_group = layer.weights[1]
        weight_pitch = cs.round_up(layer.out_channels, MAX_LANES)
        if device.is_cpu:
            # An odd number of cache lines distributes a window's weights across the cache sets.
            weight_pitch |= _CACHE_LINE_ELEMENTS
        float32_is_exact = layer.reduction_length * _MAX_BYTE_PRODUCT < _FLOAT32_EXACT_INTEGER_LIMIT
        math_dtype = "float32" if float32_is_exact and not layer.is_float else get_accumulator_dtype(layer).name
        weights = cs.TensorSpec((layer.out_channels, channels_per_group, layer.tap_count), layer.weight_dtype)
        packing = cs.pack("w", weights, "packed", device, order=(2, 1, 0), pad={0: weight_pitch}, dtype=math_dtype)
        launch = sliding_window.make_launch(
            layer,
            device,
            config,
            source=Path(__file__).with_suffix(".cl"),
            entry="depthwise",
            args=(*cs.with_offsets("x"), "packed", *get_output_args(layer)),
            defines={
                "CHANNELS_PER_GROUP": channels_per_group,
                "WEIGHT_PITCH": weight_pitch,
                "MATH_TYPE": cs.DTYPES[math_dtype].storage_type,
                "MATH_TYPE_IS_FLOAT": math_dtype == "float32",
            },
            min_lanes=channels_per_group,
        )
        return cs.DispatchData(prepare=[packing.launch], launches=[launch], buffers={"packed": packing.buffer})
