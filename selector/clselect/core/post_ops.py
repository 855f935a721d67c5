"""PostOp: one step of an epilogue."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from clselect.core import arguments
from clselect.core.scalar_functions import SCALAR_FUNCTIONS, ScalarFunction
from clselect_runtime.dtypes import DTYPES

PostOpArgument: TypeAlias = float | int | tuple[float | int, ...] | str

_POWER_FUNCTIONS: Mapping[PostOpArgument, str] = {2: "square", 3: "cube", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}


@dataclass(frozen=True, init=False, repr=False)
class PostOp:
    """A scalar function that is applied to each result, such as `PostOp("multiply", 0.5)`.

    Numbers reach kernels at run time, so layers that differ only in them share compiled programs. The exception is
    "power" with the exponent 2, 3, 0.5, -0.5 or -1, which becomes the faster function of that meaning.

    Args:
        function: The name of the function, such as "relu", "add" or "clamp".
        *values: One value for each further parameter of the function: a number, a sequence with one number for each
            output channel, or the name of a tensor operand of the layer.

    Raises:
        ValueError: If `function` is unknown, or the number of values is wrong.
        TypeError: If a value has none of the three forms.
    """

    function: str
    values: tuple[PostOpArgument, ...]

    def __init__(self, function: str, *values: ArrayLike) -> None:
        function = arguments.parse_choice("post-op function", function, SCALAR_FUNCTIONS)
        parameters = SCALAR_FUNCTIONS[function].parameters
        if len(values) != len(parameters):
            raise ValueError(f"post-op {function!r} takes {len(parameters)} values {parameters}, got {len(values)}")
        names = (f"{parameter} of post-op {function!r}" for parameter in parameters)
        parsed_values = tuple(map(_parse_value, names, values))
        if function == "power" and parsed_values[0] in _POWER_FUNCTIONS:
            function, parsed_values = _POWER_FUNCTIONS[parsed_values[0]], ()
        self.__dict__.update(function=function, values=parsed_values)

    def __repr__(self) -> str:
        return f"PostOp({', '.join(map(repr, (self.function, *self.values)))})"

    @property
    def definition(self) -> ScalarFunction:
        """The function's OpenCL C and numpy code."""
        return SCALAR_FUNCTIONS[self.function]

    @property
    def tensor_names(self) -> tuple[str, ...]:
        """The tensor operands that this post-op reads."""
        return tuple(value for value in self.values if isinstance(value, str))

    @property
    def is_per_channel(self) -> bool:
        """Whether one of the values is a sequence with a number for each channel."""
        return any(isinstance(value, tuple) for value in self.values)


def infer_value_dtypes(post_ops: Sequence[PostOp], dtype: str) -> list[str]:
    """Return the type of the running value before each post-op, starting with `dtype`, and after the last one."""
    dtypes = [dtype]
    for post_op in post_ops:
        dtypes.append(post_op.definition.result_dtype or dtypes[-1])
    return dtypes


def check_value_dtypes(post_ops: Sequence[PostOp], dtype: str) -> None:
    """Check each post-op against the type of the running value, which starts as `dtype`.

    Raises:
        TypeError: If a function does not take that type.
        ValueError: If that type is an integer type or bool, and cannot hold a number of the post-op.
    """
    for post_op, value_dtype in zip(post_ops, infer_value_dtypes(post_ops, dtype), strict=False):
        value_type, kinds = DTYPES[value_dtype], post_op.definition.kinds
        if value_type.kind not in kinds:
            raise TypeError(
                f"post-op {post_op.function!r} needs a value of kind {' or '.join(sorted(kinds))}, got {value_dtype}"
            )
        if not value_type.is_float:
            _check_integer_values(post_op, value_dtype)


def _check_integer_values(post_op: PostOp, dtype: str) -> None:
    low, high = (0, 1) if DTYPES[dtype].is_bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for name, value in zip(post_op.definition.parameters, post_op.values, strict=True):
        if isinstance(value, str):
            continue
        for number in value if isinstance(value, tuple) else (value,):
            if not low <= number <= high or number % 1:
                raise ValueError(
                    f"{name} of post-op {post_op.function!r} must be an integer from {low} to {high} for a value of "
                    f"type {dtype}, got {number}"
                )


def parse_post_ops(value: object) -> tuple[PostOp, ...]:
    """Return a sequence of PostOps, function names or JSON objects as a tuple of PostOps."""
    if not isinstance(value, Sequence) or isinstance(value, str):
        raise TypeError(f"post_ops must be a list of PostOp, got {type(value).__name__}")
    return tuple(map(_parse_post_op, value))


def _parse_post_op(value: object) -> PostOp:
    if isinstance(value, PostOp):
        return value
    if isinstance(value, str):
        return PostOp(value)
    if not isinstance(value, Mapping):
        raise TypeError(f"each item of post_ops must be a PostOp or a function name, got {type(value).__name__}")
    arguments.reject_unknown_names("field of PostOp", value, ("function", "values"))
    if not arguments.is_sequence(values := value.get("values", ())):
        raise TypeError(f"values of a post-op must be a list, got {values!r}")
    return PostOp(value.get("function", ""), *values)


def _parse_value(name: str, value: object) -> PostOpArgument:
    if isinstance(value, str) and value not in arguments.NON_FINITE_NAMES:
        return value
    if not arguments.is_sequence(value):
        return _parse_number(name, value)
    numbers = tuple(_parse_number(name, item) for item in np.asarray(value, object).ravel().tolist())
    return numbers[0] if len(numbers) == 1 else numbers


def _parse_number(name: str, value: object) -> float | int:
    """Return `value` as a float, or as an int if a float cannot hold it exactly."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item()
    number = arguments.parse_real(name, value)
    return int(value) if isinstance(value, Integral) and int(value) != number else number
