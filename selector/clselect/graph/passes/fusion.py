"""Fuses each chain of elementwise nodes into the epilogue of the layer before it, or into one Elementwise layer.

A fusion is made only if the fused layer is valid and a kernel's key covers its epilogue, so none has to be undone.
"""

from collections.abc import Sequence

from clselect.core.dataflow import Node, Value
from clselect.core.layer import RESIDUAL, Layer
from clselect.core.post_ops import PostOp
from clselect.graph.ir import Graph, Rewriter
from clselect.graph.overrides import KernelOverride, find_override
from clselect.ops.elementwise import Elementwise
from clselect.ops.elementwise.chain import (
    Chain,
    ChainStep,
    Numbers,
    can_convert,
    find_activation,
    find_cast_dtype,
    find_chain,
    find_numbers,
    get_channel_axis,
    make_elementwise,
)
from clselect.ops.gemm import Gemm
from clselect.selection.context import SelectionContext
from clselect_runtime.dtypes import DTYPES

MAX_POST_OPS = 16
"""The longest chain in one layer. It bounds a kernel's code and arguments, and keeps this pass linear."""
_EPILOGUE_FEATURES = frozenset({"residual", "post_ops", "other_inputs", "typed_values"})


def fuse_post_ops(graph: Graph, context: SelectionContext, overrides: Sequence[KernelOverride] = ()) -> None:
    """Extend epilogues, then join the remaining elementwise nodes. No node loses its override by a fusion."""
    rewriter = Rewriter(graph)
    for node in sorted(graph.nodes, key=lambda node: isinstance(node.operation, Elementwise)):
        while rewriter.is_live(node) and _fuse_consumer(rewriter, node, context, overrides):
            pass
    rewriter.commit()


def _find_following_steps(node: Node, consumer: Node) -> tuple[ChainStep, ...] | None:
    """Return the steps that `consumer` applies to the result of `node`, or None if it is no such chain."""
    chain, result = find_chain(consumer), node.result
    if not chain or chain.list_values().count(result) != 1:
        return None
    if consumer.result.shape != result.shape:
        return None
    form = chain.find_form_with_source(result)
    return form.steps if form else None


def _fuse_consumer(
    rewriter: Rewriter, node: Node, context: SelectionContext, overrides: Sequence[KernelOverride]
) -> bool:
    """Fuse the only consumer of `node` into it, and return whether that was possible."""
    layer, inputs = node.operation, node.inputs
    if not isinstance(layer, Layer) or not _takes_post_ops(layer):
        return False
    consumer = rewriter.find_only_consumer(node)
    steps = _find_following_steps(node, consumer) if consumer else None
    if consumer is None or steps is None or len(layer.all_post_ops) + len(steps) > MAX_POST_OPS:
        return False
    if find_override(overrides, consumer) not in (None, find_override(overrides, node)):
        return False
    try:
        if chain := find_chain(node):
            layer, inputs = make_elementwise(Chain(chain.source, chain.steps + steps), consumer.result.dtype)
        else:
            for step in steps:
                layer, inputs = _append_step(layer, inputs, step)
    except (ValueError, TypeError):
        return False
    if not _has_kernel_for_epilogue(layer, context):
        return False
    rewriter.replace_operation(node, layer, inputs)
    rewriter.fuse_consumer(node, consumer)
    return True


def _takes_post_ops(layer: Layer) -> bool:
    return isinstance(layer, Elementwise) or layer.primary_output.spec.is_float


def _append_step(layer: Layer, inputs: dict[str, Value], step: ChainStep) -> tuple[Layer, dict[str, Value]]:
    """Return `layer` with `step` at the end of its epilogue, and its inputs. Raise ValueError if it cannot have it.

    The options c, residual and activation are preferred, because more kernels support them than `post_ops`.
    """
    if cast_dtype := find_cast_dtype(step):
        # A residual has the result's type, and a cast back to the input's type must not undo a rounding.
        if layer.residual or not (layer.is_float and DTYPES[cast_dtype].is_float) or layer.out_dtype != layer.dtype:
            raise ValueError("an epilogue casts once, between float types, and before it reads a tensor")
        return layer.replace(out_dtype=cast_dtype), inputs
    shape = layer.primary_output.spec.logical_shape
    is_linear = not (layer.residual or layer.activation or layer.post_ops)

    def can_be_residual(value: Value) -> bool:
        return value.shape == shape and can_convert(value, layer.out_dtype)

    if is_linear and step.function == "add" and isinstance(addend := step.arguments[0], Value):
        if isinstance(layer, Gemm) and layer.is_float and "c" not in inputs and can_convert(addend, layer.dtype):
            return layer.replace(c=addend.shape, beta=1), inputs | {"c": addend}
        if can_be_residual(addend):
            return layer.replace(residual=True), inputs | {RESIDUAL: addend}
    arguments: list[Numbers | str] = []
    for argument in step.arguments:
        if (numbers := find_numbers(argument, shape, get_channel_axis(layer))) is not None:
            arguments.append(numbers)
        elif isinstance(argument, Value) and RESIDUAL not in inputs and can_be_residual(argument):
            arguments.append(RESIDUAL)
            inputs = inputs | {RESIDUAL: argument}
        else:
            raise ValueError("an epilogue reads at most one tensor, of the result's shape")
    post_op = PostOp(step.function, *arguments)
    if not (layer.activation or layer.post_ops) and (activation := find_activation(post_op)):
        return layer.replace(activation=activation), inputs
    return layer.replace(post_ops=(*layer.post_ops, post_op), residual=RESIDUAL in inputs), inputs


def _has_kernel_for_epilogue(layer: Layer, context: SelectionContext) -> bool:
    required = layer.required_key
    features = _EPILOGUE_FEATURES.intersection(required.features)
    return any(
        layer.dtype in kernel.key.dtypes
        and layer.out_dtype in (kernel.key.out_dtypes or (layer.dtype,))
        and features.issubset(kernel.key.features)
        and set(required.activations).issubset(kernel.key.activations)
        for kernel in context.list_kernels(layer.op)
    )
