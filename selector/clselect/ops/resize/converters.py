"""The converter of ONNX's Resize and Upsample."""

import numpy as np

from clselect.core.dataflow import Value
from clselect.core.onnx_node import OnnxNode, mark_parameters, normalize_axes
from clselect.core.quantization import BYTE_TYPES
from clselect.core.shape_options import Options
from clselect.ops.resize.layer import Resize


@mark_parameters(1)
def convert_resize(node: OnnxNode) -> Value:
    """Convert Resize or Upsample. Linear interpolation of 8-bit integers runs in float32, and is truncated."""
    x = node.get_input(0)
    options = _read_legacy_options(node) if node.opset < 11 else _read_options(node)
    options["mode"] = node.attributes.get("mode", "nearest")
    is_converted = x.dtype in BYTE_TYPES and options["mode"] == "linear" and not options.get("antialias")
    source = node.cast(x, "float32") if is_converted else x
    layer = Resize(input=source.spec, size=_compute_output_shape(node, options["scales"]), **options)
    # ONNX Runtime ignores a scale that changes no size: on all axes together, or with antialias on each.
    if layer.size == x.shape and not layer.roi:
        return x
    if layer.antialias and layer.scales:
        axes = zip(layer.scales, layer.input, layer.size, strict=True)
        layer = layer.replace(scales=[1 if size == new_size else scale for scale, size, new_size in axes])
    if node.opset < 11 and layer.mode == "nearest":
        return _add_legacy_nearest(node, layer, x)
    return node.cast(node.add_layer(layer, source), x.dtype)


def _compute_output_shape(node: OnnxNode, scales: list[float] | None) -> tuple[int, ...]:
    """Return the result's shape. Sizes are scaled in float32 as by ONNX Runtime, so 30 * 0.7 gives 21 and not 20."""
    inferred_shape = node.get_output_type().shape
    if scales is None or (node.find_input(3) and node.get_constant(3, "sizes").size):
        return inferred_shape
    return tuple(map(int, np.array(node.get_input(0).shape, np.float32) * np.array(scales, np.float32)))


def _read_legacy_options(node: OnnxNode) -> Options:
    return {"scales": node.get_argument(1, "scales"), "coordinate_mode": "asymmetric", "nearest_mode": "floor"}


def _add_legacy_nearest(node: OnnxNode, layer: Resize, x: Value) -> Value:
    """Add `layer` as ONNX Runtime computes it before opset 11: coordinates round up on the axes that shrink."""
    scales = layer.scales or ()
    if min(scales) < 1:
        shrunk_scales = [min(scale, 1) for scale in scales]
        shrunk_size = list(map(min, layer.input, layer.size))
        x = node.add_layer(layer.replace(size=shrunk_size, scales=shrunk_scales, nearest_mode="ceil"), x)
    if max(scales) > 1:
        x = node.add_layer(layer.replace(input=x.shape, scales=[max(scale, 1) for scale in scales]), x)
    return x


def _read_options(node: OnnxNode) -> Options:
    attributes, rank = node.attributes, len(node.get_input(0).shape)
    axes = normalize_axes(attributes.get("axes", range(rank)), rank)
    options: Options = {
        "scales": _read_scales(node, axes),
        "coordinate_mode": attributes.get("coordinate_transformation_mode"),
        "nearest_mode": attributes.get("nearest_mode"),
        "cubic_coefficient": attributes.get("cubic_coeff_a"),
        "exclude_outside": bool(attributes.get("exclude_outside")),
        "antialias": bool(attributes.get("antialias")),
    }
    extrapolation_value = attributes.get("extrapolation_value")
    if options["coordinate_mode"] == "tf_crop_and_resize":
        bounds = node.get_constant(1, "roi")
        if bounds.shape != (2 * len(axes),):
            raise ValueError(f"needs a roi of {2 * len(axes)} numbers, got {bounds.tolist()}")
        roi = np.stack([np.zeros(rank), np.ones(rank)])
        roi[:, axes] = bounds.reshape(2, -1)
        options |= {"roi": roi.ravel().tolist(), "extrapolation_value": extrapolation_value}
    return options


def _read_scales(node: OnnxNode, axes: list[int]) -> list[float] | None:
    """Return the scale of every axis, or None if each is the ratio of its sizes."""
    shape = node.get_input(0).shape
    policy = node.attributes.get("keep_aspect_ratio_policy", "stretch")
    scales = np.ones(len(shape))
    if axis_scales := node.get_argument(2, "scales"):
        scales[axes] = axis_scales
    elif policy == "stretch":
        return None
    else:
        ratios = node.get_constant(3, "sizes") / np.take(shape, axes)
        scales[axes] = ratios.min() if policy == "not_larger" else ratios.max()
    return list(map(float, scales))
