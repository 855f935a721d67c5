"""The resize operator."""

from clselect.core.operator import Operator
from clselect.ops.resize.converters import convert_resize
from clselect.ops.resize.layer import Resize, compute_resize, compute_term_magnitudes, generate_resize

__all__ = ["OPERATOR", "Resize"]

OPERATOR = Operator(
    layer_type=Resize,
    compute_reference=compute_resize,
    compute_term_magnitudes=compute_term_magnitudes,
    generate_layer=generate_resize,
    onnx_converters={"Resize": convert_resize, "Upsample": convert_resize},
)
