"""A command's target: an operator with flags, a layer as JSON, a layer file or an ONNX model."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import click

from clselect import Network, load_onnx
from clselect.cli.flags import FlagSet, format_flag, make_layer_flags, reject_arguments
from clselect.cli.forcing import KERNEL_FLAG_SETTINGS, KernelFlag, make_kernel_choices
from clselect.cli.values import ParsedType, parse_named_shape
from clselect.core.layer import Layer
from clselect.plugin.layer_files import load_layers, parse_layer
from clselect.plugin.operator_registry import OPERATOR_REGISTRY
from clselect_runtime.errors import format_unknown_name
from clselect_runtime.escaping import escape_control_characters

FlagFactory: TypeAlias = Callable[[type[Layer], Collection[str]], FlagSet]
"""A function that returns a command's flags for an operator, given the command's own flags."""

_MODEL_SUFFIX = ".onnx"
_RAW_ARGUMENTS = "clselect.raw_arguments"


@dataclass(frozen=True)
class Target:
    """What a command operates on.

    Attributes:
        name: An operator's name, a layer's JSON object or a path, or None if the command line has neither.
        arguments: The other arguments that are not options of the command itself.
        reserved_flags: The flags of the command itself.
    """

    name: str | None
    arguments: Sequence[str]
    reserved_flags: Collection[str]

    @property
    def is_model(self) -> bool:
        """Whether the target is an ONNX file."""
        return self.name is not None and self.name.lower().endswith(_MODEL_SUFFIX)

    @property
    def is_json(self) -> bool:
        """Whether the target is the JSON object of a layer, as in a logged command."""
        return self.name is not None and self.name.startswith("{") and self.name.endswith("}")

    def require_name(self) -> str:
        """Return `name`, or raise UsageError if there is none."""
        if self.name is None:
            raise click.UsageError("Missing argument 'OPERATOR|FILE'.")
        return self.name

    def find_layer_type(self) -> type[Layer] | None:
        """Return the layer class of an operator, or None for JSON or a file. Raise ValueError for other targets."""
        name, operators = self.require_name(), OPERATOR_REGISTRY.get_snapshot().items
        if name.lower() in operators:
            return operators[name.lower()].layer_type
        if self.is_json or Path(name).suffix or Path(name).exists():
            return None
        raise ValueError(format_unknown_name("operator", name, operators))

    def load_layers(self) -> list[Layer]:
        """Return the layer that an operator's flags describe, or the layers of JSON or a layer file."""
        if self.is_json:
            reject_arguments(self.arguments, lambda flag: f"{flag} does not apply to a layer that is given as JSON")
            return self.read_layers()
        if (layer_type := self.find_layer_type()) is None:
            reject_arguments(self.arguments, lambda flag: f"{flag} does not apply to the layer file {self.name}")
            return self.read_layers()
        flags = make_layer_flags(layer_type, self.reserved_flags)
        return [layer_type(**flags.parse_all(self.arguments, partial(flags.describe_unknown, self.require_name())))]

    def read_layers(self) -> list[Layer]:
        """Return the layers of a target that is JSON or a layer file, ignoring `arguments`."""
        if not self.is_json:
            return load_layers(self.require_name())
        try:
            return [parse_layer(json.loads(self.require_name()))]
        except json.JSONDecodeError as error:
            raise ValueError(f"a layer in braces must be a JSON object: {error}") from None

    def load_network(
        self,
        device: str | None,
        layer_only_options: Mapping[str, object] | None = None,
        *,
        kernels: Sequence[KernelFlag] = (),
        config: str | None = None,
    ) -> Network:
        """Return the network of a model. Raise ValueError if one of the command's `layer_only_options` is set.

        `kernels` and `config` are the values of the command's own --kernel and --config.
        """
        unsupported_flags = [format_flag(name) for name, value in (layer_only_options or {}).items() if value]
        reject_arguments(unsupported_flags, _describe_unknown_model_flag)
        values = _make_model_flags(self.reserved_flags).parse_all(self.arguments, _describe_unknown_model_flag)
        named_shapes = values.get("shape", ())
        shapes = dict(named_shapes)
        if len(shapes) < len(named_shapes):
            raise ValueError(f"--shape must be given once for each input, got {[name for name, _ in named_shapes]}")
        precision = values.get("precision", "exact")
        choices = make_kernel_choices(values.get("kernel", kernels), config)
        return load_onnx(self.require_name(), shapes, values.get("dtype"), precision, device=device, kernels=choices)


