"""The ONNX converters of elementwise nodes. Each adds a short chain, and the fusion pass joins those."""

import math
from functools import partial

import numpy as np

from clselect.core.dataflow import Value, make_constant
from clselect.core.onnx_node import Converter, OnnxNode, mark_parameters
from clselect.ops.elementwise.chain import Argument, Chain, ChainStep, add_chain, make_cast_step
from clselect_runtime.dtypes import DTYPES, parse_dtype
from clselect_runtime.type_aliases import HostArray

_SELU_ALPHA = 1.67326319217681884765625
_SELU_GAMMA = 1.05070102214813232421875


def convert_unary(function: str, node: OnnxNode, **defaults: float) -> Value:
    """Convert a node that applies the scalar function `function`, whose parameters are the attributes in `defaults`."""
    arguments = tuple(node.attributes.get(name, default) for name, default in defaults.items())
    return add_chain(node, node.get_input(0), ChainStep(function, arguments))


def convert_binary(function: str, node: OnnxNode) -> Value:
    """Convert a node that combines its inputs from left to right with the scalar function `function`."""
    result, *operands = (node.get_input(index) for index in range(len(node.values)))
    for operand in operands:
        is_square = function == "multiply" and operand is result
        result = _add_step(node, result, ChainStep("square") if is_square else ChainStep(function, (operand,)))
    return result


def convert_mean(node: OnnxNode) -> Value:
    """Convert Mean."""
    return add_chain(node, convert_binary("add", node), ChainStep("divide", (len(node.values),)))


def convert_mod(node: OnnxNode) -> Value:
    """Convert Mod."""
    return convert_binary("remainder" if node.attributes.get("fmod") else "modulo", node)


def convert_bit_shift(node: OnnxNode) -> Value:
    """Convert BitShift."""
    if (direction := node.attributes.get("direction")) not in ("LEFT", "RIGHT"):
        raise ValueError(f"needs direction to be 'LEFT' or 'RIGHT', got {direction!r}")
    return convert_binary(f"shift_{direction.lower()}", node)


def convert_pow(node: OnnxNode) -> Value:
    """Convert Pow. The result has the type of the base, and the exponent may have another."""
    base, exponent = node.get_input(0), node.get_input(1)
    if exponent.data is not None:
        is_exact = bool(np.all((exponent.data >= 0) & (exponent.data < 2**31) & (exponent.data % 1 == 0)))
    else:
        is_exact = not _is_float(exponent)
    if _is_float(base) or is_exact:
        return convert_binary("power", node)
    return add_chain(node, base, make_cast_step("float64"), ChainStep("power", (exponent,)), make_cast_step(base.dtype))


def convert_where(node: OnnxNode) -> Value:
    """Convert Where."""
    condition, if_true, if_false = map(node.get_input, range(3))
    return _add_step(node, if_true, ChainStep("keep_where", (condition, if_false)))


def convert_cast(node: OnnxNode) -> Value:
    """Convert Cast and CastLike."""
    node.ignore_attributes("to", "saturate", "round_mode")  # The last two apply only to 8-bit floats.
    x, dtype = node.get_input(0), node.get_output_type().dtype
    return x if dtype == x.dtype else add_chain(node, x, make_cast_step(dtype))


def convert_is_inf(node: OnnxNode) -> Value:
    """Convert IsInf."""
    negative, positive = node.attributes.get("detect_negative", 1), node.attributes.get("detect_positive", 1)
    if negative and positive:
        return convert_unary("is_inf", node)
    detected = -math.inf if negative else math.inf if positive else math.nan  # Nothing equals NaN.
    return add_chain(node, node.get_input(0), ChainStep("equal", (detected,)))


def convert_gelu(node: OnnxNode) -> Value:
    """Convert Gelu."""
    if (approximate := node.attributes.get("approximate", "none")) not in ("none", "tanh"):
        raise ValueError(f"needs approximate to be 'none' or 'tanh', got {approximate!r}")
    return convert_unary("gelu" if approximate == "none" else "gelu_tanh", node)


def convert_swish(node: OnnxNode) -> Value:
    """Convert Swish."""
    if node.attributes.get("alpha", 1) == 1:
        return convert_unary("silu", node)
    return convert_unary("swish", node, alpha=1)


def convert_selu(node: OnnxNode) -> Value:
    """Convert Selu."""
    elu = ChainStep("elu", (node.attributes.get("alpha", _SELU_ALPHA),))
    return add_chain(node, node.get_input(0), elu, ChainStep("multiply", (node.attributes.get("gamma", _SELU_GAMMA),)))


def convert_prelu(node: OnnxNode) -> Value:
    """Convert PRelu."""
    return add_chain(node, node.get_input(0), ChainStep("leaky_relu", (node.get_input(1),)))


