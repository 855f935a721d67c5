"""Recognizes and creates the nodes that quantize or dequantize with one constant scale and zero point."""

import math
from dataclasses import replace
from typing import NamedTuple

from clselect.core.dataflow import Node, Value
from clselect.core.quantization import BYTE_TYPES
from clselect.ops.elementwise.chain import Chain, ChainStep, find_chain, find_numbers, make_cast_step, make_elementwise


class Encoding(NamedTuple):
    """The 8-bit representation of float32 values: `real = scale * (integer - zero_point)`, with a positive scale."""

    dtype: str
    scale: float
    zero_point: int


class QuantizationNode(NamedTuple):
    """A quantize or dequantize node. `integers` is its 8-bit input or output."""

    node: Node
    integers: Value
    encoding: Encoding


def match_quantize(node: Node | None) -> QuantizationNode | None:
    """Return `node` and its encoding if all that it does is quantize float32 values to 8 bits."""
    chain = find_chain(node) if node else None
    if not node or not chain or chain.source.dtype != "float32" or len(chain.steps) != 2:
        return None
    step, cast = chain.steps
    if step.function != "quantize" or cast != make_cast_step(node.result.dtype):
        return None
    return _match_encoding(node, step, node.result)


def match_dequantize(node: Node | None) -> QuantizationNode | None:
    """Return `node` and its encoding if all that it does is dequantize 8-bit values to float32."""
    chain = find_chain(node) if node else None
    if not node or not chain or len(chain.steps) != 2:
        return None
    cast, step = chain.steps
    if step.function != "dequantize" or cast != make_cast_step("float32"):
        return None
    return _match_encoding(node, step, chain.source)


def list_dequantize_steps(encoding: Encoding) -> tuple[ChainStep, ...]:
    """Return the steps that convert integers in `encoding` to float32."""
    return make_cast_step("float32"), ChainStep("dequantize", (encoding.scale, encoding.zero_point))


def make_quantize_node(original: Node, x: Value, encoding: Encoding) -> Node:
    """Return a node with the name of `original` that quantizes `x` to a new value."""
    step = ChainStep("quantize", (encoding.scale, encoding.zero_point))
    layer, inputs = make_elementwise(Chain(x, (step,)), encoding.dtype)
    return replace(original, operation=layer, inputs=inputs, outputs={"y": Value(x.shape, encoding.dtype)})


def make_dequantize_node(original: Node, integers: Value, encoding: Encoding, result: Value) -> Node:
    """Return a node with the name of `original` that dequantizes `integers` to `result`."""
    layer, inputs = make_elementwise(Chain(integers, list_dequantize_steps(encoding)))
    return replace(original, operation=layer, inputs=inputs, outputs={"y": result})


def _match_encoding(node: Node, step: ChainStep, integers: Value) -> QuantizationNode | None:
    scale, zero_point = (find_numbers(argument, node.result.shape or (1,), 0) for argument in step.arguments)
    if not isinstance(scale, int | float) or not isinstance(zero_point, int | float):
        return None
    if integers.dtype not in BYTE_TYPES or not 0 < scale < math.inf:
        return None
    return QuantizationNode(node, integers, Encoding(integers.dtype, scale, int(zero_point)))
