"""Dynamic quantization: scales and zero points that the device computes on each call.

A layer's zero points are constants. Products are linear in both operands, so a computed zero point `z` is applied
afterwards, exactly: `product(x - z, w) = product(x, w) - z * product(ones, w)`.
"""

from abc import ABC, abstractmethod
from math import prod
from typing import Any, NamedTuple

import numpy as np

from clselect.core.dataflow import Value, make_constant
from clselect.core.onnx_node import Converter, OnnxNode
from clselect.core.quantization import Affine
from clselect.frontends.onnx.quantized.linear import add_quantization, align_parameter, check_parameter_types
from clselect.ops.conv import Conv, compute_conv, convert_conv
from clselect.ops.elementwise.chain import ChainStep, add_chain, make_cast_step
from clselect.ops.gemm import Gemm
from clselect.ops.reduce import Reduce
from clselect_runtime.type_aliases import HostArray

_UINT8_STEP_COUNT = 255.0


class _Factor(NamedTuple):
    """An 8-bit operand of a product. Its zero point broadcasts to the product's result."""

    integers: Value
    zero_point: Value | None = None


class _Product(ABC):
    """An int32 matrix product or convolution of two factors, each minus its zero point."""

    def __init__(self, node: OnnxNode) -> None:
        self.node = node

    @abstractmethod
    def make_layer(self, x: Value, w: Value) -> Conv | Gemm:
        """Return the layer that multiplies `x` and `w`, without zero points."""

    @abstractmethod
    def get_ones_shapes(self, x: Value, w: Value) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the smallest shapes for `x` and for `w` with which the product broadcasts to the full result."""

    @abstractmethod
    def sum_weights(self, x: Value, weights: HostArray) -> Value:
        """Return the product of ones in the shape of `x` and the int32 `weights`, computed on the host."""

    @abstractmethod
    def is_per_channel(self, shape: tuple[int, ...]) -> bool:
        """Return whether a zero point of the weights with `shape` varies only along the output channels."""

    @abstractmethod
    def align_with_weights(self, zero_point: HostArray) -> HostArray:
        """Return a zero point that broadcasts to the result as one that broadcasts to the weights."""

    def add_product(self, x: _Factor, w: _Factor) -> Value:
        """Add the layers that compute the product, and return its result."""
        x_shape, w_shape = self.get_ones_shapes(x.integers, w.integers)
        if x.zero_point and (x.zero_point.data is None or x.zero_point.shape):
            sums = self._find_constant_sums(x.integers, w) or self.add_product(_make_ones(x_shape, "uint8"), w)
            return self._subtract_product(self.add_product(_Factor(x.integers), w), x.zero_point, sums)
        if w.zero_point and (w.zero_point.data is None or not self.is_per_channel(w.zero_point.shape)):
            sums = self.add_product(x, _make_ones(w_shape, "int8"))
            return self._subtract_product(self.add_product(x, _Factor(w.integers)), w.zero_point, sums)
        zero_points: dict[str, Any] = {
            name: factor.zero_point.data for name, factor in (("x_zero", x), ("w_zero", w)) if factor.zero_point
        }
        layer = self.make_layer(x.integers, w.integers).replace(quant=Affine(**zero_points))
        return self.node.add_layer(layer, x.integers, w.integers)

    def _find_constant_sums(self, x: Value, w: _Factor) -> Value | None:
        zero_point = w.zero_point.data if w.zero_point else np.zeros((), np.int32)
        if w.integers.data is None or zero_point is None:
            return None
        return self.sum_weights(x, w.integers.data.astype(np.int32) - self.align_with_weights(zero_point))

    def _subtract_product(self, result: Value, zero_point: Value, sums: Value) -> Value:
        """Return `result - zero_point * sums`."""
        steps = make_cast_step("int32"), ChainStep("multiply", (sums,)), ChainStep("reverse_subtract", (result,))
        return add_chain(self.node, zero_point, *steps)


class _MatrixProduct(_Product):
    def make_layer(self, x: Value, w: Value) -> Gemm:
        return Gemm(a=x.spec, b=w.spec)

    def get_ones_shapes(self, x: Value, w: Value) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return (1, x.shape[-1]), (w.shape[-2], 1)

    def is_per_channel(self, shape: tuple[int, ...]) -> bool:
        return prod(shape[:-1]) == 1

    def align_with_weights(self, zero_point: HostArray) -> HostArray:
        return zero_point

    def sum_weights(self, x: Value, weights: HostArray) -> Value:
        return make_constant(weights.sum(-2, np.int32, keepdims=True))


class _Convolution(_Product):
    def make_layer(self, x: Value, w: Value) -> Conv:
        return convert_conv(self.node.with_inputs(x, w))

    def get_ones_shapes(self, x: Value, w: Value) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return (1, *x.shape[1:]), w.shape

    def is_per_channel(self, shape: tuple[int, ...]) -> bool:
        return True

    def align_with_weights(self, zero_point: HostArray) -> HostArray:
        return zero_point[..., None]

    def sum_weights(self, x: Value, weights: HostArray) -> Value:
        layer = self.make_layer(x, Value(weights.shape, "int8"))
        tap_sums = weights.sum(1, keepdims=True)
        # Padding stands for the zero point, so windows that overlap it have smaller sums.
        spatial = layer.spatial if layer.padded_spatial != layer.spatial else layer.span
        ones = np.ones((1, 1, *spatial))
        plane_layer = layer.replace(input=ones.shape, weights=tap_sums.shape, groups=1)
        sums = compute_conv(plane_layer, {"x": ones, "w": tap_sums.astype(np.float64)})["y"]
        channels_last = make_constant(np.ascontiguousarray(np.moveaxis(sums, 1, -1), np.int32))
        return self.node.transpose(channels_last, (0, -1, *range(1, sums.ndim - 1)))


def convert_dynamic_quantize_linear(node: OnnxNode) -> list[Value]:
    """Convert DynamicQuantizeLinear to its three outputs: the integers, the scale and the zero point."""
    x = node.get_input(0)
    if x.dtype != "float32":
        raise TypeError(f"needs an input of type float32, got {x.dtype}")
    minimum, maximum = (node.add_layer(Reduce(input=x.spec, function=name), x) for name in ("min", "max"))
    scale = add_chain(node, maximum, ChainStep("quantization_interval", (minimum, _UINT8_STEP_COUNT)))
    # The cast saturates, so a positive minimum gives the zero point 0.
    zero_point = add_chain(node, minimum, ChainStep("negate"), ChainStep("quantize", (scale, 0.0)), out_dtype="uint8")
    return [add_quantization(node, x, scale, zero_point, "uint8"), scale, zero_point]


def convert_conv_integer(node: OnnxNode) -> Value:
    """Convert ConvInteger."""
    x, w, x_zero, w_zero = node.get_input(0), node.get_input(1), node.find_input(2), node.find_input(3)
    x_factor = _Factor(x, x_zero and align_parameter(node, x_zero, x.shape, None))
    w_factor = _Factor(w, w_zero and align_parameter(node, w_zero, (w.shape[0], *x.shape[2:]), 0))
    return _Convolution(node).add_product(x_factor, w_factor)


def convert_matmul_integer(node: OnnxNode) -> Value:
    """Convert MatMulInteger."""
    return _add_matrix_product(node, *(_Factor(node.get_input(index), node.find_input(index + 2)) for index in (0, 1)))


def convert_matmul_integer_to_float(node: OnnxNode) -> Value:
    """Convert com.microsoft::MatMulIntegerToFloat."""
    a, b = (_Factor(node.get_input(index), node.find_input(index + 4)) for index in (0, 1))
    return _add_scaled_product(node, a, b, node.get_input(2), node.get_input(3), node.find_input(6))


def convert_dynamic_quantize_matmul(node: OnnxNode) -> Value:
    """Convert com.microsoft::DynamicQuantizeMatMul."""
    integers, a_scale, a_zero = convert_dynamic_quantize_linear(node)
    a, b = _Factor(integers, a_zero), _Factor(node.get_input(1), node.find_input(3))
    return _add_scaled_product(node, a, b, a_scale, node.get_input(2), node.find_input(4))


def _make_ones(shape: tuple[int, ...], dtype: str) -> _Factor:
    return _Factor(make_constant(np.ones(shape, dtype)))


def _add_matrix_product(node: OnnxNode, a: _Factor, b: _Factor) -> Value:
    """Return the int32 product of `a` and `b`, whose zero points have ONNX's shapes."""
    shape = Gemm(a=a.integers.spec, b=b.integers.spec).output
    a_matrix = node.reshape(a.integers, (1, *a.integers.shape)) if len(a.integers.shape) == 1 else a.integers
    b_matrix = node.reshape(b.integers, (*b.integers.shape, 1)) if len(b.integers.shape) == 1 else b.integers
    a = _Factor(a_matrix, a.zero_point and _align_matrix_parameter(node, a.zero_point, a_matrix.shape, -2))
    b = _Factor(b_matrix, b.zero_point and _align_matrix_parameter(node, b.zero_point, b_matrix.shape, -1))
    return node.reshape(_MatrixProduct(node).add_product(a, b), shape)