def convert_clip(node: OnnxNode) -> Value:
    """Convert Clip. If min exceeds max, every result is max."""
    x = node.get_input(0)
    lowest, highest = (-math.inf, math.inf) if _is_float(x) else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    low, high = _get_clip_bound(node, 1, "min", lowest), _get_clip_bound(node, 2, "max", highest)
    if not isinstance(low, Value) and not isinstance(high, Value):
        low = min(low, high)
    return add_chain(node, x, ChainStep("clamp", (low, high)))


def convert_hard_sigmoid(node: OnnxNode) -> Value:
    """Convert HardSigmoid."""
    affine = ChainStep("multiply_add", (node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5)))
    return add_chain(node, node.get_input(0), affine, ChainStep("clamp", (0.0, 1.0)))


@mark_parameters(1)
def convert_batch_normalization(node: OnnxNode) -> Value:
    """Convert BatchNormalization to a scale and a shift, which are computed in float64."""
    node.ignore_attributes("momentum")
    if node.attributes.get("training_mode") or any(map(node.has_output, range(1, 5))):
        raise ValueError("is supported for inference only")
    if (spatial := node.attributes.get("spatial", 1)) != 1:
        raise ValueError(f"is supported only with spatial=1, got {spatial}")
    x = node.get_input(0)
    gain, bias, mean, variance = (node.get_constant(index, "statistics").astype(np.float64) for index in range(1, 5))
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
        shift = bias - mean * scale
    return add_chain(node, x, ChainStep("multiply_add", (_align_to_axis(scale, x, 1), _align_to_axis(shift, x, 1))))


def _is_float(value: Value) -> bool:
    return DTYPES[parse_dtype(value.dtype)].is_float


def _add_step(node: OnnxNode, source: Value, step: ChainStep) -> Value:
    """Add a chain of one step. It starts from a computed value if it can, so that constants become its arguments."""
    chain = Chain(source, (step,))
    for value in (source, *reversed(step.arguments)):
        if isinstance(value, Value) and value.data is None and (form := chain.find_form_with_source(value)):
            return add_chain(node, form.source, *form.steps)
    return add_chain(node, source, step)


def _get_clip_bound(node: OnnxNode, index: int, name: str, default: float) -> Argument:
    value = node.find_input(index)
    if value and value.data is None:
        return node.reshape(value, ())
    bound: float = np.ravel(node.get_argument(index, name, default))[0].item()
    if math.isnan(bound):
        raise ValueError(f"needs {name} to be a number, got {bound}")
    return bound


def _align_to_axis(data: HostArray, x: Value, axis: int) -> Value:
    """Return one number, or one for each index of `axis`, as a constant that broadcasts to `x`."""
    if data.size == 1:
        return make_constant(data.reshape(()))
    trailing_axis_count = len(x.shape) - 1 - axis % len(x.shape)
    return make_constant(data.reshape(data.size, *[1] * trailing_axis_count))


# The scalar function of each operator without attributes.
_UNARY_FUNCTIONS = {
    **{
        op_type: op_type.lower()
        for op_type in (
            "Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Floor",
            "HardSwish", "Log", "Mish", "Not", "Reciprocal", "Relu", "Round", "Sigmoid", "Sign", "Sin", "Sinh",
            "Softplus", "Softsign", "Sqrt", "Tan", "Tanh",
        )
    },
    "BitwiseNot": "not",
    "IsNaN": "is_nan",
    "Neg": "negate",
}  # fmt: skip
_BINARY_FUNCTIONS = {
    "Add": "add",
    "And": "and",
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "Div": "divide",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Max": "maximum",
    "Min": "minimum",
    "Mul": "multiply",
    "Or": "or",
    "Sub": "subtract",
    "Sum": "add",
    "Xor": "xor",
}

CONVERTERS: dict[str, Converter] = {
    **{op_type: partial(convert_unary, function) for op_type, function in _UNARY_FUNCTIONS.items()},
    **{op_type: partial(convert_binary, function) for op_type, function in _BINARY_FUNCTIONS.items()},
    "BatchNormalization": convert_batch_normalization,
    "BitShift": convert_bit_shift,
    "Cast": convert_cast,
    "CastLike": convert_cast,
    "Celu": partial(convert_unary, "celu", alpha=1),
    "Clip": convert_clip,
    "Elu": partial(convert_unary, "elu", alpha=1),
    "Gelu": convert_gelu,
    "HardSigmoid": convert_hard_sigmoid,
    "IsInf": convert_is_inf,
    "LeakyRelu": partial(convert_unary, "leaky_relu", alpha=0.01),
    "Mean": convert_mean,
    "Mod": convert_mod,
    "Pow": convert_pow,
    "PRelu": convert_prelu,
    "Selu": convert_selu,
    "Shrink": partial(convert_unary, "shrink", lambd=0.5, bias=0),
    "Swish": convert_swish,
    "ThresholdedRelu": partial(convert_unary, "thresholded_relu", alpha=1),
    "Where": convert_where,
}
