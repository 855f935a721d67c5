"""Folds constant per-channel scales and shifts into the weights and bias of the convolution before them.

Nodes whose inputs are all constants are evaluated by the frontend, because shape inference needs their results.
"""

import numpy as np

from clselect.core.dataflow import Node, Value, make_constant
from clselect.graph.ir import Graph, Rewriter
from clselect.ops.conv import ConvBase
from clselect.ops.elementwise.chain import (
    AFFINE_OPERANDS,
    Chain,
    find_chain,
    find_channel_data,
    get_max_magnitude,
    make_elementwise,
)
from clselect_runtime.dtypes import DTYPES
from clselect_runtime.type_aliases import HostArray


def fold_scales(graph: Graph) -> None:
    """Fold the affine steps that directly follow each float convolution with constant weights."""
    rewriter = Rewriter(graph)
    for node in graph.nodes:
        while _fold_next_step(rewriter, node):
            pass
    rewriter.commit()


def _fold_next_step(rewriter: Rewriter, node: Node) -> bool:
    """Fold the first step of the consumer of `node`, and return whether that was possible."""
    layer = node.operation
    if not isinstance(layer, ConvBase) or not layer.is_float or layer.residual or layer.activation or layer.post_ops:
        return False
    consumer = rewriter.find_only_consumer(node)
    chain = find_chain(consumer) if consumer else None
    if not consumer or not chain or not chain.steps or chain.steps[0].function not in AFFINE_OPERANDS:
        return False
    result = node.result
    if chain.list_values().count(result) != 1 or chain.source is not result:
        return False
    if (consumer.result.shape, consumer.result.dtype) != (result.shape, result.dtype):
        return False
    factors = {"scale": np.ones(1), "shift": np.zeros(1)}
    for name, argument in zip(AFFINE_OPERANDS[chain.steps[0].function], chain.steps[0].arguments, strict=True):
        if (data := find_channel_data(argument, result.shape, 1)) is None:
            return False
        factors[name] = data.astype(np.float64)
    if (constants := _scale_constants(node, layer, **factors)) is None:
        return False
    rewriter.replace_operation(node, layer.replace(bias=True), node.inputs | constants)
    if remaining_steps := chain.steps[1:]:
        rewriter.replace_operation(consumer, *make_elementwise(Chain(result, remaining_steps), result.dtype))
    else:
        rewriter.fuse_consumer(node, consumer)
    return True


def _scale_constants(node: Node, layer: ConvBase, scale: HostArray, shift: HostArray) -> dict[str, Value] | None:
    """Return the new weights and bias, or None if they are not constants or are outside the range of its type."""
    weights = node.inputs["w"].data
    bias = node.inputs["bias"].data if "bias" in node.inputs else np.zeros(1)
    if weights is None or bias is None:
        return None
    scale = np.broadcast_to(scale, layer.out_channels)
    with np.errstate(all="ignore"):
        new_bias = bias * scale + shift
        filter_scales = scale.astype(np.promote_types(weights.dtype, np.float32))
        new_weights = weights * layer.broadcast_to_weights(filter_scales)
    limits, magnitude = DTYPES[layer.dtype].float_limits, get_max_magnitude(new_weights)
    if 0 < magnitude < float(limits.smallest_normal):
        return None
    if not (magnitude <= float(limits.max) and get_max_magnitude(new_bias) <= float(limits.max)):
        return None
    return {
        "w": make_constant(new_weights.astype(weights.dtype, copy=False)),
        "bias": make_constant(new_bias.astype(weights.dtype)),
    }
