"""Convolution as two sub-layers: im2col into a scratch buffer, then a GEMM that writes the output."""

from dataclasses import replace
from math import prod

import clselect as cs

from ..common.keys import ALL_FLOAT_DTYPES, BYTE_DTYPES, make_key

_FIELDS_FORWARDED_TO_GEMM = (
    "dtype",
    "weight_dtype",
    "out_dtype",
    "precision",
    "activation",
    "residual",
    "post_ops",
    "quant",
)
_FIELDS_FORWARDED_TO_IM2COL = ("window", "stride", "padding", "dilation")


class Im2ColGemm:
    """The kernel `conv.im2col_gemm`."""

    name = "conv.im2col_gemm"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        excluded_features = {"groups", "depthwise", "depth_multiplier"}
        return make_key("conv", ALL_FLOAT_DTYPES | BYTE_DTYPES, excluded_features=excluded_features, reorder="NHWC")

    @cs.hookimpl
    def validate(self, layer: cs.Conv, device: cs.DeviceInfo) -> str | None:
        patches = _make_im2col_layer(layer).operands["y"]
        max_bytes = min(device.max_allocation, device.global_memory // 4)
        if patches.nbytes > max_bytes or patches.is_large:
            return (
                f"the im2col scratch buffer must be at most {max_bytes} bytes and below 2^31 elements, "
                f"got {patches.nbytes} bytes"
            )
        return None

    @cs.hookimpl
    def priority(self) -> float:
        return 9  # The implicit-GEMM kernels gather the same patches without writing them to memory.

    @cs.hookimpl
    def dispatch_data(self, layer: cs.Conv, device: cs.DeviceInfo) -> cs.DispatchData:
        im2col = _make_im2col_layer(layer)
        weights = cs.TensorSpec((layer.out_channels, layer.weights[1], layer.tap_count), layer.weight_dtype)
        column_order = (0, 2, 1) if layer.layout == "NHWC" else (0, 1, 2)
        packing = cs.pack("w", weights, "matrix", device, order=column_order)
        # The spatial axes remain separate axes of the GEMM, so that the output can be any strided view.
        gemm = cs.Gemm(
            a=(layer.batch, *layer.out_spatial, layer.reduction_length),
            b=(layer.out_channels, layer.reduction_length),
            c=(layer.out_channels,) if layer.bias else None,
            trans_b=True,
            constant_b=True,
            **{name: getattr(layer, name) for name in _FIELDS_FORWARDED_TO_GEMM},
        )
        views = {name: _move_channels_last(spec) for name, spec in layer.operands.items() if name in ("y", "residual")}
        gemm_operands = {"x": "patches", "w": "matrix", "c": "bias"} | {name: name for name in views}
        return cs.DispatchData(
            prepare=[packing.launch],
            launches=[
                cs.SubLayer(im2col, {"x": "x", "y": "patches"}),
                cs.SubLayer(gemm.with_views(**views), gemm_operands),
            ],
            buffers={"matrix": packing.buffer, "patches": cs.Buffer(prod(im2col.output), layer.dtype)},
        )


def _make_im2col_layer(layer: cs.Conv) -> cs.Im2Col:
    geometry = {name: getattr(layer, name) for name in _FIELDS_FORWARDED_TO_IM2COL}
    return cs.Im2Col(input=layer.operands["x"], pad_value=getattr(layer.quant, "x_zero", 0), **geometry)


def _move_channels_last(spec: cs.TensorSpec) -> cs.TensorSpec:
    """Return a view of the same memory with the axes (batch, *spatial, channels)."""
    batch, channels, *spatial = spec.logical_shape
    batch_pitch, channel_pitch, *spatial_pitches = spec.logical_strides
    return replace(spec, shape=(batch, *spatial, channels), pitches=(batch_pitch, *spatial_pitches, channel_pitch))
