"""The elementwise operator: its layer, its chain form for graph passes, and its ONNX converters."""

import numpy as np

from clselect.core.operator import Operator
from clselect.ops.elementwise.converters import CONVERTERS
from clselect.ops.elementwise.layer import Elementwise, compute_elementwise, generate_elementwise

__all__ = ["OPERATOR", "Elementwise"]

OPERATOR = Operator(
    layer_type=Elementwise,
    compute_reference=compute_elementwise,
    compute_term_magnitudes=lambda layer, operands: np.zeros(()),  # Only the post-ops round.
    generate_layer=generate_elementwise,
    onnx_converters=CONVERTERS,
)
