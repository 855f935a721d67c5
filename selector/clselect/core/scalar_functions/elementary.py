"""Roots, exponentials, logarithms, and the trigonometric and hyperbolic functions."""

import math

import numpy as np

from clselect.core.scalar_functions.definition import ScalarFunction, define_transcendental

_BUILT_INS = {
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
}

ELEMENTARY_FUNCTIONS = {
    "sqrt": ScalarFunction("v = sqrt(v);", np.sqrt),
    "rsqrt": ScalarFunction("v = rsqrt(v);", lambda v: 1 / np.sqrt(v)),
    "exp": define_transcendental("v = EXP($T, v);", np.exp),
    "erf": define_transcendental("v = ERF($T, v);", np.vectorize(math.erf, otypes=[np.float64])),
    "tanh": define_transcendental("v = TANH($T, v);", np.tanh),
    **{name: define_transcendental(f"v = {name}(v);", function) for name, function in _BUILT_INS.items()},
}
