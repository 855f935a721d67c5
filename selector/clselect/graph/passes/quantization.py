"""Turns float layers between dequantize and quantize steps into integer layers."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from clselect.core.activations import Activation, get_activation_kind
from clselect.core.dataflow import Node, Value, make_constant
from clselect.core.quantization import BYTE_TYPES, Affine
from clselect.core.shape_options import Options
from clselect.core.weighted import CLAMPING_ACTIVATIONS
from clselect.graph.ir import Graph, Rewriter
from clselect.graph.passes.quantization_steps import QuantizationNode, match_dequantize, match_quantize
from clselect.ops.conv import Conv
from clselect.ops.elementwise import Elementwise
from clselect.ops.gemm import Gemm
from clselect.ops.pool import AvgPool
from clselect_runtime.type_aliases import HostArray

# The largest error that rounding a bias to int32 may add: relative to the bias, and in steps of a quantized output.
_BIAS_RELATIVE_TOLERANCE = 2**-21
_BIAS_STEP_TOLERANCE = 1 / 16
_MAX_AVERAGE_CONV_TAPS = 256  # A convolution does not split one window among work-items, as global pooling does.


def convert_to_integer_layers(graph: Graph) -> None:
    """Rewrite every layer that has an equivalent integer form. The others stay in floats."""
    rewriter = Rewriter(graph)
    for node in graph.nodes:
        layer = node.operation
        if not isinstance(layer, Conv | Gemm | AvgPool) or layer.dtype != "float32":
            continue
        source = match_dequantize(rewriter.find_producer(node.inputs["x"]))
        if source is None or layer.residual or layer.activation or layer.post_ops:
            continue
        with suppress(ValueError, TypeError):
            if isinstance(layer, AvgPool):
                _convert_average_pool(rewriter, node, layer, source)
            else:
                _convert_weighted(rewriter, node, layer, source, _get_integer_weights(rewriter, node, layer))
    rewriter.commit()


class _Weights(NamedTuple):
    """8-bit weights, with one scale and zero point, or one for each output channel."""

    integers: Value
    scale: ArrayLike
    zero_point: ArrayLike


def _get_filter_axis(layer: Conv | Gemm) -> int:
    return 0 if isinstance(layer, Conv) else len(layer.b) - 1 - layer.trans_b


def _get_integer_weights(rewriter: Rewriter, node: Node, layer: Conv | Gemm) -> _Weights:
    """Return the integer form of the weights of `node`, or raise ValueError if they have none."""
    weights = node.inputs["w"]
    if len(weights.shape) < 2 or 0 in weights.shape:
        raise ValueError(f"the weights must be a non-empty matrix, got shape {weights.shape}")
    if source := match_dequantize(rewriter.find_producer(weights)):
        return _Weights(source.integers, source.encoding.scale, source.encoding.zero_point)
    quantized = weights.quantized
    if quantized is None or quantized.integers.dtype.name not in BYTE_TYPES:
        raise ValueError("the weights are not dequantized 8-bit values")
    is_per_axis = max(quantized.scale.size, quantized.zero_point.size) > 1
    if is_per_axis and quantized.axis % len(weights.shape) != _get_filter_axis(layer):
        raise ValueError("the weights have scales along the reduction")
    return _Weights(make_constant(quantized.integers), quantized.scale, quantized.zero_point)


def _find_clamp(node: Node | None) -> Activation | None:
    """Return the activation of `node` if all that it does is narrow the range of its input."""
    if node is None or not isinstance(layer := node.operation, Elementwise) or len(layer.all_post_ops) != 1:
        return None
    return layer.activation if get_activation_kind(layer.activation) in CLAMPING_ACTIVATIONS else None


def _convert_weighted(
    rewriter: Rewriter, node: Node, layer: Conv | Gemm, source: QuantizationNode, weights: _Weights
) -> None:
    """Rewrite `node` to read 8-bit operands, and to write them if a quantize step follows. Else raise ValueError."""
    weight_fields: dict[str, Any] = {"w_scale": weights.scale, "w_zero": weights.zero_point}
    quant = Affine(x_scale=source.encoding.scale, x_zero=source.encoding.zero_point, **weight_fields)
    options: Options = {"dtype": source.integers.dtype, "weight_dtype": weights.integers.dtype, "out_dtype": "float32"}

    consumers = []
    consumer = rewriter.find_only_consumer(node)
    activation = _find_clamp(consumer)
    last = rewriter.find_only_consumer(consumer) if consumer and activation else consumer
    if consumer and (target := match_quantize(last)):
        consumers = [consumer, target.node] if activation else [target.node]
        quant = replace(quant, y_scale=target.encoding.scale, y_zero=target.encoding.zero_point)
        options |= {"activation": activation, "out_dtype": target.integers.dtype}

    inputs = {"x": source.integers, "w": weights.integers}
    for name in node.inputs.keys() - inputs.keys():  # The bias of a Conv, or the c of a Gemm.
        if (data := weights.integers.data) is None:
            raise ValueError("a bias could overflow int32 with weights that are not constants")
        bias, filter_axis = _quantize_bias(node.inputs[name], quant), _get_filter_axis(layer)
        filters = _prevent_overflow(np.moveaxis(data, filter_axis, 0), bias, quant, options["out_dtype"])
        inputs |= {"w": make_constant(np.moveaxis(filters, 0, filter_axis)), name: make_constant(bias.astype(np.int32))}
        if isinstance(layer, Gemm):
            options["c"] = bias.shape
    integer_layer = layer.replace(quant=quant, **options)
    if integer_layer.output != layer.output:
        raise ValueError(f"the integer layer has shape {integer_layer.output}, expected {layer.output}")
    rewriter.replace_operation(node, integer_layer, inputs)
    node.fused += (source.node.label,)
    for consumer in consumers:
        rewriter.fuse_consumer(node, consumer)


def _quantize_bias(value: Value, quant: Affine) -> HostArray:
    """Return a bias in units of x_scale * w_scale. Raise ValueError if rounding it would change the result."""
    if (bias := value.data) is None:
        raise ValueError("the bias is not a constant")
    unit = np.asarray(quant.x_scale, np.float64) * np.asarray(quant.w_scale, np.float64)
    with np.errstate(all="ignore"):
        quantized: HostArray = np.atleast_1d(np.rint(bias / unit))
        error = np.abs(quantized * unit - bias)
    tolerance = _BIAS_RELATIVE_TOLERANCE * np.abs(bias) + _BIAS_STEP_TOLERANCE * (quant.y_scale or 0)
    if not np.all(error <= tolerance):
        raise ValueError("the bias is not a multiple of x_scale * w_scale")
    return quantized


def _prevent_overflow(filters: HostArray, bias: HostArray, quant: Affine, out_dtype: str) -> HostArray:
    """Return filters with which no accumulator plus its bias can overflow int32, or raise ValueError.

    Quantizers give a dead filter a tiny scale, and so a bias near the limit. If no input could change its 8-bit
    result, its weights are set to their zero point.
    """
    zero_points = np.broadcast_to(np.asarray(quant.w_zero), len(filters))
    max_sums = 255 * np.abs(filters.reshape(len(filters), -1) - zero_points[:, None]).sum(1)
    may_overflow = ~(np.abs(bias) + max_sums < 2**31)
    if not may_overflow.any():
        return filters
    if quant.x_scale and quant.y_scale and bias.ndim == 1 and np.abs(bias).max() < 2**31:
        multipliers = quant.x_scale * np.asarray(quant.w_scale) / quant.y_scale
        bounds = np.rint(np.stack([bias - max_sums, bias + max_sums]) * multipliers) + quant.y_zero
        low, high = bounds.clip(np.iinfo(out_dtype).min, np.iinfo(out_dtype).max)
        if (low == high)[may_overflow].all():
            return np.where(may_overflow, zero_points, filters.T).T.astype(filters.dtype)
    raise ValueError("the bias could overflow int32")


def _convert_average_pool(rewriter: Rewriter, node: Node, layer: AvgPool, source: QuantizationNode) -> None:
    """Rewrite `node` as integer pooling, or as a depthwise convolution with weights of 1. Else raise ValueError.

    Only the convolution can change the encoding. It needs the same divisor for every window.
    """
    if layer.pad_value:
        raise ValueError(f"pad_value must be 0, got {layer.pad_value}")
    target = match_quantize(rewriter.find_only_consumer(node))
    if target and target.encoding == source.encoding:
        dtype, _, zero_point = source.encoding
        pad_value = zero_point if layer.count_include_pad else 0
        integer_layer = layer.replace(dtype=dtype, out_dtype=dtype, pad_value=pad_value)
        rewriter.replace_operation(node, integer_layer, {"x": source.integers})
        node.fused += (source.node.label,)
        rewriter.fuse_consumer(node, target.node)
        return
    if layer.tap_count > _MAX_AVERAGE_CONV_TAPS:
        raise ValueError(f"the window must have at most {_MAX_AVERAGE_CONV_TAPS} taps, got {layer.tap_count}")
    ones = make_constant(np.ones((layer.channels, 1, *layer.window), np.int8))
    geometry = {"stride": layer.stride, "dilation": layer.dilation, "padding": layer.padding}
    conv = Conv(input=layer.input, weights=ones.shape, groups=layer.channels, **geometry)
    if conv.output != layer.output or not (layer.count_include_pad or layer.padded_spatial == layer.spatial):
        raise ValueError("the divisor differs between windows")
    _convert_weighted(rewriter, node, conv, source, _Weights(ones, 1 / layer.tap_count, 0))
