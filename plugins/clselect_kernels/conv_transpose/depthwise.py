"""The depthwise transposed convolution. See depthwise.cl."""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import NamedTuple

import clselect as cs

from ..common.keys import ALL_FLOAT_DTYPES, BYTE_DTYPES, get_output_args, make_key
from ..common.vectors import GPU_LOAD_BYTES, get_cpu_lanes

_MAX_STRIDE = 16
_MAX_UNROLLED_PRODUCTS = 4096
_BLOCK_WIDTHS = (8, 4, 2)
_MIN_ITEMS_PER_MULTIPROCESSOR = 512


class DepthwiseConfig(NamedTuple):
    """A tiling of depthwise.cl: the channels per vector, and the outputs per item along the width."""

    lanes: int
    block_width: int


class Depthwise:
    """The kernel `conv_transpose.depthwise`."""

    name = "conv_transpose.depthwise"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        excluded_features = {"groups", "depth_multiplier"}
        return make_key(
            "conv_transpose", ALL_FLOAT_DTYPES | BYTE_DTYPES, excluded_features=excluded_features, reorder="NHWC"
        )

    @cs.hookimpl
    def validate(self, layer: cs.ConvTranspose) -> str | None:
        if not layer.is_depthwise:
            return f"requires one channel per group, got {layer.channels} channels and groups={layer.groups}"
        stride, span = layer.stride[-1], layer.span[-1]
        if stride > _MAX_STRIDE or (span + _MAX_STRIDE) // stride * layer.window[-1] > _MAX_UNROLLED_PRODUCTS:
            return f"cannot unroll a window of span {span} and stride {stride} along the width"
        return None

    @cs.hookimpl
    def priority(self) -> float:
        return 3

    @cs.hookimpl
    def configs(self, layer: cs.ConvTranspose, device: cs.DeviceInfo) -> Iterator[DepthwiseConfig]:
        if device.is_cpu:
            lanes = get_cpu_lanes(layer, device)
        else:
            lanes = min(GPU_LOAD_BYTES // layer.operands["x"].itemsize, 4) if layer.out_layout == "NHWC" else 1
        lanes = min(lanes, cs.round_up_to_power_of_two(layer.channels))
        widths = list(dict.fromkeys(cs.round_up(width, layer.stride[-1]) for width in _BLOCK_WIDTHS))
        max_width = layer.operands["y"].size // (lanes * _MIN_ITEMS_PER_MULTIPROCESSOR * device.compute_units)
        if not device.is_cpu:
            preferred_width = min(max_width, 8 if layer.out_layout == "NHWC" else 4)
            widths.sort(key=lambda width: abs(width - preferred_width))
        for width in widths:
            yield DepthwiseConfig(lanes, width)

    @cs.hookimpl
    def dispatch_data(self, layer: cs.ConvTranspose, device: cs.DeviceInfo, config: DepthwiseConfig) -> cs.DispatchData:
        weights = cs.TensorSpec((layer.channels, layer.tap_count), layer.weight_dtype)
        packing = cs.pack("w", weights, "packed", device, split={0: config.lanes}, order=(2, 0, 1))
        *outer_sizes, width = layer.out_spatial
        line_count = layer.batch * prod(outer_sizes)
        launch = cs.launch_items(
            line_count * cs.ceil_div(width, config.block_width) * cs.ceil_div(layer.channels, config.lanes),
            device,
            source=Path(__file__).with_suffix(".cl"),
            entry="conv_transpose_depthwise",
            args=(*cs.with_offsets("x"), "packed", *get_output_args(layer)),
            defines={
                "LANES": config.lanes,
                "BLOCK_WIDTH": config.block_width,
                "CHANNELS_INNER": layer.out_layout == "NHWC",
            },
            group_size=128,
        )
        return cs.DispatchData(prepare=[packing.launch], launches=[launch], buffers={"packed": packing.buffer})
