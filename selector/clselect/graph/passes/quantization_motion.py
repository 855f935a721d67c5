"""Moves quantize and dequantize steps across other nodes, so that the tensors in memory have 8 bits.

No rewrite here changes a result, apart from the rounding of float32 arithmetic.
"""

from contextlib import suppress
from dataclasses import replace

from clselect.core.dataflow import AxisView, Concatenation, Node, Operation, Padding, Reshape, Value
from clselect.core.layer import Layer
from clselect.core.scalar_functions import SCALAR_FUNCTIONS
from clselect.graph.ir import Graph, Rewriter
from clselect.graph.passes.quantization_steps import (
    Encoding,
    QuantizationNode,
    list_dequantize_steps,
    make_dequantize_node,
    make_quantize_node,
    match_dequantize,
    match_quantize,
)
from clselect.ops.elementwise import Elementwise
from clselect.ops.elementwise.chain import Chain, ChainStep, find_chain, make_elementwise
from clselect.ops.gather import Gather
from clselect.ops.pool import MaxPool


def hoist_quantization(graph: Graph) -> None:
    """Quantize the inputs of each concatenation or reshape whose result is only quantized."""
    rewriter = Rewriter(graph)
    hoisted: dict[Node, QuantizationNode] = {}  # The quantize node that now directly follows each producer.
    removed: set[Node] = set()
    reversed_nodes: list[Node] = []
    for node in reversed(graph.nodes):
        target = None
        if isinstance(node.operation, Concatenation | Reshape) and (consumer := rewriter.find_only_consumer(node)):
            target = hoisted.get(node) or match_quantize(consumer)
        reversed_nodes.append(node)
        if target is None:
            continue
        removed.add(target.node)
        node.outputs = {"y": target.integers}
        for name, value in node.inputs.items():
            quantize = make_quantize_node(target.node, value, target.encoding)
            reversed_nodes.append(quantize)
            node.inputs[name] = quantize.result
            if producer := rewriter.find_producer(value):
                hoisted[producer] = QuantizationNode(quantize, quantize.result, target.encoding)
    graph.nodes = [node for node in reversed(reversed_nodes) if node not in removed]


def sink_dequantization(graph: Graph) -> None:
    """Run views, padding, gathers and max pooling on integers, and remove quantization that undoes dequantization."""
    sources: dict[Value, QuantizationNode] = {}
    aliases: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        node.inputs = {name: aliases.get(value, value) for name, value in node.inputs.items()}
        source = sources.get(node.inputs["x"]) if "x" in node.inputs else None
        if source and (target := match_quantize(node)) and target.encoding == source.encoding:
            aliases[node.result] = source.integers
            continue
        nodes.append(node)
        if source and (operation := _find_integer_operation(node, source.encoding)):
            integers = Value(node.result.shape, source.encoding.dtype)
            nodes.append(make_dequantize_node(source.node, integers, source.encoding, node.result))
            node.operation, node.inputs, node.outputs = operation, node.inputs | {"x": source.integers}, {"y": integers}
        if dequantize := match_dequantize(nodes[-1]):
            sources[dequantize.node.result] = dequantize
    graph.nodes = nodes
    graph.outputs = [aliases.get(value, value) for value in graph.outputs]
    Rewriter(graph).commit()


def inline_dequantization(graph: Graph) -> None:
    """Make elementwise nodes read the integers of their dequantized inputs, unless they can become an epilogue."""
    rewriter = Rewriter(graph)
    for node in graph.nodes:
        if (chain := find_chain(node)) is None:
            continue
        producers = {value: rewriter.find_producer(value) for value in chain.list_values()}
        sources = {value: source for value, producer in producers.items() if (source := match_dequantize(producer))}
        if not sources or any(_has_epilogue(producer) for producer in producers.values() if producer):
            continue
        steps = tuple(_inline_argument(step, sources) for step in chain.steps)
        if source := sources.get(chain.source):
            chain = Chain(source.integers, list_dequantize_steps(source.encoding) + steps)
        else:
            chain = Chain(chain.source, steps)
        with suppress(ValueError, TypeError):
            rewriter.replace_operation(node, *make_elementwise(chain, node.result.dtype))
            node.fused += tuple(sorted({source.node.label for source in sources.values()} - {node.label}))
    rewriter.commit()


def _find_integer_operation(node: Node, encoding: Encoding) -> Operation | None:
    """Return the operation that gives the result of `node` in `encoding` from an input in `encoding`, if any."""
    match operation := node.operation:
        case AxisView() | Reshape():
            return operation
        case Padding(fill=0):
            return replace(operation, fill=encoding.zero_point)
        case MaxPool() | Gather() if len(node.outputs) == 1 and not operation.all_post_ops:
            return operation.replace(dtype=encoding.dtype, out_dtype=encoding.dtype)
    return None


def _has_epilogue(node: Node) -> bool:
    return isinstance(node.operation, Layer) and not isinstance(node.operation, Elementwise)


def _inline_argument(step: ChainStep, sources: dict[Value, QuantizationNode]) -> ChainStep:
    """Return `step` with the integers of its dequantized argument, if its function has such a form."""
    function = f"{step.function}_dequantized"
    if function in SCALAR_FUNCTIONS and isinstance(argument := step.arguments[0], Value) and argument in sources:
        _, integers, encoding = sources[argument]
        return ChainStep(function, (integers, encoding.scale, encoding.zero_point))
    return step
