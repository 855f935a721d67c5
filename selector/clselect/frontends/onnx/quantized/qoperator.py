"""ONNX Runtime's QOperator format. Each node expands to dequantization, a float operator and quantization.

The quantization passes then treat it like the same operator in the QDQ format. An input is followed by its scale and
its zero point.
"""

from functools import partial

import numpy as np

from clselect.core.dataflow import Value, make_constant
from clselect.core.layer import Layer
from clselect.core.onnx_node import Converter, OnnxNode
from clselect.frontends.onnx.movement import convert_concat
from clselect.frontends.onnx.quantized.linear import add_dequantization, add_quantization
from clselect.ops.conv import convert_conv
from clselect.ops.elementwise.converters import CONVERTERS as ELEMENTWISE_CONVERTERS
from clselect.ops.gemm import Gemm, convert_gemm
from clselect.ops.pool import convert_average_pool
from clselect.ops.softmax import convert_softmax

_GROUP_LENGTH = 3  # An input, its scale and its zero point.


def convert_unary(float_converter: Converter, node: OnnxNode) -> Value:
    """Convert a node with one quantized input."""
    return _quantize_output(node, _run_float_converter(float_converter, node, _dequantize_input(node, 0)), 3)


def convert_binary(float_converter: Converter, node: OnnxNode) -> Value:
    """Convert QLinearAdd or QLinearMul."""
    result = _run_float_converter(float_converter, node, _dequantize_input(node, 0), _dequantize_input(node, 3))
    return _quantize_output(node, result, 6)


def convert_pool(node: OnnxNode) -> Value:
    """Convert QLinearAveragePool or QLinearGlobalAveragePool."""
    x = _move_channels(node, _dequantize_input(node, 0), -1, 1)
    return _move_channels(node, _quantize_output(node, _run_float_converter(convert_average_pool, node, x), 3), 1, -1)


def convert_qlinear_softmax(node: OnnxNode) -> Value:
    """Convert QLinearSoftmax, whose attribute `opset` is the version of the Softmax that it replaces."""
    if not isinstance(opset := node.attributes.get("opset"), int):
        raise ValueError(f"needs the attribute opset to be an integer, got {opset!r}")
    float_node = node.with_inputs(_dequantize_input(node, 0))
    float_node.opset = opset
    scale = node.get_input(3)
    if scale.data is not None and np.all((scale.data > 0) & (scale.data <= 1)):
        scale = make_constant(1 / np.floor(1 / scale.data))  # ONNX Runtime multiplies by an integer.
    result = convert_softmax("softmax", float_node)
    return add_quantization(node, result, scale, node.find_input(4), node.get_input(0).dtype)


def convert_where(node: OnnxNode) -> Value:
    """Convert QLinearWhere."""
    if (condition := node.get_input(0)).dtype != "bool":
        raise TypeError(f"needs a condition of type bool, got {condition.dtype}")
    choices = _dequantize_input(node, 1), _dequantize_input(node, 4)
    result = _run_float_converter(ELEMENTWISE_CONVERTERS["Where"], node, condition, *choices)
    return _quantize_output(node, result, 7, input_index=1)


def convert_qlinear_concat(node: OnnxNode) -> Value:
    """Convert QLinearConcat, whose first two inputs are the scale and the zero point of its result."""
    if len(node.values) % _GROUP_LENGTH != 2 or len(node.values) == 2:
        raise ValueError(f"needs 2 inputs and then 3 for each tensor, got {len(node.values)}")
    parts = [_dequantize_input(node, index) for index in range(2, len(node.values), _GROUP_LENGTH)]
    return _quantize_output(node, _run_float_converter(convert_concat, node, *parts), 0, input_index=2)


def convert_matmul(node: OnnxNode) -> Value:
    """Convert QLinearMatMul. Its first input may have a scale for each row, and its second one for each column."""
    a, b = _dequantize_input(node, 0, axis=-2), _dequantize_input(node, 3, axis=-1)
    return _quantize_output(node, _run_float_converter(convert_gemm, node, a, b), 6)


