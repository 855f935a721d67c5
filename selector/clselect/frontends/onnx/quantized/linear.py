"""QuantizeLinear and DequantizeLinear, whose scale and zero point may be constants or computed on the device."""

from math import prod

import numpy as np

from clselect.core.dataflow import QuantizedData, Value, make_constant
from clselect.core.onnx_node import Converter, OnnxNode, normalize_axes
from clselect.ops.elementwise.chain import Argument, ChainStep, add_chain, make_cast_step
from clselect_runtime.dtypes import DTYPES, parse_dtype

_PRECISION_OPSET = 23  # Earlier versions of QuantizeLinear do not specify the type of the division.
_PRECISION_DTYPES = {1: "float32", 10: "float16"}


def add_quantization(node: OnnxNode, x: Value, scale: Value, zero_point: Value | None, dtype: str) -> Value:
    """Return `x` quantized to `dtype`, with one scale and zero point."""
    check_parameter_types(dtype, scale, zero_point)
    scale, zero_argument = _align_parameters(node, x, scale, zero_point, axis=None)
    return _add_float_chain(node, x, [ChainStep("quantize", (scale, zero_argument))], dtype)


def add_dequantization(
    node: OnnxNode, x: Value, scale: Value, zero_point: Value | None, axis: int | None = None
) -> Value:
    """Return `x` dequantized to float32. With `axis`, the parameters may have a value for each of its indices.

    If all inputs are constants, the result is a constant that keeps its integer form.
    """
    check_parameter_types(x.dtype, scale, zero_point)
    scale, zero_argument = _align_parameters(node, x, scale, zero_point, axis)
    zero_data = zero_argument.data if isinstance(zero_argument, Value) else np.zeros((), x.dtype)
    if x.data is None or scale.data is None or zero_data is None:
        return _add_float_chain(node, x, [ChainStep("dequantize", (scale, zero_argument))], "float32")
    result = make_constant((x.data.astype(np.float32) - zero_data.astype(np.float32)) * scale.data.astype(np.float32))
    result.quantized = QuantizedData(x.data, scale.data.ravel(), zero_data.ravel(), axis or 0)
    return result


def check_parameter_types(integer_dtype: str, scale: Value, zero_point: Value | None) -> None:
    """Raise TypeError unless `scale` is a float, and `zero_point` has the integer type `integer_dtype`."""
    if not DTYPES[parse_dtype(integer_dtype)].is_integer:
        raise TypeError(f"needs quantized values of an integer type, got {integer_dtype}")
    if not DTYPES[parse_dtype(scale.dtype)].is_float:
        raise TypeError(f"needs a scale of a float type, got {scale.dtype}")
    if zero_point and zero_point.dtype != integer_dtype:
        raise TypeError(f"needs a zero point of type {integer_dtype}, got {zero_point.dtype}")


def align_parameter(node: OnnxNode, parameter: Value, shape: tuple[int, ...], axis: int | None) -> Value:
    """Return a scale or a zero point, with one value or one for each index of `axis`, that broadcasts to `shape`."""
    if prod(parameter.shape) == 1:
        return node.reshape(parameter, ())
    if axis is None:
        raise ValueError(f"needs a scale and a zero point with one element, got shape {parameter.shape}")
    (axis,) = normalize_axes([axis], len(shape))
    if parameter.shape != (shape[axis],):
        raise ValueError(f"needs a scale and a zero point of shape () or ({shape[axis]},), got {parameter.shape}")
    return node.reshape(parameter, (shape[axis], *[1] * (len(shape) - 1 - axis)))


def convert_quantize_linear(node: OnnxNode) -> Value:
    """Convert QuantizeLinear."""
    node.ignore_attributes("saturate", "output_dtype")  # saturate applies only to 8-bit floats.
    dtype, scale_dtype = node.get_output_type().dtype, node.get_input(1).dtype
    x, scale, zero_point = _read_inputs(node, dtype)
    division_dtype = scale_dtype if node.opset >= _PRECISION_OPSET else "float32"
    if precision := node.attributes.get("precision"):
        division_dtype = _PRECISION_DTYPES.get(precision, f"precision={precision}")
    if division_dtype not in _PRECISION_DTYPES.values():
        raise ValueError(f"divides only in float32 or float16, got {division_dtype}")
    steps = [ChainStep("quantize", (scale, zero_point))]
    if division_dtype == "float16":
        rounding = [make_cast_step("float16"), make_cast_step("float32")]
        steps = [*rounding, ChainStep("divide", (scale,)), *rounding, ChainStep("quantize", (1.0, zero_point))]
    return node.reshape(_add_float_chain(node, x, steps, dtype), node.get_input(0).shape)


