"""Detection of pyopencl Arrays without importing pyopencl."""

import sys
from typing import TYPE_CHECKING, TypeGuard

if TYPE_CHECKING:
    from clselect_runtime.driver.arrays import Array


def is_pyopencl_array(value: object) -> TypeGuard["Array"]:
    """Return whether `value` is a pyopencl Array. None can exist before `pyopencl.array` is imported."""
    module = sys.modules.get("pyopencl.array")
    return module is not None and isinstance(value, getattr(module, "Array", ()))
