"""Finds and calls converters, and checks what they return."""

from collections.abc import Sequence

from clselect.core.dataflow import Value
from clselect.core.layer import Layer
from clselect.core.onnx_node import Converter, OnnxNode
from clselect.frontends.onnx import movement, quantized
from clselect.plugin.operator_registry import list_operators, require_layer


def collect_converters() -> dict[str, Converter]:
    """Return every converter by node type. A third-party operator's replaces a built-in one of the same type."""
    converters = movement.CONVERTERS | quantized.CONVERTERS
    for operator in sorted(list_operators(), key=lambda each: not each.layer_type.__module__.startswith("clselect.")):
        converters.update(operator.onnx_converters)
    return converters


def run_converter(converter: Converter, node: OnnxNode) -> list[Value]:
    """Return the values of the node's leading outputs. The graph nodes that compute them are `node.emitted_nodes`.

    Raises:
        ValueError: If the converter rejects the node, fails, or leaves an attribute unread.
    """
    for name, value in dict.items(node.attributes):
        if value is None:
            raise ValueError(f"is not supported with the attribute {name!r}: it must be numbers, text or a tensor")
    try:
        outputs = _list_outputs(converter(node), node)
        for emitted in node.emitted_nodes:
            if isinstance(emitted.operation, Layer):
                require_layer(emitted.operation)
    except (ValueError, TypeError) as error:
        raise ValueError(str(error) or f"was rejected by its converter with a {type(error).__name__}") from None
    except Exception as error:
        raise ValueError(f"has a converter that raised {type(error).__name__}: {error}") from None
    for name, value in dict.items(node.attributes):
        if name not in node.attributes.read_names:
            raise ValueError(f"is not supported with the attribute {name}={value!r}")
    return outputs


def _list_outputs(result: object, node: OnnxNode) -> list[Value]:
    if isinstance(result, Layer):
        return node.add_multi_output_layer(result, *node.values)
    items = list(result) if isinstance(result, Sequence) else [result]
    outputs = [item for item in items if isinstance(item, Value)]
    if not outputs or len(outputs) < len(items):
        raise ValueError(f"has a converter that must return a layer, got {type(result).__name__}")
    defined = {*node.values, *(value for emitted in node.emitted_nodes for value in emitted.outputs.values())}
    if any(value not in defined and value.data is None for value in outputs):
        raise ValueError("has a converter that returned a value which no layer or view of the node computes")
    return outputs
