"""Reduce kernels."""

import clselect as cs

from ..common.keys import ALL_FLOAT_DTYPES, BYTE_DTYPES
from ..reduction import make_kernels

_DTYPES = {*ALL_FLOAT_DTYPES, *BYTE_DTYPES, "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool"}

KERNELS = make_kernels("reduce", "vectors", _DTYPES, features=cs.Reduce.operator_features)
