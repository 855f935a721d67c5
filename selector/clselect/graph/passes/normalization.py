"""Recognizes the decomposed forms of layer, RMS and group normalization, and makes each one Normalization layer.

The last node of a pattern is replaced. Its other nodes stay only if something else reads their results.
"""

from typing import NamedTuple

import numpy as np

from clselect.core.dataflow import Node, Reshape, Value, make_constant
from clselect.graph.ir import Graph, Rewriter
from clselect.ops.elementwise.chain import AFFINE_OPERANDS, Argument, can_convert, find_chain
from clselect.ops.normalization import Normalization
from clselect.ops.pool import AvgPool
from clselect.ops.reduce import Reduce
from clselect_runtime.jit_constants import MAP_AXES
from clselect_runtime.type_aliases import HostArray

_PARAMETER_DEFAULTS = {"scale": 1.0, "shift": 0.0}


class _Mean(NamedTuple):
    """The mean of `source` over `axes`, which stay in its shape."""

    source: Value
    axes: tuple[int, ...]


class _RootMeanSquare(NamedTuple):
    """`sqrt(mean(source ** 2, axes) + epsilon)`."""

    source: Value
    axes: tuple[int, ...]
    epsilon: float


def recognize_normalizations(graph: Graph) -> None:
    """Replace the patterns, then fold the constant scales and shifts that follow each normalization into it."""
    rewriter = Rewriter(graph)
    for node in graph.nodes:
        _recognize_division_by_root(rewriter, node)
        _recognize_group_normalization(rewriter, node)
    rewriter.commit()
    rewriter = Rewriter(graph)
    for node in graph.nodes:
        while _fold_affine_consumer(rewriter, node):
            pass
    rewriter.commit()


# Layer and RMS normalization.


def _recognize_division_by_root(rewriter: Rewriter, node: Node) -> None:
    """Replace `d / sqrt(mean(d ** 2) + epsilon)`. It is layer normalization if `d` is `x - mean(x)`, and else RMS."""
    match _find_expression(rewriter, node.result):
        case "divide", Value() as numerator, divisor:
            candidates = [(numerator, _find_root(rewriter, divisor))]
        case "multiply", Value() as left, Value() as right:
            candidates = [(left, _find_inverse_root(rewriter, right)), (right, _find_inverse_root(rewriter, left))]
        case _:
            return
    for numerator, root in candidates:
        if root is None or not root.source.spec.is_float:
            continue
        mean = _find_subtracted_mean(rewriter, numerator)
        # An exporter may compute `x - mean` twice.
        if mean and mean.axes == root.axes and mean == _find_subtracted_mean(rewriter, root.source):
            x, function, node.label = mean.source, "standardize", "LayerNormalization"
        elif numerator is root.source:
            x, function, node.label = numerator, "rms", "RMSNormalization"
        else:
            continue
        is_channels_first = len(x.shape) > 3 and root.axes != (len(x.shape) - 1,)
        options = {"function": function, "epsilon": root.epsilon, "feature_axis": 1 if is_channels_first else -1}
        rewriter.replace_operation(node, Normalization(input=x.spec, axes=root.axes, **options), {"x": x})
        return


def _find_expression(rewriter: Rewriter, value: object) -> tuple[str | Argument, ...]:
    """Return (function, source, *arguments) if one elementwise step computes `value`, with scalars as numbers."""
    producer = rewriter.find_producer(value) if isinstance(value, Value) else None
    chain = find_chain(producer) if producer else None
    if not producer or not chain or len(chain.steps) != 1:
        return ()
    (step,), result = chain.steps, producer.result
    if any(operand.data is None and operand.dtype != result.dtype for operand in chain.list_values()):
        return ()
    if all(operand.shape != result.shape for operand in chain.list_values() if operand.data is None):
        return ()  # A constant enlarges the result.
    operands = [_convert_scalar_to_number(operand) for operand in (chain.source, *step.arguments)]
    function = step.function.removeprefix("reverse_")
    return (function, *(operands if function == step.function else operands[::-1]))


def _convert_scalar_to_number(argument: Argument) -> Argument:
    if not isinstance(argument, Value):
        return float(argument)
    return float(argument.data.item()) if argument.data is not None and argument.data.size == 1 else argument


def _find_mean(rewriter: Rewriter, value: Argument) -> _Mean | None:
    producer = rewriter.find_producer(value) if isinstance(value, Value) else None
    match producer and producer.operation:
        case Reduce(function="mean", keepdims=True, axes=axes) if producer and axes:
            return _Mean(producer.inputs["x"], axes)
        case AvgPool() as pool if producer and pool.window == pool.input[2:] and not np.any(pool.padding):
            return _Mean(producer.inputs["x"], tuple(range(2, len(pool.input))))
    return None


def _find_subtracted_mean(rewriter: Rewriter, value: Value) -> _Mean | None:
    """Return the mean if `value` is `x - mean(x)`."""
    match _find_expression(rewriter, value):
        case "subtract", Value() as x, Value() as subtrahend:
            mean = _find_mean(rewriter, subtrahend)
            return mean if mean and mean.source is x else None
    return None


