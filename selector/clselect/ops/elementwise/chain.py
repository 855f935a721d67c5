"""Chains: post-ops whose arguments are graph values. Converters and passes use them in place of Elementwise options."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np

from clselect.core.activations import PARAMETERLESS_ACTIVATIONS, Activation, Clamp, LeakyReLU, PReLU
from clselect.core.dataflow import Node, Value, make_constant
from clselect.core.layer import Layer
from clselect.core.onnx_node import OnnxNode
from clselect.core.post_ops import PostOp, infer_value_dtypes
from clselect.core.quantization import BYTE_TYPES
from clselect.core.scalar_functions import SCALAR_FUNCTIONS
from clselect.ops.elementwise.layer import Elementwise
from clselect.reference.numerics import widen_values
from clselect_runtime.dtypes import DTYPES, parse_dtype
from clselect_runtime.type_aliases import HostArray

Argument: TypeAlias = float | Value
Numbers: TypeAlias = float | tuple[float, ...]

QUANTIZATION_FUNCTIONS = ("quantize", "dequantize")
AFFINE_OPERANDS = {"multiply": ("scale",), "add": ("shift",), "multiply_add": ("scale", "shift")}
"""For each affine function, the operands of Elementwise that its arguments stand for."""
_MAX_INLINE_CHANNELS = 4096  # Inlined numbers are part of the layer, and so of its hash and its text.
_MIRRORED_FUNCTIONS = {
    **{name: name for name in ("add", "multiply", "maximum", "minimum", "equal", "and", "or", "xor")},
    **{name: f"reverse_{name}" for name in SCALAR_FUNCTIONS if f"reverse_{name}" in SCALAR_FUNCTIONS},
    "less": "greater",
    "less_equal": "greater_equal",
    "keep_where": "replace_where",
}
_MIRRORED_FUNCTIONS |= {mirrored: name for name, mirrored in _MIRRORED_FUNCTIONS.items()}
"""The function that gives the same result when the running value and the last argument are exchanged."""


class ChainStep(NamedTuple):
    """A function of SCALAR_FUNCTIONS, with a number or a broadcast value for each of its parameters."""

    function: str
    arguments: tuple[Argument, ...] = ()


class Chain(NamedTuple):
    """The steps that are applied in order to each element of `source`."""

    source: Value
    steps: tuple[ChainStep, ...]

    def list_values(self) -> list[Value]:
        """Return the source and every argument that is a value, with repeats."""
        arguments = (argument for step in self.steps for argument in step.arguments)
        return [self.source, *(argument for argument in arguments if isinstance(argument, Value))]

    def find_form_with_source(self, value: Value) -> "Chain | None":
        """Return the same computation starting from `value`, if that is the source or an argument of the first step."""
        if value is self.source:
            return self
        if not self.steps or self.steps[0].function not in _MIRRORED_FUNCTIONS:
            return None
        (function, arguments), *other_steps = self.steps
        if arguments[-1] is value and value.dtype == self.source.dtype:
            mirrored = ChainStep(_MIRRORED_FUNCTIONS[function], (*arguments[:-1], self.source))
            return Chain(value, (mirrored, *other_steps))
        if function in ("keep_where", "replace_where") and arguments[0] is value:
            choices = (self.source, arguments[1]) if function == "keep_where" else (arguments[1], self.source)
            return Chain(value, (make_cast_step(self.source.dtype), ChainStep("select", choices), *other_steps))
        return None


def make_cast_step(dtype: str) -> ChainStep:
    """Return the step that casts to `dtype`. Raise TypeError if that type is not supported."""
    return ChainStep(f"cast_{parse_dtype(dtype)}")


def find_cast_dtype(step: ChainStep) -> str | None:
    """Return the type that `step` casts to, or None if it is not a cast."""
    return step.function.removeprefix("cast_") if step.function.startswith("cast_") else None


def add_chain(node: OnnxNode, source: Value, *steps: ChainStep, out_dtype: str | None = None) -> Value:
    """Add an Elementwise layer that applies `steps` to `source`, and return its result."""
    layer, inputs = make_elementwise(Chain(source, steps), out_dtype)
    return node.add_layer(layer, *inputs.values())


def find_chain(node: Node) -> Chain | None:
    """Return what `node` computes, or None if it is not an Elementwise layer."""
    if not isinstance(layer := node.operation, Elementwise):
        return None
    return Chain(node.inputs["x"], convert_to_steps(layer.all_post_ops, layer, node.inputs))


def convert_to_steps(post_ops: Sequence[PostOp], layer: Layer, inputs: Mapping[str, Value]) -> tuple[ChainStep, ...]:
    """Return post-ops of `layer` as steps. `inputs` has the value of each operand that they read."""

    def convert_argument(argument: Numbers | str, dtype: str) -> Argument:
        if isinstance(argument, tuple):
            data = np.array(argument, "float64" if DTYPES[dtype].is_float else dtype)
            return make_constant(data.reshape(get_channel_shape(layer)))
        return inputs[argument] if isinstance(argument, str) else argument

    return tuple(
        ChainStep(post_op.function, tuple(convert_argument(value, dtype) for value in post_op.values))
        for post_op, dtype in zip(post_ops, infer_value_dtypes(post_ops, layer.post_op_dtype), strict=False)
    )


def get_channel_shape(layer: Layer) -> list[int]:
    """Return the shape in which per-channel values broadcast to the logical shape of the layer's result."""
    shape = [1] * len(layer.output)
    shape[get_channel_axis(layer)] = layer.out_channels
    return shape


