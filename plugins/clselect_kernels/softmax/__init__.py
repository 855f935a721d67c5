"""Softmax kernels."""

import clselect as cs

from ..common.keys import ALL_FLOAT_DTYPES
from ..reduction import make_kernels

KERNELS = make_kernels("softmax", "teams", ALL_FLOAT_DTYPES, features=cs.Softmax.operator_features)