def _find_root(rewriter: Rewriter, value: object) -> _RootMeanSquare | None:
    match _find_expression(rewriter, value):
        case ("sqrt", Value() as radicand) | ("power", Value() as radicand, 0.5):
            return _find_radicand(rewriter, radicand)
    return None


def _find_inverse_root(rewriter: Rewriter, value: Value) -> _RootMeanSquare | None:
    match _find_expression(rewriter, value):
        case ("reciprocal", root) | ("divide", 1.0, root):
            return _find_root(rewriter, root)
        case ("rsqrt", Value() as radicand) | ("power", Value() as radicand, -0.5):
            return _find_radicand(rewriter, radicand)
    return None


def _find_radicand(rewriter: Rewriter, value: Value) -> _RootMeanSquare | None:
    """Return the root of `value` if that is `mean(source ** 2) + epsilon`, or the mean alone."""
    epsilon = 0.0
    match _find_expression(rewriter, value):
        case ("add", Value() as mean_square, float(addend)) if addend >= 0:
            value, epsilon = mean_square, addend
    if (mean := _find_mean(rewriter, value)) is None:
        return None
    match _find_expression(rewriter, mean.source):
        case ("square", Value() as source) | ("power", Value() as source, 2.0):
            return _RootMeanSquare(source, mean.axes, epsilon)
        case ("multiply", Value() as source, factor) if factor is source:
            return _RootMeanSquare(source, mean.axes, epsilon)
    return None


# Group normalization.


def _recognize_group_normalization(rewriter: Rewriter, node: Node) -> None:
    """Replace a reshape to (batch, groups, -1), an instance normalization, and the reshape back."""
    inner = rewriter.find_producer(node.inputs["x"]) if isinstance(node.operation, Reshape) else None
    if not inner or not isinstance(layer := inner.operation, Normalization) or not rewriter.find_only_consumer(inner):
        return
    first = rewriter.find_producer(inner.inputs["x"])
    if not first or not isinstance(first.operation, Reshape) or layer.axes != (2,) or len(layer.input) != 3:
        return
    x, (batch, groups, _) = first.inputs["x"], layer.input
    parameters = _find_parameters(inner)
    if parameters is None or any(data.shape not in ((), (groups, 1)) for data in parameters.values()):
        return
    if x.shape != node.result.shape or len(x.shape) < 2 or not all(x.shape) or layer.groups > 1 or layer.epilogue:
        return
    if x.shape[0] != batch or x.shape[1] % groups or len(x.shape) > MAP_AXES:
        return
    channel_shape = (x.shape[1], *[1] * (len(x.shape) - 2))
    for name, data in parameters.items():
        parameters[name] = data.repeat(x.shape[1] // data.size).reshape(channel_shape)
    options = {"axes": range(1, len(x.shape)), "feature_axis": 1, "groups": groups}
    _replace_layer(rewriter, node, layer.replace(input=x.shape, scale=None, shift=None, **options), x, parameters)
    node.name, node.label = inner.name, "GroupNormalization"


# Scales and shifts.


def _find_parameters(node: Node) -> dict[str, HostArray] | None:
    """Return the scale and the shift of a Normalization node in float64, or None if one of them is computed."""
    parameters = {}
    for name, default in _PARAMETER_DEFAULTS.items():
        data = node.inputs[name].data if name in node.inputs else np.array(default)
        if data is None:
            return None
        parameters[name] = data.astype(np.float64)
    return parameters


def _replace_layer(
    rewriter: Rewriter, node: Node, layer: Normalization, x: Value, parameters: dict[str, HostArray]
) -> None:
    """Make `node` compute `layer` of `x`, with those of `parameters` that have an effect."""
    constants = {
        name: make_constant(data) for name, data in parameters.items() if np.any(data != _PARAMETER_DEFAULTS[name])
    }
    shapes = {name: constants[name].shape if name in constants else None for name in parameters}
    rewriter.replace_operation(node, layer.replace(**shapes), {"x": x, **constants})


def _fold_affine_consumer(rewriter: Rewriter, node: Node) -> bool:
    """Fold a constant multiplication or addition into the Normalization before it. Return whether there was one."""
    layer = node.operation
    if not isinstance(layer, Normalization) or layer.epilogue or not (consumer := rewriter.find_only_consumer(node)):
        return False
    chain, parameters = find_chain(consumer), _find_parameters(node)
    if not chain or not parameters or len(chain.steps) != 1 or chain.source is not node.result:
        return False
    (step,) = chain.steps
    if step.function not in AFFINE_OPERANDS or consumer.result.spec != node.result.spec:
        return False
    with np.errstate(all="ignore"):
        for name, argument in zip(AFFINE_OPERANDS[step.function], step.arguments, strict=True):
            data = argument.data if isinstance(argument, Value) else np.array(argument)
            if data is None:
                return False
            if name == "scale":
                parameters = {key: values * data for key, values in parameters.items()}
            else:
                parameters["shift"] = parameters["shift"] + data
    if not all(can_convert(make_constant(data), layer.statistics_dtype) for data in parameters.values()):
        return False
    _replace_layer(rewriter, node, layer, node.inputs["x"], parameters)
    rewriter.fuse_consumer(node, consumer)
    return True
