"""The scalar functions that post-ops apply, each defined once for OpenCL C and numpy."""

from collections.abc import Mapping

from clselect.core.scalar_functions.activations import ACTIVATION_FUNCTIONS
from clselect.core.scalar_functions.arithmetic import ARITHMETIC_FUNCTIONS
from clselect.core.scalar_functions.conversions import CONVERSION_FUNCTIONS
from clselect.core.scalar_functions.definition import ScalarFunction
from clselect.core.scalar_functions.elementary import ELEMENTARY_FUNCTIONS
from clselect.core.scalar_functions.logic import LOGIC_FUNCTIONS

FUNCTION_FAMILIES: Mapping[str, Mapping[str, ScalarFunction]] = {
    "Arithmetic": ARITHMETIC_FUNCTIONS,
    "Elementary functions": ELEMENTARY_FUNCTIONS,
    "Activations": ACTIVATION_FUNCTIONS,
    "Comparisons and logic": LOGIC_FUNCTIONS,
    "Conversions": CONVERSION_FUNCTIONS,
}
SCALAR_FUNCTIONS: Mapping[str, ScalarFunction] = {
    name: function for family in FUNCTION_FAMILIES.values() for name, function in family.items()
}

__all__ = ["FUNCTION_FAMILIES", "SCALAR_FUNCTIONS", "ScalarFunction"]
