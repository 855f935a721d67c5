"""Folds the node before a layer into that layer's options: a scalar factor into alpha, or a Pad into padding."""

import math
from contextlib import suppress

from clselect.core.dataflow import AxisView, Node, Padding, Reshape, Value
from clselect.core.shape_options import Options
from clselect.graph.ir import Graph, Rewriter
from clselect.ops.conv import Conv
from clselect.ops.elementwise.chain import find_chain, find_numbers
from clselect.ops.gemm import Gemm
from clselect.ops.pool import AvgPool, MaxPool

_MAX_FACTOR = 2.0**8
"""A larger factor, or a smaller one than its reciprocal, may be what keeps the accumulators in range."""


def fold_inputs(graph: Graph) -> None:
    """Fold every such node that has no other consumer."""
    rewriter = Rewriter(graph)
    for node in graph.nodes:
        if isinstance(node.operation, Gemm) and node.operation.is_float:
            _fold_factor(rewriter, node, "x")
            _fold_factor(rewriter, node, "w")
        elif isinstance(node.operation, Conv | AvgPool | MaxPool) and node.operation.is_float:
            _fold_padding(rewriter, node, node.operation)
    rewriter.commit()


def _find_exclusive_producer(rewriter: Rewriter, value: Value) -> Node | None:
    """Return the producer of `value`, if that has a single use."""
    producer = rewriter.find_producer(value)
    return producer if producer and rewriter.find_only_consumer(producer) else None


def _fold_factor(rewriter: Rewriter, node: Node, operand: str) -> None:
    """Move a scalar factor of a GEMM's `operand` into alpha, through any views. Attention scales q and k so."""
    consumer, producer = node, _find_exclusive_producer(rewriter, node.inputs[operand])
    while producer and isinstance(producer.operation, AxisView | Reshape):
        consumer, operand = producer, "x"
        producer = _find_exclusive_producer(rewriter, producer.inputs["x"])
    if not producer or not (chain := find_chain(producer)) or len(chain.steps) != 1:
        return
    step, result = chain.steps[0], producer.result
    if step.function not in ("multiply", "divide") or not result.shape:
        return
    number = find_numbers(step.arguments[0], result.shape, 0)
    is_same_type = (chain.source.shape, chain.source.dtype) == (result.shape, result.dtype)
    if not is_same_type or not isinstance(number, float) or not 1 / _MAX_FACTOR <= abs(number) <= _MAX_FACTOR:
        return
    rewriter.replace_operation(consumer, consumer.operation, consumer.inputs | {operand: chain.source})
    layer = node.operation
    assert isinstance(layer, Gemm)
    node.operation = layer.replace(alpha=layer.alpha * (number if step.function == "multiply" else 1 / number))
    node.fused += (producer.label,)


def _fold_padding(rewriter: Rewriter, node: Node, layer: Conv | AvgPool | MaxPool) -> None:
    """Move a Pad of the spatial axes into the padding of `layer`, if the results stay the same."""
    producer = _find_exclusive_producer(rewriter, node.inputs["x"])
    if not producer or not isinstance(padding := producer.operation, Padding):
        return
    source, padded = producer.inputs["x"], producer.result
    options = _find_padding_options(layer, padding)
    if options is None or source.shape[:2] != padded.shape[:2] or source.data is not None:
        return
    axes = zip(layer.padding, padding.pad_begin[2:], source.shape[2:], padded.shape[2:], strict=True)
    pairs = [(begin + width, end + padded_size - size - width) for (begin, end), width, size, padded_size in axes]
    with suppress(ValueError):  # A pool rejects a window that holds only padding.
        folded = layer.replace(input=source.shape, padding=pairs, **options)
        if folded.output == layer.output:  # With ceil_mode, a last window may now start past the input.
            rewriter.replace_operation(node, folded, node.inputs | {"x": source})
            node.fused += (producer.label,)


def _find_padding_options(layer: Conv | AvgPool | MaxPool, padding: Padding) -> Options | None:
    """Return the options with which the layer's own padding also stands for `padding`, or None if there are none."""
    is_padded = any(map(any, layer.padding))
    if padding.mode != "zeros":
        return {"padding_mode": padding.mode} if isinstance(layer, Conv) and not is_padded else None
    if isinstance(layer, MaxPool):
        return {} if padding.fill == -math.inf and len(layer.output_names) == 1 else None
    if padding.fill != 0:
        return None
    if isinstance(layer, Conv):
        return {} if layer.padding_mode == "zeros" else None
    counts_zeros = layer.count_include_pad and not layer.pad_value
    return {"count_include_pad": True, "pad_value": 0} if counts_zeros or not is_padded else None
