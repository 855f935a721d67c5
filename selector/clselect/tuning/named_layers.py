"""Groups equal layers, so that each is measured or tuned once."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from clselect.core.layer import Layer
from clselect.plugin.operator_registry import require_layer

NamedLayers: TypeAlias = Mapping[str, Layer] | Iterable[Layer | tuple[str, Layer]]
"""Layers by name, or a sequence of layers or of (name, layer) pairs."""


def group_layers(layers: NamedLayers) -> dict[Layer, tuple[str, ...]]:
    """Return the names of each distinct layer. A layer without a name gets its index, operator and input shape."""
    if isinstance(layers, Layer | str) or not isinstance(layers, Iterable):
        raise TypeError(f"layers must be a list or a dict of layers, got {type(layers).__name__}")
    names: dict[Layer, list[str]] = {}
    for index, item in enumerate(layers.items() if isinstance(layers, Mapping) else layers):
        if isinstance(item, tuple):
            name, layer = str(item[0]), require_layer(item[1])
        else:
            layer = require_layer(item)
            name = f"{index}: {layer.op} {'x'.join(map(str, layer.primary_input.spec.shape))}"
        names.setdefault(layer, []).append(name)
    return {layer: tuple(layer_names) for layer, layer_names in names.items()}


def format_names(names: tuple[str, ...]) -> str:
    """Return the first of the `names` of a layer, with the number of the others."""
    return names[0] if len(names) == 1 else f"{names[0]} (+{len(names) - 1})"
