"""Parses an ONNX model into the part of a network that is the same for every input shape."""

import io
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from clselect.frontends.onnx.definitions import AttributeReference, Body, Function, ModelDefinition, NodeDefinition
from clselect.frontends.onnx.inference import get_dtype_name, get_static_type
from clselect.frontends.onnx.tensor_data import read_tensor
from clselect.frontends.onnx.topology import remove_dead_nodes, sort_nodes
from clselect.graph.network import DeclaredType

_DEFAULT_DOMAINS = ("", "ai.onnx")


def read_model(model: object) -> ModelDefinition:
    """Parse any form of model that `load_onnx` takes but a path. The result has no reference to a ModelProto."""
    proto: object
    if isinstance(model, bytes | bytearray | memoryview):
        proto = decode_proto(model, "the model")
    elif hasattr(model, "read") and not isinstance(model, io.TextIOBase):
        proto = decode_proto(model.read(), "the file")
    else:
        proto = getattr(model, "model_proto", model)  # torch's ONNXProgram has this property.
    if not isinstance(proto, onnx.ModelProto):
        raise TypeError(
            "model must be a path, bytes, a binary file, an onnx.ModelProto or a torch.onnx.ONNXProgram, "
            f"got {type(model).__name__}"
        )
    return _parse_model(proto, None)


def parse_model_file(proto: onnx.ModelProto, path: Path) -> tuple[ModelDefinition, bool]:
    """Parse the model of the file `path`, and also return whether it has external data."""
    with suppress(ValueError):  # Without a path, external data is an error. Any other error is raised again below.
        return _parse_model(proto, None), False
    return _parse_model(proto, path), True


def parse_function(proto: onnx.FunctionProto, path: Path | None) -> Function:
    """Parse a function. `path` is the model's, for external data. Raise ValueError if the function is malformed."""
    inputs, outputs = list(map(_check_text, proto.input)), list(map(_check_text, proto.output))
    reader = _BodyReader(path, is_in_function=True)
    try:
        body = reader.read_body(proto.node, {}, inputs, outputs, is_branch=False)
    except ValueError as error:
        raise ValueError(f"in the function {proto.name!r}: {error}") from None
    defaults = {item.name: reader.read_attribute(item, proto.name) for item in proto.attribute_proto}
    return Function(proto.name, body, _parse_opsets(proto.opset_import), defaults)


def decode_proto(data: bytes | bytearray | memoryview, description: str) -> onnx.ModelProto:
    """Return the model that `data` encodes. `description` names it in a ValueError."""
    try:
        return onnx.load_model_from_string(bytes(data))
    except DecodeError:
        raise ValueError(f"{description} is truncated, or is not an ONNX model") from None


def _parse_model(proto: onnx.ModelProto, path: Path | None) -> ModelDefinition:
    graph = proto.graph
    if not (graph.output and proto.opset_import):
        raise ValueError(f"{path or 'the model'} is truncated, or is not an ONNX model: it lacks a graph or an opset")
    opsets = {"": 1} | _parse_opsets(proto.opset_import)
    body = _BodyReader(path, is_in_function=False).read_graph(graph, is_branch=False)
    for node in body.nodes:
        node.opsets = opsets
    input_names = set(body.inputs)
    inputs = {value.name: _parse_input_type(value) for value in graph.input if value.name in input_names}
    declared = {value.name: get_static_type(value.type) for value in (*graph.value_info, *graph.output)}
    declared_types = {name: value_type for name, value_type in declared.items() if value_type}
    functions = {
        (_qualify_op(each.domain, each.name), each.overload): parse_function(each, path) for each in proto.functions
    }
    return ModelDefinition(body.nodes, body.constants, inputs, body.outputs, declared_types, opsets, functions)


