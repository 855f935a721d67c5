"""Upgrades nodes of opsets 1 to 6 to opset 7, the first with numpy broadcasting and inference for every operator."""

import numpy as np
from onnx import TensorProto

from clselect.core.dataflow import ValueType
from clselect.frontends.onnx.definitions import NodeDefinition, Scope

MIN_OPSET = 7
_BINARY_OPS = frozenset({"Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less"})


def upgrade_node(node: NodeDefinition, scope: Scope, opset: int) -> list[NodeDefinition]:
    """Rewrite `node` from `opset` to MIN_OPSET in place, and return the new nodes that must precede it.

    Raises:
        ValueError: The node is invalid at `opset`, or is in training mode.
    """
    attributes = node.attributes
    attributes.pop("consumed_inputs", None)  # It is a hint for memory reuse.
    if node.op in ("BatchNormalization", "Dropout") and attributes.pop("is_test", 1) == 0:
        raise ValueError("is supported for inference only, got is_test=0")
    if node.op == "Gemm":
        attributes.pop("broadcast", None)
    elif node.op == "Pad" and opset < 2 and "paddings" in attributes:
        attributes["pads"] = attributes.pop("paddings")
    elif node.op == "Cast" and opset < 6 and isinstance(attributes.get("to"), str):
        attributes["to"] = TensorProto.DataType.Value(attributes["to"])
    elif node.op == "Selu" and opset < 6:
        attributes.update({"alpha": 1.6732, "gamma": 1.0507} | attributes)
    elif node.op == "Concat" and opset < 4:
        attributes.setdefault("axis", 1)
    elif node.op == "Reshape" and opset < 5 and isinstance(attributes.get("shape"), list):
        node.inputs.append(scope.add_constant(node.name, np.array(attributes.pop("shape"))))
    elif len(node.inputs) == len(node.input_names) == 2:
        first, second = (scope.types[name] for name in node.inputs)
        if node.op in _BINARY_OPS:
            return _align_second_input(node, scope, _pop_broadcast_axis(node, first, second))
        if node.op == "PRelu" and len(second.shape) == 1 and first.shape[1:2] == second.shape:
            return _align_second_input(node, scope, 1)
    return []


def _pop_broadcast_axis(node: NodeDefinition, first: ValueType, second: ValueType) -> int:
    """Return the axis of the first input at which the second input's shape starts."""
    last_axis = len(first.shape) - len(second.shape)
    broadcast, axis = node.attributes.pop("broadcast", 0), node.attributes.pop("axis", last_axis)
    if not isinstance(broadcast, int) or not broadcast:
        if first.shape != second.shape:
            raise ValueError(f"needs equal shapes unless broadcast=1, got {first.shape} and {second.shape}")
        return 0
    if isinstance(axis, int) and 0 <= axis <= last_axis:
        sizes = zip(second.shape, first.shape[axis:], strict=False)
        if all(size in (1, full_size) for size, full_size in sizes):
            return axis
    raise ValueError(f"cannot broadcast {second.shape} to {first.shape} at axis {axis}")


def _align_second_input(node: NodeDefinition, scope: Scope, axis: int) -> list[NodeDefinition]:
    """Return an Unsqueeze that makes the second input start at `axis` under numpy broadcasting, if it needs one."""
    first_rank, second_rank = (len(scope.types[name].shape) for name in node.inputs)
    new_axes = list(range(second_rank, first_rank - axis))
    if not new_axes:
        return []
    aligned_name = f"{node.inputs[1]}\0aligned for {node.outputs[0]}"
    unsqueeze = NodeDefinition("Unsqueeze", node.name, [node.inputs[1]], [aligned_name], {"axes": new_axes})
    unsqueeze.opsets = node.opsets
    node.inputs[1] = aligned_name
    return [unsqueeze]