def convert_dequantize_linear(node: OnnxNode) -> Value:
    """Convert DequantizeLinear."""
    node.ignore_attributes("output_dtype")
    x, scale, zero_point = _read_inputs(node, node.get_input(0).dtype)
    result = _add_float_chain(node, x, [ChainStep("dequantize", (scale, zero_point))], node.get_output_type().dtype)
    return node.reshape(result, node.get_input(0).shape)


def convert_contrib_quantize_linear(node: OnnxNode) -> Value:
    """Convert com.microsoft::QuantizeLinear."""
    dtype = zero_point.dtype if (zero_point := node.find_input(2)) else "uint8"
    x, scale, zero_argument = _read_inputs(node, dtype)
    return _add_float_chain(node, x, [ChainStep("quantize", (scale, zero_argument))], dtype)


def convert_contrib_dequantize_linear(node: OnnxNode) -> Value:
    """Convert com.microsoft::DequantizeLinear."""
    scale = node.get_input(1)
    result = add_dequantization(node, node.get_input(0), scale, node.find_input(2), node.attributes.get("axis", 1))
    return result if scale.dtype == result.dtype else add_chain(node, result, make_cast_step(scale.dtype))


def _read_inputs(node: OnnxNode, integer_dtype: str) -> tuple[Value, Value, Argument]:
    """Return the input, the scale and the zero point, which broadcast. Blocked quantization splits the axis in two."""
    x, scale, zero_point = node.get_input(0), node.get_input(1), node.find_input(2)
    check_parameter_types(integer_dtype, scale, zero_point)
    axis, block_size = node.attributes.get("axis", 1), node.attributes.get("block_size")
    if not block_size:
        return x, *_align_parameters(node, x, scale, zero_point, axis)
    (axis,) = normalize_axes([axis], len(x.shape))
    if block_size < 0 or x.shape[axis] % block_size:
        raise ValueError(f"needs block_size to divide the {x.shape[axis]} elements of axis {axis}, got {block_size}")
    leading, trailing = (*x.shape[:axis], x.shape[axis] // block_size), x.shape[axis + 1 :]

    def align_blocks(parameter: Value) -> Value:
        if parameter.shape != leading + trailing:
            raise ValueError(f"needs a scale and a zero point of shape {leading + trailing}, got {parameter.shape}")
        return node.reshape(parameter, (*leading, 1, *trailing))

    blocks = node.reshape(x, (*leading, block_size, *trailing))
    return blocks, align_blocks(scale), align_blocks(zero_point) if zero_point else 0.0


def _align_parameters(
    node: OnnxNode, x: Value, scale: Value, zero_point: Value | None, axis: int | None
) -> tuple[Value, Argument]:
    zero_argument = align_parameter(node, zero_point, x.shape, axis) if zero_point else 0.0
    return align_parameter(node, scale, x.shape, axis), zero_argument


def _add_float_chain(node: OnnxNode, x: Value, steps: list[ChainStep], out_dtype: str) -> Value:
    """Add a chain that casts `x` to float32, applies `steps`, and casts the result to `out_dtype`."""
    casts = [] if x.dtype == "float32" else [make_cast_step("float32")]
    return add_chain(node, x, *casts, *steps, out_dtype=out_dtype)


CONVERTERS: dict[str, Converter] = {
    "DequantizeLinear": convert_dequantize_linear,
    "QuantizeLinear": convert_quantize_linear,
    "com.microsoft::DequantizeLinear": convert_contrib_dequantize_linear,
    "com.microsoft::QuantizeLinear": convert_contrib_quantize_linear,
}
