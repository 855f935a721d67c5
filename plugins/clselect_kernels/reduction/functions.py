"""The statistics that each function of a layer needs, as constants for state.h."""

from typing import NamedTuple

import numpy as np

import clselect as cs

from .problem import ReductionLayer


class _Statistics(NamedTuple):
    """The suffixes of the macros COMBINE_*, TERM_* and SECONDARY_* of state.h."""

    combination: str
    term: str = "VALUE"
    secondary: str = "NONE"


_STATISTICS = {
    "sum": _Statistics("SUM"),
    "mean": _Statistics("SUM"),
    "log_sum": _Statistics("SUM"),
    "prod": _Statistics("PRODUCT"),
    "l1": _Statistics("SUM", "MAGNITUDE"),
    "l2": _Statistics("SUM", "SQUARE"),
    "sum_square": _Statistics("SUM", "SQUARE"),
    "rms": _Statistics("SUM", "SQUARE"),
    "max": _Statistics("MAX"),
    "min": _Statistics("MIN"),
    "argmax": _Statistics("MAX", secondary="INDEX"),
    "argmin": _Statistics("MIN", secondary="INDEX"),
    "hardmax": _Statistics("MAX", secondary="INDEX"),
    "log_sum_exp": _Statistics("MAX", secondary="EXPONENTIALS"),
    "softmax": _Statistics("MAX_NUMBER", secondary="EXPONENTIALS"),
    "log_softmax": _Statistics("MAX_NUMBER", secondary="EXPONENTIALS"),
    "standardize": _Statistics("SUM", secondary="MOMENTS"),
    "mean_variance": _Statistics("SUM", secondary="MOMENTS"),
}
_STATE_FIELD_COUNTS = {"NONE": 1, "INDEX": 2, "EXPONENTIALS": 2, "MOMENTS": 3}


def get_state_dtype(layer: ReductionLayer) -> str:
    """Return the element type of a state's fields."""
    if layer.is_float:
        return "float64" if layer.dtype == "float64" else "float32"
    if _has_wrapping_accumulator(layer):
        return "uint64"
    return layer.dtype if cs.DTYPES[layer.dtype].bits >= 32 else "int32"


def get_state_field_count(layer: ReductionLayer) -> int:
    """Return the number of fields of a state that the layer's function uses."""
    return _STATE_FIELD_COUNTS[_STATISTICS[layer.function].secondary]


def make_function_defines(layer: ReductionLayer) -> cs.Defines:
    """Return the constants of state.h and results.h."""
    statistics, state_type = _STATISTICS[layer.function], cs.DTYPES[get_state_dtype(layer)]
    return {
        "LAYER_FUNCTION": f"{layer.op}_{layer.function}".upper(),
        "STATE_TYPE": state_type.compute_type,
        "MASK_TYPE": "long" if state_type.bits == 64 else "int",
        "QUOTIENT_TYPE": "ulong" if cs.DTYPES[layer.dtype].kind == "uint" else "long",
        "STATE_BITS": state_type.bits,
        "STATE_FIELD_COUNT": get_state_field_count(layer),
        "COMBINE_PRIMARY": f"COMBINE_{statistics.combination}",
        "PRIMARY_IDENTITY": _get_identity(layer, statistics),
        "TERM": f"TERM_{statistics.term}",
        "SECONDARY": f"SECONDARY_{statistics.secondary}",
        "IS_SOFTMAX": layer.function == "softmax",
        "LAST_INDEX": isinstance(layer, cs.Reduce) and layer.last_index,
        "REDUCTION_LENGTH": layer.reduction_length,
    }


def _has_wrapping_accumulator(layer: ReductionLayer) -> bool:
    """Return whether integers are added or multiplied. They are then unsigned, since signed overflow is undefined."""
    return not layer.is_float and _STATISTICS[layer.function].combination in ("SUM", "PRODUCT")


def _get_identity(layer: ReductionLayer, statistics: _Statistics) -> str:
    if statistics.combination in ("SUM", "PRODUCT"):
        return "0" if statistics.combination == "SUM" else "1"
    is_minimum = statistics.combination == "MIN"
    if statistics.secondary == "EXPONENTIALS":  # With -INFINITY, a chunk of masked scores would compute inf - inf.
        return "-DBL_MAX" if layer.dtype == "float64" else "-FLT_MAX"
    if layer.is_float:
        return "INFINITY" if is_minimum else "-INFINITY"
    if layer.dtype == "bool":
        return "1" if is_minimum else "0"
    limits = np.iinfo(layer.dtype)
    return f"{limits.max}UL" if is_minimum else f"({limits.min + 1} - 1)"