def get_channel_axis(layer: Layer) -> int:
    """Return `layer.channel_axis` as an axis of the logical shape."""
    return 1 if layer.primary_output.spec.layout == "NHWC" else layer.channel_axis


def make_elementwise(chain: Chain, out_dtype: str | None = None) -> tuple[Elementwise, dict[str, Value]]:
    """Return the layer that computes `chain`, and its inputs by operand name, in order.

    The options scale, shift and activation take the leading steps that they can express, and `post_ops` the others.
    The result has the type `out_dtype`, or by default that of the last step.

    Raises:
        ValueError, TypeError: If no Elementwise layer computes the chain.
    """
    values = chain.list_values()
    variables = [value for value in values if value.data is None]
    dtype = parse_dtype(chain.source.dtype)
    shape = np.broadcast_shapes(*(value.shape for value in values))
    axis = 1 if len(shape) > 1 else -1
    steps, out_dtype = _split_final_cast(chain.steps, out_dtype)
    function, operands, steps = _split_quantization(steps, dtype, out_dtype) or _split_leading_steps(steps, dtype)
    # A constant that enlarges the result must stay an operand.
    can_inline = np.broadcast_shapes(*(each.shape for each in (chain.source, *operands.values(), *variables))) == shape
    names = {(chain.source, dtype): "x"}

    def convert_argument(argument: Argument, value_dtype: str) -> Numbers | str:
        if not isinstance(argument, Value):
            return argument
        if can_inline and (numbers := find_numbers(argument, shape, axis)) is not None:
            return numbers
        return names.setdefault((argument, _choose_operand_dtype(argument, value_dtype)), f"x{len(names)}")

    post_ops = []
    value_dtype = dtype
    for step in steps:
        post_ops.append(PostOp(step.function, *(convert_argument(each, value_dtype) for each in step.arguments)))
        value_dtype = post_ops[-1].definition.result_dtype or value_dtype
    activation = find_activation(post_ops[0]) if post_ops and DTYPES[dtype].is_float else None
    del names[chain.source, dtype]
    other_inputs = {name: value for (value, _), name in names.items()}
    layer = Elementwise(
        input=chain.source.shape,
        **{name: value.shape for name, value in operands.items()},
        other_inputs=[value.shape for value in other_inputs.values()],
        other_dtypes=[operand_dtype for _, operand_dtype in names],
        dtype=dtype,
        out_dtype=out_dtype,
        function=function,
        activation=activation,
        post_ops=post_ops[1:] if activation else post_ops,
        axis=axis,
    )
    return layer, {"x": chain.source, **operands, **other_inputs}


def find_channel_data(argument: Argument, shape: tuple[int, ...], axis: int) -> HostArray | None:
    """Return a flat array if `argument` is a constant that broadcasts to `shape` and varies along `axis` at most."""
    if not isinstance(argument, Value):
        return np.array([argument], np.float64)
    if argument.data is None or not argument.data.size or len(argument.shape) > len(shape):
        return None
    for index, size in enumerate(argument.shape, len(shape) - len(argument.shape)):
        if size != 1 and (index != axis % len(shape) or size != shape[index]):
            return None
    return argument.data.ravel()


def find_numbers(argument: Argument, shape: tuple[int, ...], axis: int) -> Numbers | None:
    """Return `argument` as a post-op's number or per-channel numbers, or None if it must be a tensor."""
    if not isinstance(argument, Value):
        return argument
    data = find_channel_data(argument, shape, axis)
    if data is None or data.size > _MAX_INLINE_CHANNELS:
        return None
    numbers: list[float] = widen_values(data).tolist()
    return numbers[0] if len(numbers) == 1 else tuple(numbers)


