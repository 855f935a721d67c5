"""The layer options that give an operand's shape, directly or through a TensorSpec."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from clselect.core import arguments
from clselect.core.operand import set_view
from clselect_runtime.dtypes import parse_dtype
from clselect_runtime.tensor_spec import TensorSpec, parse_layout, parse_storage

Options: TypeAlias = dict[str, Any]
"""A layer's options by name. Before parsing, a value may be anything that a user passed."""

_ATTRIBUTE_PARSERS: dict[str, Callable[[Any], str]] = {
    "dtype": parse_dtype,
    "layout": parse_layout,
    "storage": parse_storage,
}


@dataclass(frozen=True)
class ShapeOption:
    """Describes an option that holds the shape of an operand.

    Attributes:
        operand: The operand's name.
        spec_attributes: For each other option that a TensorSpec sets, the attribute that it is taken from.
        accepts_spec: Whether the value may be a TensorSpec.
    """

    operand: str
    spec_attributes: Mapping[str, str] = field(default_factory=dict)
    accepts_spec: bool = True


def expand_shape_options(given: Options, shape_options: Mapping[str, ShapeOption]) -> Options:
    """Return `given` with each shape parsed, and each TensorSpec replaced by its shape, view and attributes.

    Raises:
        ValueError: If a TensorSpec conflicts with another option in `given`.
    """
    options = dict(given)
    for name, shape_option in shape_options.items():
        value = given.get(name)
        if isinstance(value, TensorSpec) and shape_option.accepts_spec:
            _apply_spec(options, name, shape_option, value)
            value = value.shape
        if value is not None:
            options[name] = arguments.parse_shape(name, value)
    return options


def _apply_spec(options: Options, name: str, shape_option: ShapeOption, spec: TensorSpec) -> None:
    for option, attribute in shape_option.spec_attributes.items():
        value = getattr(spec, attribute)
        if option in options and _ATTRIBUTE_PARSERS[attribute](options[option]) != value:
            raise ValueError(
                f"{option} must match the TensorSpec given as {name}, which has {value}, got {options[option]!r}"
            )
        options[option] = value
    given_views = tuple(options.get("views", ()))
    options["views"] = set_view(given_views, shape_option.operand, spec)
    if conflicts := [view for view in given_views if view not in options["views"]]:
        raise ValueError(f"views must match the TensorSpec given as {name}, {spec}, got {conflicts[0]}")
