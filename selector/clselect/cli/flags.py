"""Flags that depend on a command's target, and those that are derived from an operator's fields."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeAlias

import click

from clselect.cli.values import get_flag_type, get_value_annotation
from clselect.core.layer import Layer
from clselect_runtime.errors import format_unknown_name

OptionSettings: TypeAlias = dict[str, Any]
"""The keyword arguments of a click.Option."""


class FlagSet:
    """Flags that are created at run time, and parsed from the arguments that a command's own options leave.

    Args:
        reserved: The flags that are taken already.
    """

    def __init__(self, reserved: Collection[str] = ()) -> None:
        self._reserved = frozenset(reserved)
        self._keys_by_option: dict[click.Option, str] = {}

    @property
    def options(self) -> list[click.Option]:
        """The click options, in order."""
        return list(self._keys_by_option)

    @property
    def taken_flags(self) -> set[str]:
        """The reserved flags and this set's own."""
        return {*self._reserved, *(flag for option in self.options for flag in (*option.opts, *option.secondary_opts))}

    def add_flag(self, key: str, names: Sequence[str], *, is_negatable: bool = False, **settings: Any) -> str | None:
        """Add the first of `names` that is not taken, and return it as a flag, or None if all are taken.

        Args:
            key: The key of its value in the result of `parse_known`. Several flags may share one.
            names: Candidate names, without dashes.
            is_negatable: Whether to add --no-NAME too.
            **settings: As for click.Option.
        """
        taken_flags = self.taken_flags
        flag = next((flag for flag in map(format_flag, names) if flag not in taken_flags), None)
        if flag is not None:
            declaration = f"{flag}/--no-{flag.removeprefix('--')}" if is_negatable else flag
            # click derives a parameter's name from its flag, in lower case, which need not be unique.
            option = click.Option([declaration, f"flag_{len(self._keys_by_option)}"], **settings)
            self._keys_by_option[option] = key
        return flag

    def parse_known(self, arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
        """Return the value of each flag in `arguments` by key, and the arguments that belong to no flag of this set."""
        settings = {"ignore_unknown_options": True, "allow_extra_args": True}
        parser = click.Command(None, context_settings=settings, params=list(self.options), add_help_option=False)
        context = parser.make_context(None, list(arguments))
        values, flags_by_key = {}, dict[str, str]()
        for option, key in self._keys_by_option.items():
            name, flag = str(option.name), option.opts[0]
            if context.get_parameter_source(name) is not click.core.ParameterSource.COMMANDLINE:
                continue
            if key in values:
                raise ValueError(f"{flags_by_key[key]} and {flag} are both for {key}: pass only one of them")
            values[key], flags_by_key[key] = context.params[name], flag
        return values, context.args

    def parse_all(self, arguments: Sequence[str], describe_unknown: Callable[[str], str]) -> dict[str, Any]:
        """Return the values of `parse_known`. For any other flag, raise ValueError with `describe_unknown(flag)`."""
        values, remaining = self.parse_known(arguments)
        reject_arguments(remaining, describe_unknown)
        return values

    def describe_unknown(self, owner: str, flag: str) -> str:
        """Return the message for a `flag` that `owner` does not have, with the closest match."""
        return format_unknown_name(f"flag of {owner}", flag, self.taken_flags - self._list_hidden_flags())

    def _list_hidden_flags(self) -> set[str]:
        return {flag for option in self.options if option.hidden for flag in option.opts}


def format_flag(name: str) -> str:
    """Return the flag for a field or an operand, such as --out-dtype."""
    return f"--{name.replace('_', '-')}"


def reject_arguments(arguments: Sequence[str], describe_unknown: Callable[[str], str]) -> None:
    """Raise ValueError for the first of `arguments`, if there is one. A flag's message is `describe_unknown(flag)`."""
    if not arguments:
        return
    if arguments[0].startswith("--"):
        raise ValueError(describe_unknown(arguments[0].partition("=")[0]))
    raise ValueError(f"unexpected argument {arguments[0]!r}")


def iterate_field_settings(layer_type: type[Layer]) -> Iterator[tuple[str, OptionSettings]]:
    """Yield the name of each option of `layer_type` with the settings of its flag. The operator's own come first."""
    for name in sorted(layer_type.model_fields, key=lambda name: name in Layer.model_fields):
        if name == "op":
            continue
        field = layer_type.model_fields[name]
        settings: OptionSettings = {"help": field.description}
        if get_value_annotation(layer_type, name) is bool:
            settings.update(is_flag=True, is_negatable=field.default is not False)
        else:
            settings.update(type=get_flag_type(layer_type, name))
        yield name, settings


def add_field_flag(flags: FlagSet, field_name: str, settings: OptionSettings) -> None:
    """Add --NAME for a layer's field, or --layer-NAME if the command has its own --NAME."""
    flags.add_flag(field_name, [field_name, f"layer_{field_name}"], **settings)


def make_layer_flags(layer_type: type[Layer], reserved: Collection[str]) -> FlagSet:
    """Return a flag for each option of `layer_type`, keyed by the field's name."""
    flags = FlagSet(reserved)
    for name, settings in iterate_field_settings(layer_type):
        add_field_flag(flags, name, settings)
    return flags