def _parse_opsets(entries: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    opsets = {"" if entry.domain in _DEFAULT_DOMAINS else _check_text(entry.domain): entry.version for entry in entries}
    if not 1 <= opsets.get("", 1) < 2**31:
        raise ValueError(f"the opset version must be a positive 32-bit integer, got {opsets['']}")
    return opsets


class _BodyReader:
    """Parses graphs and function bodies. `path` is the model's, for external data."""

    def __init__(self, path: Path | None, is_in_function: bool) -> None:
        self._path, self._is_in_function = path, is_in_function

    def read_graph(self, graph: onnx.GraphProto, is_branch: bool) -> Body:
        """Return the body of `graph`. An input that has an initializer is a constant."""
        if graph.sparse_initializer:
            raise ValueError(f"sparse initializers are not supported, got {graph.sparse_initializer[0].values.name!r}")
        initializers = {tensor.name: tensor for tensor in graph.initializer}
        inputs = [_check_text(value.name) for value in graph.input if value.name not in initializers]
        outputs = [_check_text(value.name) for value in graph.output]
        return self.read_body(graph.node, initializers, inputs, outputs, is_branch)

    def read_body(
        self,
        node_protos: Sequence[onnx.NodeProto],
        initializers: dict[str, onnx.TensorProto],
        inputs: list[str],
        outputs: list[str],
        is_branch: bool,
    ) -> Body:
        """Return the sorted, live nodes and their constants. Only a branch may read names that it does not define."""
        if "" in outputs or "" in inputs:
            raise ValueError("every input and output of the graph must have a name, got ''")
        protos = {self._read_node(proto, index): proto for index, proto in enumerate(node_protos)}
        sources, free_names = {*inputs, *initializers}, set()
        if is_branch:
            free_names = _collect_used_names(protos, outputs).difference(sources, *(node.outputs for node in protos))
        nodes = remove_dead_nodes(sort_nodes(list(protos), sources | free_names, outputs), outputs)
        used_names = _collect_used_names(nodes, outputs)
        constants = {
            name: read_tensor(tensor, name, self._path) for name, tensor in initializers.items() if name in used_names
        }
        computed_nodes = []
        for node in nodes:
            attributes = {item.name: self.read_attribute(item, node.name) for item in protos[node].attribute}
            node.attributes = attributes | node.attributes
            value = attributes.get("value")
            if node.op == "Constant" and isinstance(value, np.ndarray) and len(attributes) == len(node.outputs) == 1:
                constants[node.outputs[0]] = value
            else:
                computed_nodes.append(node)
        return Body(computed_nodes, constants, inputs, outputs, sorted(free_names & used_names))

    def read_attribute(self, attribute: onnx.AttributeProto, node_name: str) -> Any:
        """Return an attribute's value, or None for a kind that converters do not receive, such as a subgraph."""
        _check_text(attribute.name)
        if attribute.ref_attr_name:
            if not self._is_in_function:
                raise ValueError(
                    f"the attribute {attribute.name!r} of node {node_name!r} is a reference outside a function"
                )
            return AttributeReference(attribute.ref_attr_name)
        if attribute.type == attribute.TENSOR:
            return read_tensor(attribute.t, node_name, self._path)
        if attribute.type == attribute.STRING:
            return attribute.s.decode(errors="replace")
        if attribute.type == attribute.STRINGS:
            return [text.decode(errors="replace") for text in attribute.strings]
        if attribute.type in (attribute.INT, attribute.INTS, attribute.FLOAT, attribute.FLOATS):
            return helper.get_attribute_value(attribute)
        return None

    def _read_node(self, proto: onnx.NodeProto, index: int) -> NodeDefinition:
        """Return a node with only the attributes that sorting depends on: the branches of an If."""
        op = _qualify_op(proto.domain, proto.op_type)
        branches = {
            _check_text(item.name): self.read_graph(item.g, is_branch=True)
            for item in proto.attribute
            if op == "If" and item.HasField("g")
        }
        return NodeDefinition(
            op=op,
            name=_check_text(proto.name) or f"#{index}",
            inputs=list(map(_check_text, proto.input)),
            outputs=list(map(_check_text, proto.output)),
            attributes=branches,
            overload=proto.overload,
            captures={name: name for branch in branches.values() for name in branch.free_names},
        )


def _collect_used_names(nodes: Iterable[NodeDefinition], outputs: Iterable[str]) -> set[str]:
    return {name for node in nodes for name in node.dependencies}.union(outputs)


def _check_text(text: str | bytes) -> str:
    """Return a string field, which protobuf gives as bytes if it cannot decode it."""
    if isinstance(text, bytes):
        raise ValueError(f"names in a model must be UTF-8, got {text!r}")
    return text


def _qualify_op(domain: str, name: str) -> str:
    return _check_text(name) if domain in _DEFAULT_DOMAINS else f"{_check_text(domain)}::{_check_text(name)}"


def _parse_input_type(value: onnx.ValueInfoProto) -> DeclaredType:
    if (kind := value.type.WhichOneof("value")) not in ("tensor_type", None):
        raise ValueError(f"the input {value.name!r} must be a tensor, got the type {kind.removesuffix('_type')}")
    tensor = value.type.tensor_type
    dtype = get_dtype_name(tensor.elem_type)
    if dtype is None:
        raise ValueError(f"the input {value.name!r} must be a tensor of a known type, got elem_type {tensor.elem_type}")
    if not tensor.HasField("shape"):
        return None, dtype
    sizes = (dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim)
    return tuple(sizes), dtype
