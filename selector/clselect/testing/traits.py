"""Lists the traits that a key declares, and those that a layer requires."""

from collections.abc import Collection

from clselect.core.key import ParamsKey
from clselect.core.layer import Layer
from clselect.core.sampler import Trait
from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.tensor_spec import LAYOUTS

EMPTY = Trait("feature", "empty")
REORDER = Trait("feature", "reorder")
_DILATION = Trait("feature", "dilation")
_IMAGES = Trait("feature", "images")
_LARGE = Trait("feature", "large")

_KINDS_BY_KEY_FIELD = {
    "dtypes": "type",
    "weight_dtypes": "weight type",
    "out_dtypes": "output type",
    "layouts": "layout",
    "out_layouts": "output layout",
    "ranks": "rank",
    "quantization": "quantization",
    "activations": "activation",
    "features": "feature",
}
_LAYOUT_KINDS = frozenset({"layout", "output layout", "rank"})


def get_required_traits(layer: Layer) -> set[Trait]:
    """Return the traits that a kernel must declare to receive `layer`."""
    return _get_key_traits(layer.required_key)


def list_traits_to_cover(key: ParamsKey, device: DeviceInfo, sample_layers: Collection[Layer]) -> list[Trait]:
    """Return the traits of `key` that a check must run, sorted.

    Args:
        key: The kernel's key. Its feature "large" is omitted, because it needs tensors of gigabytes.
        device: The device of the check. Traits that it does not support are omitted.
        sample_layers: Layers of the operator. If none of them has a layout or a rank, those of `key` are omitted.
    """
    used_kinds = {trait.kind for layer in sample_layers for trait in get_required_traits(layer)}
    unused_kinds = _LAYOUT_KINDS - used_kinds
    traits = {trait for trait in _get_key_traits(key) if trait.kind not in unused_kinds} - {_LARGE}
    if "fp64" not in device.features:
        traits = {trait for trait in traits if trait.value != "float64"}
    if "images" not in device.features:
        traits.discard(_IMAGES)
    reorders_images = "images" in device.features and "images" not in key.features
    reorders_layouts = bool(set(LAYOUTS) - set(key.layouts))
    if key.reorder and "layout" in used_kinds and (reorders_layouts or reorders_images):
        traits.add(REORDER)
    return sorted(traits, key=str)


def _get_key_traits(key: ParamsKey) -> set[Trait]:
    traits = {Trait(kind, value) for field, kind in _KINDS_BY_KEY_FIELD.items() for value in getattr(key, field) or ()}
    if key.dilation:
        traits.add(_DILATION)
    return traits
