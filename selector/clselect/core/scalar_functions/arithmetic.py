"""Arithmetic and rounding. Integers wrap around, and an integer division or remainder by zero is 0."""

import numpy as np

from clselect.core.scalar_functions.definition import (
    NUMBERS,
    OPERAND,
    ScalarFunction,
    add_reversed_functions,
)
from clselect_runtime.type_aliases import HostArray


def _divide(dividend: HostArray, divisor: HostArray) -> HostArray:
    """Divide, rounding an integer quotient toward zero."""
    if dividend.dtype.kind == "f":
        return np.asarray(dividend / divisor)
    return np.asarray((dividend - np.fmod(dividend, divisor)) // divisor)


def _compute_power(base: HostArray, exponent: HostArray) -> HostArray:
    """Return the power. With a negative exponent, an integer power is 0 unless the base is 1 or -1."""
    if base.dtype.kind == "f":
        return np.asarray(base**exponent)
    power = base ** np.where(exponent < 0, exponent & 1, exponent)
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, power)


_INTEGER_REMAINDER = "v %= IS_TRAPPING_DIVISOR(operand) ? one : operand;"
_MATCH_DIVISOR_SIGN = " v = v != zero && (v < zero) != (operand < zero) ? v + operand : v;"
_INTEGER_POWER = """
VEC($T) base = v;
VEC($T) exponent = operand < zero ? operand & one : operand;
v = operand < zero && base != one && base != -one ? zero : one;
for (int bit = 0; bit < $bits; bit++) {
  v = (exponent & one) != zero ? WRAP($T, v, *, base) : v;
  base = WRAP($T, base, *, base);
  exponent >>= 1;
}
"""

_COMMUTATIVE = {
    "add": ScalarFunction("v += operand;", np.add, OPERAND, NUMBERS, integer_opencl="v = WRAP($T, v, +, operand);"),
    "multiply": ScalarFunction(
        "v *= operand;", np.multiply, OPERAND, NUMBERS, integer_opencl="v = WRAP($T, v, *, operand);"
    ),
    "maximum": ScalarFunction("v = v > operand || v != v ? v : operand;", np.maximum, OPERAND, NUMBERS),
    "minimum": ScalarFunction("v = v < operand || v != v ? v : operand;", np.minimum, OPERAND, NUMBERS),
}

_NON_COMMUTATIVE = {
    "subtract": ScalarFunction(
        "v -= operand;", np.subtract, OPERAND, NUMBERS, integer_opencl="v = WRAP($T, v, -, operand);"
    ),
    "divide": ScalarFunction(
        "DIVIDE($T, v, operand);",
        _divide,
        OPERAND,
        NUMBERS,
        # A product gives the quotient for both trapping divisors.
        integer_opencl="const VEC($T) quotient = v / (IS_TRAPPING_DIVISOR(operand) ? one : operand); "
        "v = IS_TRAPPING_DIVISOR(operand) ? WRAP($T, v, *, operand) : quotient;",
    ),
    # A remainder has the sign of the dividend, as in C. A modulo has the sign of the divisor, as in Python.
    "remainder": ScalarFunction("v = fmod(v, operand);", np.fmod, OPERAND, NUMBERS, integer_opencl=_INTEGER_REMAINDER),
    "modulo": ScalarFunction(
        "v = fmod(v, operand);" + _MATCH_DIVISOR_SIGN + " v = v == zero ? copysign(zero, operand) : v;",
        np.mod,
        OPERAND,
        NUMBERS,
        integer_opencl=_INTEGER_REMAINDER + _MATCH_DIVISOR_SIGN,
    ),
    "power": ScalarFunction(
        "v = pow(v, operand);", _compute_power, OPERAND, NUMBERS, integer_opencl=_INTEGER_POWER, is_transcendental=True
    ),
}

_UNARY = {
    "abs": ScalarFunction(
        "v = fabs(v);", np.abs, (), NUMBERS, integer_opencl="v = v < zero ? WRAP($T, zero, -, v) : v;"
    ),
    "negate": ScalarFunction("v = -v;", np.negative, (), NUMBERS, integer_opencl="v = WRAP($T, zero, -, v);"),
    "sign": ScalarFunction("v = v > zero ? one : v < zero ? -one : v;", np.sign, (), NUMBERS),
    "square": ScalarFunction("v *= v;", np.square, (), NUMBERS, integer_opencl="v = WRAP($T, v, *, v);"),
    "cube": ScalarFunction(
        "v *= v * v;", lambda v: v * v * v, (), NUMBERS, integer_opencl="v = WRAP($T, v, *, WRAP($T, v, *, v));"
    ),
    "reciprocal": ScalarFunction("v = one / v;", np.reciprocal),
    "floor": ScalarFunction("v = floor(v);", np.floor),
    "ceil": ScalarFunction("v = ceil(v);", np.ceil),
    "round": ScalarFunction("v = rint(v);", np.rint),
}

ARITHMETIC_FUNCTIONS = {
    **_COMMUTATIVE,
    **add_reversed_functions(_NON_COMMUTATIVE),
    "multiply_add": ScalarFunction(
        "v = v * factor + addend;", lambda v, factor, addend: v * factor + addend, ("factor", "addend")
    ),
    **_UNARY,
}
