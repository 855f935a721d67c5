"""Normalization kernels."""

import clselect as cs

from ..common.keys import ALL_FLOAT_DTYPES
from ..reduction import make_kernels

_FEATURES = {"residual", "post_ops", *cs.Normalization.operator_features}

KERNELS = make_kernels("normalization", "vectors", ALL_FLOAT_DTYPES, features=_FEATURES, activations=cs.ACTIVATIONS)
