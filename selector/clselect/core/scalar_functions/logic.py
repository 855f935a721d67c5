"""Comparisons, selection, and the operations on bits, which are the logical operations for bool."""

from collections.abc import Callable

import numpy as np

from clselect.core.scalar_functions.definition import (
    ALL_KINDS,
    BITS,
    FLOATS,
    INTEGERS,
    OPERAND,
    ScalarFunction,
    add_reversed_functions,
)
from clselect_runtime.type_aliases import HostArray


def _define_predicate(
    condition: str,
    numpy: Callable[..., HostArray],
    parameters: tuple[str, ...] = OPERAND,
    kinds: frozenset[str] = ALL_KINDS,
) -> ScalarFunction:
    return ScalarFunction(f"v = {condition} ? one : zero;", numpy, parameters, kinds, result_dtype="bool")


def _select(condition: HostArray, if_true: HostArray, if_false: HostArray) -> HostArray:
    return np.where(condition != 0, if_true, if_false)


_PREDICATES = {
    "equal": _define_predicate("v == operand", np.equal),
    "less": _define_predicate("v < operand", np.less),
    "less_equal": _define_predicate("v <= operand", np.less_equal),
    "greater": _define_predicate("v > operand", np.greater),
    "greater_equal": _define_predicate("v >= operand", np.greater_equal),
    "is_nan": _define_predicate("v != v", np.isnan, (), FLOATS),
    "is_inf": _define_predicate("fabs(v) == INFINITY * one", np.isinf, (), FLOATS),
}

_SELECTIONS = {
    "select": ScalarFunction(
        "v = v != zero ? if_true : if_false;",
        _select,
        ("if_true", "if_false"),
        ALL_KINDS,
    ),
    "keep_where": ScalarFunction(
        "v = condition != zero ? v : operand;",
        lambda v, condition, operand: _select(condition, v, operand),
        ("condition", "operand"),
        ALL_KINDS,
    ),
    "replace_where": ScalarFunction(
        "v = condition != zero ? operand : v;",
        lambda v, condition, operand: _select(condition, operand, v),
        ("condition", "operand"),
        ALL_KINDS,
    ),
}

_BITWISE = {
    "and": ScalarFunction("v &= operand;", np.bitwise_and, OPERAND, BITS),
    "or": ScalarFunction("v |= operand;", np.bitwise_or, OPERAND, BITS),
    "xor": ScalarFunction("v ^= operand;", np.bitwise_xor, OPERAND, BITS),
    "not": ScalarFunction("v = ~v;", np.invert, (), BITS),
}

# OpenCL takes a shift count modulo the width. Here a count outside the width shifts out every bit, as in numpy.
_IS_VALID_SHIFT = "operand >= zero && operand < $bits * one"
_SHIFTS = {
    "shift_left": ScalarFunction(f"v = {_IS_VALID_SHIFT} ? v << operand : zero;", np.left_shift, OPERAND, INTEGERS),
    "shift_right": ScalarFunction(
        f"v = {_IS_VALID_SHIFT} ? v >> operand : v < zero ? -one : zero;", np.right_shift, OPERAND, INTEGERS
    ),
}

LOGIC_FUNCTIONS = _PREDICATES | _SELECTIONS | _BITWISE | add_reversed_functions(_SHIFTS)
