"""Applies a network's `precision`, `rounding` and `dtype` to its layers."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from clselect.core.dataflow import Conversion, Node, Value
from clselect.core.layer import Layer
from clselect.core.quantization import Affine
from clselect.graph.ir import Graph
from clselect.ops.elementwise import Elementwise
from clselect.ops.elementwise.chain import QUANTIZATION_FUNCTIONS, find_chain, make_elementwise
from clselect.selection.context import SelectionContext


def set_arithmetic_options(graph: Graph, precision: str, rounding: str) -> None:
    """Set `precision` on every layer but Elementwise, and `rounding` on every layer with affine quantization."""
    for node in graph.nodes:
        layer = node.operation
        if not isinstance(layer, Layer) or isinstance(layer, Elementwise):
            continue
        if precision != "exact":
            layer = layer.replace(precision=precision)
        if isinstance(layer.quant, Affine) and layer.quant.rounding != rounding:
            layer = layer.replace(quant=replace(layer.quant, rounding=rounding))
        node.operation = layer


def convert_to_half(graph: Graph, context: SelectionContext, half_dtype: str, half_inputs: Collection[str]) -> None:
    """Store computed float32 values as `half_dtype`, between float32 outputs and inputs, except for `half_inputs`.

    Constants keep their type. A layer that has no form or kernel in that type stays in float32, and layout
    assignment converts its operands.

    Raises:
        ValueError: If the graph is quantized.
    """
    if any(map(_is_quantized, graph.nodes)):
        raise ValueError(f"dtype={half_dtype!r} is for float models, and this one is quantized")
    input_nodes, output_nodes = [], []
    for index, value in enumerate(graph.outputs):
        if value.dtype == "float32" and value.data is None:
            result = graph.outputs[index] = Value(value.shape, "float32")
            output_nodes.append(Node(graph.output_names[index], "Output", Conversion(), {"x": value}, {"y": result}))
    for name, value in graph.inputs.items():
        if value.dtype == "float32":
            value.dtype = half_dtype
            if name not in half_inputs:
                source = graph.inputs[name] = Value(value.shape, "float32")
                input_nodes.append(Node(name, "Input", Conversion(), {"x": source}, {"y": value}))
    for node in graph.nodes:
        for value in node.outputs.values():
            if value.dtype == "float32":
                value.dtype = half_dtype
        with suppress(ValueError, TypeError):
            _convert_layer_to_half(node, context, half_dtype)
    graph.nodes = [*input_nodes, *graph.nodes, *output_nodes]


def _is_quantized(node: Node) -> bool:
    layer = node.operation
    if isinstance(layer, Elementwise):
        return any(post_op.function in QUANTIZATION_FUNCTIONS for post_op in layer.all_post_ops)
    return isinstance(layer, Layer) and layer.quant is not None


def _convert_layer_to_half(node: Node, context: SelectionContext, half_dtype: str) -> None:
    layer = node.operation
    if not isinstance(layer, Layer):
        return
    out_dtype = half_dtype if layer.out_dtype == "float32" else layer.out_dtype
    if chain := find_chain(node):
        node.operation, node.inputs = make_elementwise(chain, out_dtype)
    elif layer.dtype == "float32" and any(half_dtype in kernel.key.dtypes for kernel in context.list_kernels(layer.op)):
        node.operation = layer.replace(dtype=half_dtype, out_dtype=out_dtype)
