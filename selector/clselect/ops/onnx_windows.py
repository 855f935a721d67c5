"""The window attributes that ONNX's convolution and pooling nodes share."""

from clselect.core.onnx_node import OnnxNode
from clselect.core.shape_options import Options

_PADDING_RULES = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower", "VALID": "valid"}


def read_window_options(node: OnnxNode) -> Options:
    """Return the options stride, dilation and padding of a Windowed layer for `node`."""
    pads = node.attributes.get("pads", [])
    pairs = list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))
    return {
        "stride": node.attributes.get("strides", 1),
        "dilation": node.attributes.get("dilations", 1),
        "padding": _PADDING_RULES.get(node.attributes.get("auto_pad", ""), pairs or 0),
    }