def convert_qgemm(node: OnnxNode) -> Value:
    """Convert QGemm. `alpha` also scales its int32 bias, and without an output scale its result is float32."""
    trans_a, trans_b = bool(node.attributes.get("transA")), bool(node.attributes.get("transB"))
    a, b = _dequantize_input(node, 0), _dequantize_input(node, 3, axis=0 if trans_b else 1)
    if len(a.shape) != 2 or len(b.shape) != 2:
        raise ValueError(f"needs two matrices, got shapes {a.shape} and {b.shape}")
    c, alpha = _dequantize_bias(node, 6), node.attributes.get("alpha", 1)
    layer = Gemm(a=a.spec, b=b.spec, c=c and c.shape, alpha=alpha, beta=alpha, trans_a=trans_a, trans_b=trans_b)
    result = node.add_layer(layer, a, b, c if alpha else None)
    return _quantize_output(node, result, 7) if node.find_input(7) else result


def convert_contrib_conv(node: OnnxNode) -> Value:
    """Convert com.microsoft::QLinearConv, which adds `channels_last` to ONNX's QLinearConv."""
    x, weights = _move_channels(node, _dequantize_input(node, 0), -1, 1), _dequantize_input(node, 3, axis=0)
    result = _run_float_converter(convert_conv, node, x, weights, _dequantize_bias(node, 8))
    return _move_channels(node, _quantize_output(node, result, 6), 1, -1)


def _dequantize_input(node: OnnxNode, index: int, axis: int | None = None) -> Value:
    return add_dequantization(node, node.get_input(index), node.get_input(index + 1), node.find_input(index + 2), axis)


def _dequantize_bias(node: OnnxNode, index: int) -> Value | None:
    """Return the optional int32 input at `index`, times the scales of the node's two quantized inputs."""
    if (bias := node.find_input(index)) is None:
        return None
    if bias.dtype != "int32":
        raise TypeError(f"needs a bias of type int32, got {bias.dtype}")
    unit = node.get_constant(1, "input scale").reshape(()) * node.get_constant(4, "weight scale").squeeze()
    if bias.data is not None:
        return make_constant(bias.data * unit.astype(np.float64))  # float32 cannot hold every int32.
    return add_dequantization(node, bias, make_constant(unit), None, axis=-1)


def _quantize_output(node: OnnxNode, result: Value, scale_index: int, input_index: int = 0) -> Value:
    """Return `result` quantized. Without a zero point, it gets the type of the input at `input_index`."""
    zero_point = node.find_input(scale_index + 1)
    dtype = (zero_point or node.get_input(input_index)).dtype
    return add_quantization(node, result, node.get_input(scale_index), zero_point, dtype)


def _run_float_converter(converter: Converter, node: OnnxNode, *inputs: Value | None) -> Value:
    """Return the result of `converter` for the attributes of `node` and for `inputs`."""
    result = converter(node.with_inputs(*inputs))
    if isinstance(result, Layer):
        return node.add_layer(result, *inputs)
    assert isinstance(result, Value)
    return result


def _move_channels(node: OnnxNode, value: Value, source: int, destination: int) -> Value:
    """Return `value` with the axis `source` moved to `destination` if the node has `channels_last`."""
    if not node.attributes.get("channels_last"):
        return value
    axes = list(range(len(value.shape)))
    axes.insert(destination % len(axes), axes.pop(source))
    return node.transpose(value, axes)


CONVERTERS: dict[str, Converter] = {
    "QLinearMatMul": convert_matmul,
    "com.microsoft::QGemm": convert_qgemm,
    "com.microsoft::QLinearAdd": partial(convert_binary, ELEMENTWISE_CONVERTERS["Add"]),
    "com.microsoft::QLinearAveragePool": convert_pool,
    "com.microsoft::QLinearConcat": convert_qlinear_concat,
    "com.microsoft::QLinearConv": convert_contrib_conv,
    "com.microsoft::QLinearGlobalAveragePool": convert_pool,
    "com.microsoft::QLinearLeakyRelu": partial(convert_unary, ELEMENTWISE_CONVERTERS["LeakyRelu"]),
    "com.microsoft::QLinearMul": partial(convert_binary, ELEMENTWISE_CONVERTERS["Mul"]),
    "com.microsoft::QLinearSigmoid": partial(convert_unary, ELEMENTWISE_CONVERTERS["Sigmoid"]),
    "com.microsoft::QLinearSoftmax": convert_qlinear_softmax,
    "com.microsoft::QLinearWhere": convert_where,
}
