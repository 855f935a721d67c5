"""Builds a single-convolution ONNX model, for the peers that load ONNX."""

import numpy as np
from onnx import NodeProto, helper, numpy_helper

import clselect as cs

from . import Operands


def build_conv_model(layer: cs.Conv, operands: Operands, channels_last: bool = False) -> bytes:
    """Return a serialized model of `layer` with its bias and ReLU. With `channels_last`, its input and output are NHWC.

    A quantized layer becomes QLinearConv, without the ReLU.
    """
    nodes, initializers = _build_conv_nodes(layer, operands)
    if channels_last:
        to_nchw = (0, layer.rank + 1, *range(1, layer.rank + 1))
        to_nhwc = (0, *range(2, layer.rank + 2), 1)
        input_node = helper.make_node("Transpose", ["x"], ["in"], perm=to_nchw)
        output_node = helper.make_node("Transpose", ["out"], ["y"], perm=to_nhwc)
        input_shape = [layer.input[axis] for axis in to_nhwc]
    else:
        input_node = helper.make_node("Identity", ["x"], ["in"])
        output_node = helper.make_node("Identity", ["out"], ["y"])
        input_shape = list(layer.input)
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(layer.dtype))
    graph = helper.make_graph(
        [input_node, *nodes, output_node],
        "layer",
        [helper.make_tensor_value_info("x", element_type, input_shape)],
        [helper.make_tensor_value_info("y", element_type, None)],
        [numpy_helper.from_array(array, name) for name, array in initializers.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def _build_conv_nodes(layer: cs.Conv, operands: Operands) -> tuple[list[NodeProto], Operands]:
    """Return the nodes that compute the NCHW value "out" from "in", and their initializers."""
    pads_begin, pads_end = zip(*layer.padding, strict=True)
    pads = pads_begin + pads_end
    attributes = {"strides": layer.stride, "pads": pads, "dilations": layer.dilation, "group": layer.groups}
    initializers = {"w": operands["w"], "bias": operands["bias"]}
    if layer.quant is None:
        conv_node = helper.make_node("Conv", ["in", "w", "bias"], ["sum"], **attributes)
        return [conv_node, helper.make_node("Relu", ["sum"], ["out"])], initializers
    for prefix, dtype in (("x", layer.dtype), ("w", layer.weight_dtype), ("y", layer.out_dtype)):
        initializers[f"{prefix}_scale"] = np.array(getattr(layer.quant, f"{prefix}_scale"), np.float32)
        initializers[f"{prefix}_zero"] = np.array(getattr(layer.quant, f"{prefix}_zero"), dtype)
    inputs = ["in", "x_scale", "x_zero", "w", "w_scale", "w_zero", "y_scale", "y_zero", "bias"]
    return [helper.make_node("QLinearConv", inputs, ["out"], **attributes)], initializers
