"""The plugin for vectors.cl, which is also the reference kernel with one lane."""

from math import gcd
from pathlib import Path

import clselect as cs

from ..common import strided_axes
from ..common.keys import ALL_FLOAT_DTYPES
from ..common.vectors import GPU_LOAD_BYTES

_CHANNELS_PER_ITEM = 8  # With a window of 5, each element is then loaded 1.5 times.
_MAX_UNROLLED_WINDOW = 17
_GPU_MAX_PIXEL_LANES = 4  # A block of wider vectors needs too many registers.
_NAMES = ("x", "y")


class LocalResponseNormKernel:
    """The kernel `local_response_norm.vectors`, or `local_response_norm.reference`."""

    def __init__(self, is_reference: bool) -> None:
        self.name = "local_response_norm.reference" if is_reference else "local_response_norm.vectors"
        self._is_reference = is_reference

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        dtypes, features = ALL_FLOAT_DTYPES, {"views", "large", "empty"} if self._is_reference else {"views"}
        return cs.ParamsKey("local_response_norm", dtypes=dtypes, out_dtypes=dtypes, features=features)

    @cs.hookimpl
    def priority(self) -> float:
        return cs.REFERENCE_PRIORITY if self._is_reference else 4

    @cs.hookimpl
    def dispatch_data(self, layer: cs.LocalResponseNorm, device: cs.DeviceInfo) -> cs.DispatchData:
        specs, channel_count = layer.operands, layer.input[layer.axis]
        axes = strided_axes.list_axes_in_memory_order(layer.input, {name: specs[name].strides for name in _NAMES})
        channel_axes = [axis for axis in axes if axis.number == layer.axis]
        pixel_axes = [axis for axis in axes if axis.number != layer.axis]
        is_unrolled = not self._is_reference and layer.reduction_length <= _MAX_UNROLLED_WINDOW
        has_channel_vectors = is_unrolled and bool(channel_axes) and axes[-1].number == layer.axis
        vector_axes, other_axes = (channel_axes, pixel_axes) if has_channel_vectors else (pixel_axes, channel_axes)
        segment_length = strided_axes.get_segment_length(vector_axes, _NAMES)
        aligned_lanes = {
            name: strided_axes.get_aligned_lanes(specs[name], name, vector_axes, other_axes, segment_length)
            for name in _NAMES
        }
        if self._is_reference:
            lanes = 1
        elif device.is_cpu:
            lanes = min(device.lanes, cs.round_down_to_power_of_two(segment_length))
        else:
            max_lanes = GPU_LOAD_BYTES // specs["x"].itemsize if has_channel_vectors else _GPU_MAX_PIXEL_LANES
            lanes = gcd(max_lanes, aligned_lanes["x"], segment_length)
        block_length = min(_CHANNELS_PER_ITEM, channel_count) if is_unrolled else 1
        before, after = layer.window_extents
        defines: cs.Defines = {
            "LANES": lanes,
            "CHANNEL_VECTORS": has_channel_vectors,
            "CHANNEL_COUNT": channel_count,
            "SEGMENT_LENGTH": segment_length,
            "BLOCK_LENGTH": block_length,
            "WINDOW_BEFORE": before,
            "WINDOW_AFTER": after,
            "BETA_IS_THREE_QUARTERS": layer.beta == 0.75,
            "UNROLL_WINDOW": "UNROLL" if is_unrolled else "NO_UNROLL",
        }
        for name in _NAMES:
            prefix = name.upper()
            defines[f"{prefix}_PIXELS"] = strided_axes.make_operand_map(pixel_axes, name)
            defines[f"{prefix}_CHANNEL_PITCH"] = specs[name].strides[layer.axis]
            defines[f"{prefix}_STEP"] = strided_axes.get_step(vector_axes, name)
            defines[f"{prefix}_LANES"] = aligned_lanes[name]
        pixel_count, segment_vectors = strided_axes.count_elements(pixel_axes), cs.ceil_div(segment_length, lanes)
        if has_channel_vectors:
            item_count = pixel_count * segment_vectors
        else:
            item_count = pixel_count // segment_length * segment_vectors * cs.ceil_div(channel_count, block_length)
        launch = cs.launch_items(
            item_count,
            device,
            source=Path(__file__).with_suffix(".cl"),
            entry="local_response_norm",
            args=(*cs.with_offsets(*_NAMES), "epilogue"),
            defines=defines,
        )
        return cs.DispatchData(launches=[launch])
