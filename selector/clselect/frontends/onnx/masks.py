"""The converters of nodes that select between two values by position."""

import numpy as np

from clselect.core.dataflow import Value, make_constant
from clselect.core.onnx_node import OnnxNode, mark_parameters, normalize_axes
from clselect.ops.elementwise.chain import ChainStep, add_chain, make_cast_step


@mark_parameters(1)
def convert_trilu(node: OnnxNode) -> Value:
    """Convert Trilu."""
    x, diagonal = node.get_input(0), np.ravel(node.get_argument(1, "k", 0))[0]
    compare = np.greater_equal if node.attributes.get("upper", 1) else np.less_equal
    if not all(x.shape):  # The mask of an empty batch of matrices could still be huge.
        return x
    row_count, column_count = x.shape[-2:]
    boundaries = np.arange(row_count)[:, None] + np.clip(diagonal, -row_count, column_count)
    mask = make_constant(compare(np.arange(column_count), boundaries))
    return add_chain(node, x, ChainStep("keep_where", (mask, make_constant(np.zeros((), x.dtype)))))


@mark_parameters(1)
def convert_one_hot(node: OnnxNode) -> Value:
    """Convert OneHot. An index outside `[-depth, depth - 1]` gives the off value everywhere."""
    indices, shape = node.get_input(0), node.get_output_type().shape
    node.get_constant(1, "depth")
    off_value, on_value = map(make_constant, node.get_constant(2, "values").ravel())
    (axis,) = normalize_axes([node.attributes.get("axis", -1)], len(shape))
    if indices.dtype != "int64":
        indices = add_chain(node, indices, make_cast_step("int64"))
    indices = node.reshape(indices, (*shape[:axis], 1, *shape[axis + 1 :]))
    positions = np.arange(shape[axis], dtype=np.int64).reshape(-1, *[1] * (len(shape) - axis - 1))
    result = off_value
    for classes in (positions, positions - shape[axis]):
        is_selected = add_chain(node, indices, ChainStep("equal", (make_constant(classes),)))
        result = add_chain(node, on_value, ChainStep("keep_where", (is_selected, result)))
    return result
