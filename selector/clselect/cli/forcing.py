"""The values of --kernel and --config, for a layer and for a model."""

from collections.abc import Sequence
from typing import NamedTuple

from clselect.cli.flags import OptionSettings
from clselect.cli.values import ParsedType
from clselect.graph.overrides import KernelChoices
from clselect.plugin.kernel_registry import KERNEL_REGISTRY


class KernelFlag(NamedTuple):
    """One value of --kernel: NAME, or PATTERN=NAME."""

    pattern: str | None
    name: str


def _parse_kernel_flag(text: str) -> KernelFlag:
    pattern, separator, name = text.rpartition("=")
    return KernelFlag(pattern if separator else None, KERNEL_REGISTRY.get_item(name).name)


KERNEL_FLAG_SETTINGS: OptionSettings = {
    "type": ParsedType("[pattern=]name", _parse_kernel_flag),
    "multiple": True,
    "help": "Force this kernel. For a model, on the nodes that match the pattern; repeat it for several.",
}


def get_layer_kernel(flags: Sequence[KernelFlag]) -> str | None:
    """Return the kernel to force on a layer. Raise ValueError for a pattern, or for several kernels."""
    if len(flags) > 1:
        raise ValueError(f"--kernel must be given once for a layer, got {[flag.name for flag in flags]}")
    if flags and flags[0].pattern is not None:
        raise ValueError(f"--kernel takes a pattern only for a model, got {flags[0].pattern!r}")
    return flags[0].name if flags else None


def make_kernel_choices(flags: Sequence[KernelFlag], config: str | None) -> KernelChoices:
    """Return the `kernels` of `load_onnx`. A name without a pattern applies to every layer of its operator."""
    if config is not None and len(flags) != 1:
        raise ValueError(f"--config needs exactly one --kernel for a model, got {len(flags)}")
    patterns = ["*" if flag.pattern is None else flag.pattern for flag in flags]
    if len(set(patterns)) < len(patterns):
        raise ValueError(f"--kernel must be given once for each pattern, got {patterns}")
    return {pattern: (flag.name, config) for pattern, flag in zip(patterns, flags, strict=True)}
