"""Type and shape inference for one node, by ONNX's schema for the model's opset."""

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from clselect.core.dataflow import ValueType
from clselect.frontends.onnx.definitions import NodeDefinition, Scope

MAX_SHAPE_DATA_SIZE = 256
"""Inference reads the values of constants up to this many elements: shapes, axes, pads and scales."""


def get_dtype_name(elem_type: int) -> str | None:
    """Return the numpy name of an ONNX element type, or None if it is undefined."""
    if elem_type not in helper.get_all_tensor_dtypes():
        return None
    return str(helper.tensor_dtype_to_np_dtype(elem_type).name)


def get_static_type(proto: onnx.TypeProto) -> ValueType | None:
    """Return the tensor type that `proto` describes, or None unless every dimension is known and valid."""
    tensor = proto.tensor_type
    dtype = get_dtype_name(tensor.elem_type)
    if dtype is None or not tensor.HasField("shape"):
        return None
    if not all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in tensor.shape.dim):
        return None
    return ValueType(tuple(dim.dim_value for dim in tensor.shape.dim), dtype)


def make_type_proto(value_type: ValueType) -> onnx.TypeProto:
    """Return `value_type` as an ONNX tensor type."""
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(value_type.dtype)), value_type.shape)


def find_schema(op: str, opset: int) -> onnx.defs.OpSchema | None:
    """Return the schema of `op` in the default domain at `opset`, or None if there is none."""
    return onnx.defs.get_schema(op, opset) if onnx.defs.has(op, opset) else None


def make_node_proto(node: NodeDefinition, schema: onnx.defs.OpSchema) -> onnx.NodeProto:
    """Return `node` as a NodeProto. Raise ValueError for an attribute that `schema` does not define."""
    proto = helper.make_node(node.op, node.inputs, node.outputs)
    for name, value in node.attributes.items():
        if name not in schema.attributes:
            raise ValueError(f"has the attribute {name!r}, which version {schema.since_version} does not define")
        if value is None:
            raise ValueError(f"is not supported with the attribute {name!r}: it must be numbers, text or a tensor")
        if isinstance(value, np.ndarray):
            proto.attribute.append(helper.make_attribute(name, numpy_helper.from_array(value)))
        elif value == []:
            proto.attribute.append(helper.make_attribute(name, value, attr_type=onnx.AttributeProto.INTS))
        else:
            proto.attribute.append(helper.make_attribute(name, value))
    return proto


def infer_output_types(node: NodeDefinition, schema: onnx.defs.OpSchema, scope: Scope) -> dict[str, ValueType]:
    """Return the types of the outputs of `node` that have a static shape. Every input must have a type.

    Raises:
        ValueError: The node violates its schema, or its inputs are incompatible.
    """
    proto = make_node_proto(node, schema)
    input_types, input_data = {}, {}
    for name in dict.fromkeys(node.input_names):
        input_types[name] = make_type_proto(scope.types[name])
        if name in scope.constants and scope.constants[name].size <= MAX_SHAPE_DATA_SIZE:
            # Pad's schema allows int32 axes, but its inference reads only int64.
            is_pad_axes = node.op == "Pad" and name == node.get_input(3)
            data = scope.constants[name].astype(np.int64) if is_pad_axes else scope.constants[name]
            input_data[name] = numpy_helper.from_array(data)
    opset_imports = [helper.make_opsetid("", scope.opset)]
    try:
        inferred = shape_inference.infer_node_outputs(schema, proto, input_types, input_data, None, opset_imports)
    except (shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, IndexError) as error:
        raise ValueError(f"is invalid: {' '.join(str(error).split())}") from None
    types = {name: static for name, value in inferred.items() if name and (static := get_static_type(value))}
    if node.op == "ConvTranspose":
        input_shape = scope.types[node.inputs[0]].shape
        return {name: _correct_conv_transpose_type(node, input_shape, value) for name, value in types.items()}
    return types


def _correct_conv_transpose_type(node: NodeDefinition, input_shape: tuple[int, ...], inferred: ValueType) -> ValueType:
    """Return the output type that ConvTranspose's specification gives.

    The onnx package omits the spatial axes if output_shape is smaller than the input, and adds output_padding to the
    size that auto_pad fixes.
    """
    spatial = inferred.shape[2:]
    if "output_shape" in node.attributes:
        spatial = tuple(node.attributes["output_shape"])
    elif node.attributes.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER"):
        axes = zip(spatial, input_shape[2:], node.attributes.get("strides", [1] * len(spatial)), strict=True)
        spatial = tuple(min(size, input_size * stride) for size, input_size, stride in axes)
    return ValueType((*inferred.shape[:2], *spatial), inferred.dtype)