def find_activation(post_op: PostOp) -> Activation | None:
    """Return the value of the option `activation` that computes `post_op`, or None if there is none."""
    with suppress(ValueError):  # Activations take only finite numbers.
        match post_op.function, post_op.values:
            case function, () if function in PARAMETERLESS_ACTIVATIONS:
                return function
            case "leaky_relu", (float(slope),):
                return LeakyReLU(slope)
            case "leaky_relu", (tuple(slopes),):
                return PReLU(slopes)
            case "clamp", (float(low), float(high)):
                return Clamp(low, high)
    return None


def can_convert(value: Value, dtype: str) -> bool:
    """Return whether `value` can be an operand of `dtype`: it has that type, or is a float constant in its range."""
    if value.dtype == dtype:
        return True
    if value.data is None or not (DTYPES[dtype].is_float and DTYPES[parse_dtype(value.dtype)].is_float):
        return False
    return get_max_magnitude(value.data) <= float(DTYPES[dtype].float_limits.max)


def get_max_magnitude(array: HostArray) -> float:
    """Return the largest absolute value in `array`, or NaN if it has one."""
    return float(np.maximum(-array.min(initial=0), array.max(initial=0)))


def _choose_operand_dtype(operand: Value, value_dtype: str) -> str:
    """Return the type in which to store `operand` of a post-op whose running value has the type `value_dtype`."""
    if can_convert(operand, value_dtype):
        return value_dtype
    is_float_constant = operand.data is not None and DTYPES[parse_dtype(operand.dtype)].is_float
    return "float32" if is_float_constant and DTYPES[value_dtype].compute_type == "float" else operand.dtype


def _split_final_cast(steps: Sequence[ChainStep], out_dtype: str | None) -> tuple[Sequence[ChainStep], str | None]:
    """Return `steps` without a last cast that the layer's result type expresses, and that type."""
    cast_dtype = find_cast_dtype(steps[-1]) if steps else None
    is_stored_in_half = cast_dtype == "float32" and out_dtype in ("float16", "bfloat16")
    if cast_dtype and (out_dtype in (None, cast_dtype) or is_stored_in_half):
        return steps[:-1], out_dtype or cast_dtype
    return steps, out_dtype


def _split_quantization(
    steps: Sequence[ChainStep], dtype: str, out_dtype: str | None
) -> tuple[str, dict[str, Value], Sequence[ChainStep]] | None:
    """Return what `_split_leading_steps` does, if the function "quantize" or "dequantize" expresses all `steps`."""
    functions = tuple(step.function for step in steps)
    if functions == ("quantize",) and dtype == "float32":
        integer_dtype = out_dtype
    elif functions == ("cast_float32", "dequantize") and out_dtype in (None, "float32"):
        integer_dtype = dtype
    else:
        return None
    scale, zero_point = _convert_to_value(steps[-1].arguments[0]), steps[-1].arguments[1]
    if integer_dtype not in BYTE_TYPES or not can_convert(scale, "float32"):
        return None
    if not isinstance(zero_point, Value):
        zero_point = make_constant(np.array(zero_point, integer_dtype))
    return (functions[-1], {"scale": scale, "shift": zero_point}, ()) if zero_point.dtype == integer_dtype else None


def _split_leading_steps(steps: Sequence[ChainStep], dtype: str) -> tuple[str, dict[str, Value], Sequence[ChainStep]]:
    """Return the option `function`, the operands scale and shift, and the steps that those do not express."""
    for count in (2, 1) if DTYPES[dtype].is_float else ():
        leading = steps[:count]
        names = tuple(name for step in leading for name in AFFINE_OPERANDS.get(step.function, ("",)))
        if names not in AFFINE_OPERANDS.values():
            continue
        values = [_convert_to_value(argument) for step in leading for argument in step.arguments]
        operands = dict(zip(names, values, strict=True))
        if any(value.data is None and value.dtype != dtype for value in values):
            continue
        is_half = DTYPES[dtype].bits == 16
        if not is_half or all(value.dtype == dtype for value in values):
            return "affine", operands, steps[count:]
        if all(value.data is not None for value in values):
            return "normalize", operands, steps[count:]
    return "affine", {}, steps


def _convert_to_value(argument: Argument) -> Value:
    return argument if isinstance(argument, Value) else make_constant(np.float64(argument))
