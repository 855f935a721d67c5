"""The kernels that `load_onnx(kernels=)` forces on a network's nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeAlias

from clselect.core.dataflow import Node, Unsupported
from clselect.core.dispatch import Config
from clselect.core.layer import Layer
from clselect.plugin.kernel_registry import KERNEL_REGISTRY
from clselect.selection.configs import serialize_config
from clselect_runtime.errors import format_unknown_name

KernelChoices: TypeAlias = Mapping[str, str | tuple[str, Config]]
"""A kernel's name, or a name and a config, for each name or shell pattern of nodes."""


@dataclass(frozen=True, eq=False)
class KernelOverride:
    """A kernel, and optionally a config, for the layers of the operator `op` whose node names match `pattern`."""

    pattern: str
    op: str
    kernel: str
    config: Config

    def matches_name(self, node_name: str) -> bool:
        """Return whether `pattern` is `node_name`, or matches it."""
        return node_name == self.pattern or fnmatchcase(node_name, self.pattern)


def parse_overrides(kernels: KernelChoices) -> tuple[KernelOverride, ...]:
    """Return an override for each item of `kernels`. Raise TypeError or ValueError for an invalid item."""
    if not isinstance(kernels, Mapping):
        raise TypeError(f"kernels must be a dict such as {{'/layer1/*': 'conv.reference'}}, got {kernels!r}")
    overrides = []
    for pattern, choice in kernels.items():
        match pattern, (choice, None) if isinstance(choice, str) else choice:
            case str(), (str(name), config):
                op = KERNEL_REGISTRY.get_item(name).key.op
                overrides.append(KernelOverride(pattern, op, name, serialize_config(config)))
            case _:
                raise TypeError(f"kernels must map a pattern to a name or (name, config), got {pattern!r}: {choice!r}")
    return tuple(overrides)


def find_override(overrides: Sequence[KernelOverride], node: Node) -> KernelOverride | None:
    """Return the override for the layer of `node`: the one with its exact name, or else the first that matches."""
    matches = [override for override in overrides if _applies_to_node(override, node)]
    return min(matches, key=lambda override: override.pattern != node.name, default=None)


def check_overrides_match(overrides: Sequence[KernelOverride], nodes: Sequence[Node]) -> None:
    """Raise ValueError for an override that matches no layer of its operator, unless it matches an unsupported node."""
    unsupported_names = [node.name for node in nodes if isinstance(node.operation, Unsupported)]
    for override in overrides:
        names = {node.name for node in nodes if isinstance(node.operation, Layer) and node.operation.op == override.op}
        if not any(map(override.matches_name, [*names, *unsupported_names])):
            choices = format_unknown_name("node", override.pattern, names)
            raise ValueError(f"the pattern for {override.kernel} in kernels matches no {override.op} layer: {choices}")


def _applies_to_node(override: KernelOverride, node: Node) -> bool:
    return isinstance(node.operation, Layer) and node.operation.op == override.op and override.matches_name(node.name)
