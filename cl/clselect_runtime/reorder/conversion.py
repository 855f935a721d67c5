"""The JIT constants that select a copy's type conversion."""

import numpy as np

from clselect_runtime.dtypes import DType, get_intermediate_dtype
from clselect_runtime.type_aliases import Defines


def make_cast_defines(target: DType) -> Defines:
    """Return the constants of conversion.h for a conversion to `target`."""
    return {"TO_BOOL": target.is_bool, "SATURATE": target.is_integer, "TO_UINT32": target.name == "uint32"}


def make_type_defines(source: DType, target: DType, fill: float | None) -> Defines:
    """Return the types and the padding value of copy.h. `fill` is None if a kernel argument supplies it."""
    defines: Defines
    if source == target:
        # Copying bit patterns needs no device support for the type, and preserves NaN payloads.
        defines = dict.fromkeys(("SOURCE", "TARGET", "VALUE"), source.bit_pattern_type)
        if fill is not None:
            bit_pattern = np.array(fill, source.numpy_dtype).view(f"u{source.itemsize}")
            defines["FILL"] = f"{bit_pattern}u"
        return defines | {"TO_BOOL": False, "SATURATE": False, "TO_UINT32": False}

    defines = {
        "SOURCE": source.storage_type,
        "TARGET": target.storage_type,
        "VALUE": get_intermediate_dtype(source, target).compute_type,
    }
    if fill is not None:
        defines["FILL"] = bool(fill) if target.is_bool else fill
    return defines | make_cast_defines(target)
