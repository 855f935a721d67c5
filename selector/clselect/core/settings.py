"""The process-wide settings that restrict kernel selection, from code and from environment variables."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple, Self, TypeAlias

from pydantic import ByteSize, TypeAdapter, ValidationError


class _Definition(NamedTuple):
    variable: str
    value_type: Any
    constraint: str


_DEFINITIONS = {
    "deny": _Definition("CLSELECT_DENY", tuple[str, ...], "names or patterns of kernels"),
    "third_party": _Definition("CLSELECT_THIRD_PARTY", bool, "true or false, or 1 or 0"),
    "max_scratch": _Definition("CLSELECT_MAX_SCRATCH", ByteSize, "a number of bytes, or a size such as 64MiB"),
}
_VARIABLES = tuple(definition.variable for definition in _DEFINITIONS.values())
_Overrides: TypeAlias = tuple[tuple[str, Any], ...]
_overrides: _Overrides = ()


class _Default(Enum):
    UNCHANGED = "unchanged"

    def __repr__(self) -> str:
        return "unchanged"


@dataclass(frozen=True)
class Settings:
    """A snapshot of the settings. See `configure`."""

    deny: tuple[str, ...] = ()
    third_party: bool = True
    max_scratch: int | None = None

    def find_deny_pattern(self, kernel_name: str) -> str | None:
        """Return the first entry of `deny` that matches `kernel_name`."""
        return next((entry for entry in self.deny if entry == kernel_name or fnmatchcase(kernel_name, entry)), None)

    def format_variables(self) -> dict[str, str]:
        """Return the environment variables that give another process these settings."""
        variables = {}
        for name, definition in _DEFINITIONS.items():
            if (value := getattr(self, name)) != getattr(Settings, name):
                variables[definition.variable] = ",".join(value) if name == "deny" else str(int(value))
        return variables


def get_settings() -> Settings:
    """Return the current settings. Those from `configure` override the environment."""
    return _merge_settings(tuple(map(os.environ.get, _VARIABLES)), _overrides)


class configure:
    """Change settings for the whole process, from the next selection on.

    As a context manager, it restores the previous settings on exit. None resets a setting to its environment variable.

    Args:
        deny: Names or shell patterns of kernels to reject (CLSELECT_DENY).
        third_party: Whether other packages' entry points are imported and selected (CLSELECT_THIRD_PARTY).
        max_scratch: The limit of a plan's scratch memory, in bytes or as text such as "64MiB" (CLSELECT_MAX_SCRATCH).

    Raises:
        ValueError: If a value has the wrong form.
    """

    def __init__(
        self,
        *,
        deny: str | Iterable[str] | _Default | None = _Default.UNCHANGED,
        third_party: bool | _Default | None = _Default.UNCHANGED,
        max_scratch: int | str | _Default | None = _Default.UNCHANGED,
    ) -> None:
        global _overrides
        overrides = dict(_overrides)
        for name, value in (("deny", deny), ("third_party", third_party), ("max_scratch", max_scratch)):
            if value is None:
                overrides.pop(name, None)
            elif value is not _Default.UNCHANGED:
                overrides[name] = _parse_setting(name, value, name)
        self._previous_overrides, _overrides = _overrides, tuple(overrides.items())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        global _overrides
        _overrides = self._previous_overrides


@lru_cache(maxsize=8)
def _merge_settings(variable_values: tuple[str | None, ...], overrides: _Overrides) -> Settings:
    values = {
        name: _parse_setting(name, text, definition.variable)
        for (name, definition), text in zip(_DEFINITIONS.items(), variable_values, strict=True)
        if text
    }
    return Settings(**values | dict(overrides))


def _parse_setting(name: str, value: object, label: str) -> Any:
    if name == "deny" and isinstance(value, str):
        value = [pattern.strip() for pattern in value.split(",") if pattern.strip()]
    definition = _DEFINITIONS[name]
    try:
        return TypeAdapter(definition.value_type).validate_python(value)
    except ValidationError:
        raise ValueError(f"{label} must be {definition.constraint}, got {value!r}") from None
