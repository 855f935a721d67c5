"""Strict parsers for users' arguments. Each takes the parameter's name for its error message."""

import dataclasses
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, TypeGuard

import numpy as np

from clselect_runtime.dtypes import DTYPES
from clselect_runtime.errors import format_unknown_name

MAX_SIZE = 2**31 - 2**21
"""The maximum length of an axis, padding included, so that a coordinate fits a signed 32-bit integer."""
NON_FINITE_NAMES = ("NaN", "Infinity", "-Infinity")
"""How JSON files spell non-finite numbers."""


def is_sequence(value: object) -> TypeGuard[Iterable[Any]]:
    """Return whether `value` is a list, a tuple, an array with at least one axis, or a similar iterable."""
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | Mapping):
        return False
    return getattr(value, "ndim", 1) > 0


def _unwrap_scalar_array(value: object) -> object:
    return value.item() if isinstance(value, np.ndarray) and not value.ndim else value


def parse_integer(name: str, value: object, minimum: int, maximum: int = MAX_SIZE) -> int:
    """Return `value` as an int in the closed range from `minimum` to `maximum`."""
    if type(value) is not int:
        value = _unwrap_scalar_array(value)
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise TypeError(f"{name} must be an integer, got {value!r}")
        value = int(value)
    if not minimum <= value <= maximum:
        raise ValueError(f"{name} must be from {minimum} to {maximum}, got {value}")
    return value


def parse_real(name: str, value: object) -> float:
    """Return `value`, a number or one of NON_FINITE_NAMES, as a float."""
    value = _unwrap_scalar_array(value)
    if isinstance(value, Real) or (isinstance(value, str) and value in NON_FINITE_NAMES):
        return float(value)
    raise TypeError(f"{name} must be a number, got {value!r}")


def parse_bool(name: str, value: object) -> bool:
    """Return `value`, a Python or numpy boolean, as a bool."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise TypeError(f"{name} must be True or False, got {type(value).__name__}")


def parse_choice(name: str, value: object, choices: Iterable[str]) -> str:
    """Return the member of `choices` that `value` spells in any letter case."""
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    raise ValueError(format_unknown_name(name, value, choices))


def parse_shape(name: str, value: object) -> tuple[int, ...]:
    """Return `value` as a tuple of non-negative sizes."""
    if not is_sequence(value) or getattr(value, "ndim", 1) > 1:
        raise TypeError(f"{name} must be a shape, a sequence of integers, got {type(value).__name__}")
    return tuple(parse_integer(f"each size of {name}", size, 0) for size in value)


def parse_per_axis(name: str, value: object, rank: int, minimum: int = 1) -> tuple[int, ...]:
    """Return one integer for each of `rank` spatial axes. A single number applies to all of them."""
    if not is_sequence(value):
        return (parse_integer(name, value, minimum),) * rank
    values = tuple(parse_integer(name, item, minimum) for item in value)
    if len(values) != rank:
        raise ValueError(f"{name} needs one number, or one for each of the {rank} spatial axes, got {values}")
    return values


def parse_axes(name: str, value: object, rank: int) -> tuple[int, ...]:
    """Return one axis, or a sequence of distinct axes, as a sorted tuple. Negative axes count from the end."""
    items = value if is_sequence(value) else [value]
    axes = sorted(parse_integer(name, item, -rank, rank - 1) % rank for item in items)
    if len(set(axes)) < len(axes):
        raise ValueError(f"{name} must be distinct, got {value} for {rank} axes")
    return tuple(axes)


def parse_tagged_union(name: str, fields: Mapping[str, Any], types: Iterable[type[Any]]) -> Any:
    """Return an instance of the dataclass in `types` whose `kind` attribute equals `fields["kind"]`."""
    types_by_kind = {member.kind: member for member in types}
    member = types_by_kind[parse_choice(f"kind of {name}", fields.get("kind"), types_by_kind)]
    reject_unknown_names(f"field of {member.__name__}", fields, [field.name for field in dataclasses.fields(member)])
    return member(**{key: value for key, value in fields.items() if key != "kind"})


def reject_unknown_names(description: str, names: Iterable[str], known_names: Iterable[str]) -> None:
    """Raise ValueError, with the closest spelling, if one of `names` is not in `known_names`."""
    if unknown_names := set(names).difference(known_names):
        raise ValueError(format_unknown_name(description, min(unknown_names), known_names))


def parse_element(name: str, value: object, dtype: str) -> float:
    """Return `value` rounded to a float `dtype`, or checked against the range of an integer `dtype`."""
    number = parse_real(name, value)
    if DTYPES[dtype].is_float:
        with np.errstate(over="ignore"):
            return float(np.array(number, DTYPES[dtype].numpy_dtype))
    limits = np.iinfo(dtype)
    return parse_integer(name, int(number) if number.is_integer() else number, limits.min, limits.max)