def _add_scaled_product(
    node: OnnxNode, a: _Factor, b: _Factor, a_scale: Value, b_scale: Value, bias: Value | None
) -> Value:
    """Return the product of `a` and `b` times their scales, plus `bias`, in the type of `a_scale`."""
    check_parameter_types(a.integers.dtype, a_scale, a.zero_point)
    check_parameter_types(b.integers.dtype, b_scale, b.zero_point)
    result = _add_matrix_product(node, a, b)
    steps = [make_cast_step("float32")]
    for scale, factor, axis in ((a_scale, a, -2), (b_scale, b, -1)):
        steps.append(ChainStep("multiply", (_align_matrix_parameter(node, scale, factor.integers.shape, axis),)))
    if bias:
        if bias.shape != result.shape[-1:]:
            raise ValueError(f"needs a bias of shape {result.shape[-1:]}, got {bias.shape}")
        steps.append(ChainStep("add", (bias,)))
    return add_chain(node, result, *steps, out_dtype=a_scale.dtype)


def _align_matrix_parameter(node: OnnxNode, parameter: Value, shape: tuple[int, ...], axis: int) -> Value:
    """Return a scale or a zero point for each row (`axis` -2) or column (`axis` -1) of the matrices of `shape`."""
    if len(parameter.shape) < 2 or prod(parameter.shape) == 1:
        return align_parameter(node, parameter, shape, axis)
    expected = (*shape[:-1], 1) if axis == -2 else (*shape[:-2], 1, shape[-1])
    if parameter.shape != expected:
        raise ValueError(f"needs a scale and a zero point of shape {expected}, got {parameter.shape}")
    return parameter


CONVERTERS: dict[str, Converter] = {
    "ConvInteger": convert_conv_integer,
    "DynamicQuantizeLinear": convert_dynamic_quantize_linear,
    "MatMulInteger": convert_matmul_integer,
    "com.microsoft::DynamicQuantizeMatMul": convert_dynamic_quantize_matmul,
    "com.microsoft::MatMulIntegerToFloat": convert_matmul_integer_to_float,
}
