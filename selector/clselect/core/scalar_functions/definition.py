"""ScalarFunction: one entry of the table of scalar functions."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace

from clselect_runtime.dtypes import DTYPES
from clselect_runtime.type_aliases import HostArray

FLOATS = frozenset({"float"})
INTEGERS = frozenset({"int", "uint"})
NUMBERS = FLOATS | INTEGERS
BITS = INTEGERS | {"bool"}
ALL_KINDS = NUMBERS | {"bool"}

OPERAND = ("operand",)
"""The parameters of a binary function."""


@dataclass(frozen=True)
class ScalarFunction:
    """A function of the running value `v` and of zero or more parameters, which are cast to the type of `v`.

    Attributes:
        opencl: OpenCL C statements that update `v`. They may use the parameters and the constants `zero` and `one`,
            which all have the vector type of `v`, and the macros of post_ops.h. `$type` stands for the scalar compute
            type, `$T` for the macro arguments "type, lanes", and `$bits` for the size of the element type.
        numpy: The same function on arrays. It receives `v` and then the parameters: floats as float64, and other types
            as themselves.
        parameters: The parameter names. In upper case they name rows of the epilogue table.
        kinds: The values of `DType.kind` that `v` may have.
        integer_opencl: The statements for integers and bool, if they differ. The result wraps to the element type.
        result_dtype: The type that `v` is cast to afterwards. None keeps its type.
        is_transcendental: Whether the code is long and may use math.h, and its error may be absolute near zero.
    """

    opencl: str
    numpy: Callable[..., HostArray]
    parameters: tuple[str, ...] = ()
    kinds: frozenset[str] = FLOATS
    _: KW_ONLY
    integer_opencl: str | None = None
    result_dtype: str | None = None
    is_transcendental: bool = False

    @property
    def is_float_to_float(self) -> bool:
        """Whether the function takes a float and keeps its type, as the post-ops of an accumulator must."""
        return "float" in self.kinds and self.result_dtype is None

    def get_opencl(self, dtype: str) -> str:
        """Return the statements for a running value of type `dtype`."""
        return self.opencl if DTYPES[dtype].is_float or self.integer_opencl is None else self.integer_opencl


def define_transcendental(opencl: str, numpy: Callable[..., HostArray], *parameters: str) -> ScalarFunction:
    """Return a transcendental function of floats."""
    return ScalarFunction(opencl, numpy, parameters, is_transcendental=True)


def add_reversed_functions(functions: dict[str, ScalarFunction]) -> dict[str, ScalarFunction]:
    """Return the binary `functions`, and for each a "reverse_<name>" whose right-hand side is the running value."""
    result = {}
    for name, function in functions.items():
        result[name], result[f"reverse_{name}"] = function, _swap_arguments(function)
    return result


def _swap_arguments(function: ScalarFunction) -> ScalarFunction:
    swap = "const VEC($T) right = v; v = operand; operand = right; "
    return replace(
        function,
        opencl=swap + function.opencl,
        integer_opencl=function.integer_opencl and swap + function.integer_opencl,
        numpy=lambda v, operand: function.numpy(operand, v),
    )
