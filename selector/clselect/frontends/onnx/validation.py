"""Checks of a node that ONNX's shape inference omits. Each raises ValueError with the reason for the rejection."""

from math import prod

from clselect.core.onnx_node import normalize_axes
from clselect.frontends.onnx.definitions import NodeDefinition, Scope

_POOLS = ("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
_WEIGHT_INDEX = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "QLinearConv": 3}
_PER_AXIS_ATTRIBUTES = (  # The name, the minimum, and the values per spatial axis.
    ("strides", 1, 1),
    ("dilations", 1, 1),
    ("kernel_shape", 1, 1),
    ("pads", 0, 2),
    ("output_padding", 0, 1),
    ("output_shape", 1, 1),
)
_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
_MAX_ELEMENT_COUNT = 2**56  # Byte offsets must fit in int64.
_MAX_RANK = 32  # numpy's limit for broadcasting


def check_window_attributes(node: NodeDefinition, scope: Scope) -> None:
    """Check a convolution or a pooling node before inference, which divides by these values and indexes by rank."""
    if node.op not in _WEIGHT_INDEX and node.op not in _POOLS:
        return
    shape = scope.types[node.inputs[0]].shape if node.get_input(0) else ()
    if len(shape) < 3:
        raise ValueError(f"needs an input with at least 3 axes, got shape {shape}")
    for name, minimum, count in _PER_AXIS_ATTRIBUTES:
        length = count * (len(shape) - 2)
        values = node.attributes.get(name, [minimum] * length)
        if not isinstance(values, list) or len(values) != length or not minimum <= min(values) <= max(values) < 2**31:
            raise ValueError(f"needs {name} to be {length} 32-bit integers of at least {minimum}, got {values}")
    auto_pad = node.attributes.get("auto_pad", "NOTSET")
    if not isinstance(auto_pad, str) or (auto_pad and auto_pad not in _AUTO_PADS):
        raise ValueError(f"needs auto_pad to be one of {_AUTO_PADS}, got {auto_pad!r}")
    if auto_pad not in ("", "NOTSET") and any(node.attributes.get("pads", ())):
        raise ValueError(f"cannot have both auto_pad={auto_pad!r} and pads={node.attributes['pads']}")
    if node.op in _WEIGHT_INDEX and (weights := node.get_input(_WEIGHT_INDEX[node.op])):
        weight_shape = scope.types[weights].shape
        window = list(weight_shape[2:])
        if len(weight_shape) != len(shape) or node.attributes.get("kernel_shape", window) != window:
            raise ValueError(f"needs weights that match the input's rank and kernel_shape, got shape {weight_shape}")


def check_shapes(node: NodeDefinition, scope: Scope) -> None:
    """Check a node that satisfies its schema, and whose outputs have been inferred where that is possible."""
    for name in (*node.input_names, *node.outputs):
        shape = scope.types[name].shape if name in scope.types else ()
        if len(shape) > _MAX_RANK or prod(filter(None, shape)) > _MAX_ELEMENT_COUNT:
            raise ValueError(f"needs tensors of at most {_MAX_RANK} axes and 2**56 elements, got shape {shape}")
    if not node.get_input(0) or node.outputs[0] not in scope.types:
        return
    shape, output_shape = scope.types[node.inputs[0]].shape, scope.types[node.outputs[0]].shape
    operand_shapes = [scope.types[name].shape for name in node.input_names[1:]]
    attributes = node.attributes
    if node.op in ("Concat", "Max", "Mean", "Min", "Sum") and "" in node.inputs:
        raise ValueError("needs a name for every input, got ''")
    if node.op == "Transpose" and sorted(attributes.get("perm", range(len(shape)))) != list(range(len(shape))):
        raise ValueError(f"needs perm to be a permutation of {len(shape)} axes, got {attributes['perm']}")
    if node.op == "Reshape" and prod(shape) != prod(output_shape):
        raise ValueError(f"cannot reshape {shape} to {output_shape}")
    if node.op in ("Concat", "Softmax", "LogSoftmax", "Hardmax"):
        normalize_axes([attributes.get("axis", -1 if scope.opset >= 13 else 1)], len(shape))
    if node.op == "BatchNormalization" and attributes.get("spatial", 1):
        expected = shape[1:2] or (1,)
        if any(operand_shape != expected for operand_shape in operand_shapes):
            raise ValueError(f"needs statistics of shape {expected}, got {operand_shapes}")
    if node.op == "Clip" and any(prod(bound_shape) != 1 for bound_shape in operand_shapes):
        raise ValueError(f"needs scalar bounds, got shapes {operand_shapes}")
    if node.op in ("Conv", "ConvTranspose") and operand_shapes[1:] not in ([], [output_shape[1:2]]):
        raise ValueError(f"needs a bias of shape {output_shape[1:2]}, got {operand_shapes[1]}")
    if node.op in ("QuantizeLinear", "DequantizeLinear") and not attributes.get("block_size"):
        _check_quantization_shapes(shape, operand_shapes, attributes.get("axis", 1))


def _check_quantization_shapes(shape: tuple[int, ...], parameter_shapes: list[tuple[int, ...]], axis: int) -> None:
    if all(prod(parameter_shape) == 1 for parameter_shape in parameter_shapes):
        return
    normalize_axes([axis], len(shape))
    if any(parameter_shape != (shape[axis],) for parameter_shape in parameter_shapes):
        raise ValueError(f"needs a scale and a zero point of shape () or ({shape[axis]},), got {parameter_shapes}")
