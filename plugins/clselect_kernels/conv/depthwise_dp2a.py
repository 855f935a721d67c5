"""8-bit depthwise convolution with NVIDIA's dp2a instruction. See depthwise_dp2a.cl."""

from pathlib import Path

import clselect as cs

from .. import sliding_window
from ..common.keys import BYTE_DTYPES, get_output_args, make_key
from ..common.vectors import MAX_LANES, WORD_BYTES

_SOURCE = Path(__file__).with_suffix(".cl")


class DepthwiseDp2a:
    """The kernel `conv.depthwise_dp2a`."""

    name = "conv.depthwise_dp2a"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return make_key(
            "conv",
            BYTE_DTYPES,
            {"NHWC", "NCHW4c", "NCHW16c"},
            extra_features={"padding_mode"},
            excluded_features={"groups", "depth_multiplier"},
            device_features={"dp4a"},
        )

    @cs.hookimpl
    def validate(self, layer: cs.Conv) -> str | None:
        if not layer.is_depthwise:
            return f"the layer must be depthwise, got {layer.groups} groups of {layer.weights[1]} channels"
        aligned_lanes = sliding_window.get_aligned_channel_lanes(layer.operands["x"])
        if aligned_lanes < WORD_BYTES:
            return f"channels must be aligned to {WORD_BYTES}, got {layer.channels} channels aligned to {aligned_lanes}"
        if layer.window[-1] > sliding_window.MAX_SEGMENT_TAPS:
            return f"the window width must be at most {sliding_window.MAX_SEGMENT_TAPS}, got {layer.window[-1]}"
        return None

    @cs.hookimpl
    def priority(self) -> float:
        return 2.5

    @cs.hookimpl
    def configs(self, layer: cs.Conv, device: cs.DeviceInfo) -> list[sliding_window.BlockConfig]:
        return sliding_window.rank_block_configs(layer, device, keep_packed_words=True)

    @cs.hookimpl
    def dispatch_data(
        self, layer: cs.Conv, device: cs.DeviceInfo, config: sliding_window.BlockConfig
    ) -> cs.DispatchData:
        weight_pitch = cs.round_up(layer.channels, MAX_LANES)
        defines = {"WEIGHT_PITCH": weight_pitch, "X_PTX_TYPE": '"s32"' if layer.dtype == "int8" else '"u32"'}
        pack_launch = cs.launch_items(
            layer.channels,
            device,
            source=_SOURCE,
            entry="pack_tap_pairs",
            args=("w", "packed", "epilogue"),
            defines=defines | {"PACK_WEIGHTS": True},
        )
        args = (*cs.with_offsets("x"), "packed", *get_output_args(layer))
        launch = sliding_window.make_launch(
            layer, device, config, source=_SOURCE, entry="depthwise_dp2a", args=args, defines=defines
        )
        window_width = layer.window[-1]
        tap_pair_count = layer.tap_count // window_width * cs.ceil_div(window_width, 2)
        packed = cs.Buffer((tap_pair_count + 1) * weight_pitch, "int32")  # The last row is the zero-point correction.
        return cs.DispatchData(prepare=[pack_launch], launches=[launch], buffers={"packed": packed})
