"""Operand: a tensor that a layer reads or writes."""

import re
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias, get_args

from clselect.core import arguments
from clselect_runtime.launch import OFFSET
from clselect_runtime.tensor_spec import TensorSpec

Role: TypeAlias = Literal["input", "constant", "output"]

EPILOGUE_ARGUMENT = "epilogue"
"""The launch argument that receives the epilogue table."""
_RESERVED_NAMES = (EPILOGUE_ARGUMENT, "out", "kernel", "device", "config")
_NAME_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


@dataclass(frozen=True)
class Operand:
    """A named tensor of a layer.

    Attributes:
        name: Its name in launch arguments and references. In upper case it prefixes its JIT constants.
        spec: Its shape, type and layout.
        role: "input" is passed on each call, "constant" may be held by a plan, and "output" is written.
        label: Its keyword in calls, if that differs from `name`.
        has_layout: Whether `spec.layout` has a meaning. Otherwise the operand is a plain row-major array.
        accepts_view: Whether kernels with the feature "views" must accept any pitches for it.
        broadcasts: Whether a caller may pass a smaller array that broadcasts to `spec.shape`.

    Raises:
        ValueError: If `name` is not a C identifier or is reserved, or `role` is unknown.
        TypeError: If `spec` is not a TensorSpec.
    """

    name: str
    spec: TensorSpec
    role: Role = "input"
    _: KW_ONLY
    label: str = ""
    has_layout: bool = False
    accepts_view: bool = True
    broadcasts: bool = False

    def __post_init__(self) -> None:
        if not _NAME_PATTERN.fullmatch(self.name) or self.name in _RESERVED_NAMES or self.name.endswith(OFFSET):
            raise ValueError(
                f"an operand's name must be a C identifier that does not end in {OFFSET!r} and is none of "
                f"{', '.join(_RESERVED_NAMES)}, got {self.name!r}"
            )
        if not isinstance(self.spec, TensorSpec):
            raise TypeError(f"spec of operand {self.name!r} must be a TensorSpec, got {type(self.spec).__name__}")
        self.__dict__["role"] = arguments.parse_choice("role", self.role, _ROLES)
        self.__dict__["label"] = self.label or self.name


@dataclass(frozen=True)
class View:
    """The pitches and alignment of an operand that lies inside a larger tensor. See TensorSpec."""

    operand: str
    pitches: tuple[int, ...]
    alignment: int


_ROLES = get_args(Role)


def set_view(views: tuple[View, ...], operand: str, spec: TensorSpec) -> tuple[View, ...]:
    """Return `views`, sorted, with the entry for `operand` taken from `spec`. A dense spec removes the entry."""
    result = [view for view in views if view.operand != operand]
    if spec.pitches is not None:
        result.append(View(operand, spec.pitches, spec.alignment))
    return tuple(sorted(result, key=lambda view: view.operand))