class TargetCommand(click.Command):
    """A command whose callback receives a Target as `target`.

    Only the command's own options are parsed at first. The other flags depend on the target, so no operator is loaded
    before it is needed, and two operators may give one flag different types.

    Args:
        make_operator_flags: Returns the flags that the help lists for an operator.
    """

    ignore_unknown_options = True
    allow_extra_args = True

    def __init__(self, *args: Any, make_operator_flags: FlagFactory = make_layer_flags, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._make_operator_flags = make_operator_flags

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_RAW_ARGUMENTS] = list(args)  # The help is printed before parsing ends.
        super().parse_args(ctx, args)
        ctx.params["target"] = self._make_target(ctx, ctx.args)
        return ctx.args

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["OPERATOR|FILE", *super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the command's options, followed by the flags of the operator on the command line, if there is one."""
        super().format_options(ctx, formatter)
        target = self._make_target(ctx, ctx.meta.get(_RAW_ARGUMENTS, []))
        operators = OPERATOR_REGISTRY.get_snapshot().items
        if operator := operators.get((target.name or "").lower()):
            flags = self._make_operator_flags(operator.layer_type, target.reserved_flags)
            _write_flags(f"Flags of {operator.name}", flags, ctx, formatter)
            return
        _write_flags("Flags of an .onnx model", _make_model_flags(target.reserved_flags), ctx, formatter)
        with formatter.section("Operators"):
            formatter.write_text(f"{', '.join(operators)}. `{ctx.command_path} OPERATOR --help` lists its flags.")

    def _make_target(self, ctx: click.Context, arguments: Sequence[str]) -> Target:
        reserved_flags = {flag for parameter in self.get_params(ctx) for flag in parameter.opts}
        if (index := _find_target_index(arguments)) is None:
            return Target(None, arguments, reserved_flags)
        return Target(arguments[index], [*arguments[:index], *arguments[index + 1 :]], reserved_flags)


class ModelCommand(TargetCommand):
    """A command whose target is always a model."""

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["MODEL.onnx", *click.Command.collect_usage_pieces(self, ctx)]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the command's options, followed by the flags of a model."""
        click.Command.format_options(self, ctx, formatter)
        reserved_flags = self._make_target(ctx, []).reserved_flags
        _write_flags("Flags of the model", _make_model_flags(reserved_flags), ctx, formatter)


def _find_target_index(arguments: Sequence[str]) -> int | None:
    """Return the index of the first argument that cannot be a flag's value, or else of the first plausible target."""
    indices = [index for index, argument in enumerate(arguments) if not argument.startswith("--") and argument != "-h"]
    for index in indices:
        previous = arguments[index - 1] if index else ""
        if not previous.startswith("--") or "=" in previous:
            return index
    operators = OPERATOR_REGISTRY.get_snapshot().items
    return next((index for index in indices if arguments[index].lower() in operators), None)


def _make_model_flags(reserved: Collection[str]) -> FlagSet:
    flags = FlagSet(reserved)
    shape_type = ParsedType("name=shape", parse_named_shape)
    flags.add_flag("shape", ["shape"], type=shape_type, multiple=True, help="An input's shape, such as x=1,3,224,224.")
    flags.add_flag("dtype", ["dtype"], help="The float type to compute in.")
    flags.add_flag("precision", ["precision"], help="exact or fast.")
    flags.add_flag("kernel", ["kernel"], **KERNEL_FLAG_SETTINGS)
    return flags


def _describe_unknown_model_flag(flag: str) -> str:
    return f"{flag} does not apply to a model"


def _write_flags(title: str, flags: FlagSet, ctx: click.Context, formatter: click.HelpFormatter) -> None:
    records = filter(None, (option.get_help_record(ctx) for option in flags.options))
    with formatter.section(title):
        formatter.write_dl([(usage, escape_control_characters(text, multiline=True)) for usage, text in records])
