"""Activation functions. Comparisons replace fmax, fmin and clamp wherever those would drop a NaN."""

import math

import numpy as np

from clselect.core.scalar_functions.definition import NUMBERS, ScalarFunction, define_transcendental
from clselect_runtime.type_aliases import HostArray

_compute_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def _compute_sigmoid(v: HostArray) -> HostArray:
    return np.asarray(1 / (1 + np.exp(-v)))


_PIECEWISE = {
    "relu": ScalarFunction(
        "KEEP_LARGER($T, v, zero);", lambda v: np.maximum(v, 0), (), NUMBERS, integer_opencl="v = max(v, zero);"
    ),
    "relu6": ScalarFunction("KEEP_LARGER($T, v, zero); v = v > 6 * one ? 6 * one : v;", lambda v: np.clip(v, 0, 6)),
    "clamp": ScalarFunction(
        "KEEP_LARGER($T, v, lower_bound); v = v > upper_bound ? upper_bound : v;",
        np.clip,
        ("lower_bound", "upper_bound"),
        NUMBERS,
        integer_opencl="v = min(max(v, lower_bound), upper_bound);",
    ),
    "leaky_relu": ScalarFunction(
        "v = v < zero ? v * slope : v;",
        lambda v, slope: np.where(v < 0, v * slope, v),
        ("slope",),
        NUMBERS,
        integer_opencl="v = v < zero ? WRAP($T, v, *, slope) : v;",
    ),
    # As in ONNX, these two give 0 for a NaN.
    "thresholded_relu": ScalarFunction(
        "v = v > threshold ? v : zero;", lambda v, threshold: np.where(v > threshold, v, 0), ("threshold",)
    ),
    "shrink": ScalarFunction(
        "v = v < -threshold ? v + offset : v > threshold ? v - offset : zero;",
        lambda v, threshold, offset: np.select([v < -threshold, v > threshold], [v + offset, v - offset]),
        ("threshold", "offset"),
    ),
    # From 3 upwards the result is v itself, and v * 6 / 6 could overflow.
    "hardswish": ScalarFunction(
        "v = v >= 3 * one ? v : v * (v > -3 * one ? v + 3 : zero) * (one / 6);",
        lambda v: v * (np.clip(v + 3, 0, 6) / 6),
    ),
    "softsign": ScalarFunction("v /= one + fabs(v);", lambda v: v / (1 + np.abs(v))),
}

_SMOOTH = {
    "sigmoid": define_transcendental("v = SIGMOID($T, v);", _compute_sigmoid),
    "silu": define_transcendental("v *= SIGMOID($T, v);", lambda v: v * _compute_sigmoid(v)),
    "swish": define_transcendental(
        "v *= SIGMOID($T, v * factor);", lambda v, factor: v * _compute_sigmoid(v * factor), "factor"
    ),
    "gelu": define_transcendental("v *= NORMAL_CDF($T, v);", lambda v: v / 2 * _compute_erfc(-v / math.sqrt(2))),
    # (1 + tanh(u)) / 2 equals sigmoid(2 * u). The first constant is 2 * sqrt(2 / pi).
    "gelu_tanh": define_transcendental(
        "v *= SIGMOID($T, LITERAL($type, 1.5957691216057308) * v * (one + LITERAL($type, 0.044715) * v * v));",
        lambda v: v / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))),
    ),
    "elu": define_transcendental(
        "v = v < zero ? factor * EXPM1($T, v) : v;",
        lambda v, factor: np.where(v < 0, factor * np.expm1(v), v),
        "factor",
    ),
    "celu": define_transcendental(
        "v = v < zero ? factor * EXPM1($T, v / factor) : v;",
        lambda v, factor: np.where(v < 0, factor * np.expm1(v / factor), v),
        "factor",
    ),
    "softplus": define_transcendental(
        "v = (v > zero ? v : zero) + log1p(EXP($T, -fabs(v)));", lambda v: np.logaddexp(v, 0)
    ),
    # tanh(softplus(v)) equals n / (n + 2), with n = e^v * (e^v + 2). It rounds to 1 from v = 20 upwards.
    "mish": define_transcendental(
        "const VEC($T) power = EXP($T, v); const VEC($T) n = power * (power + 2); "
        "v = v > 20 * one ? v : v * (n / (n + 2));",
        lambda v: v * np.tanh(np.logaddexp(v, 0)),
    ),
}

ACTIVATION_FUNCTIONS = _PIECEWISE | _SMOOTH
