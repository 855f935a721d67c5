"""ParamsKey: what a kernel supports, or what a layer requires."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from numpy.typing import DTypeLike

from clselect.core.activations import ACTIVATIONS
from clselect.core.quantization import QUANTIZATIONS
from clselect_runtime.device_info import DEVICE_FEATURES, DeviceInfo
from clselect_runtime.dtypes import DTYPES, parse_dtype
from clselect_runtime.errors import format_unknown_name
from clselect_runtime.tensor_spec import parse_layout

PRECISIONS = ("exact", "fast")
COMMON_FEATURES = frozenset(
    {"batch", "stride", "padding", "bias", "residual", "post_ops", "views", "images", "large", "empty", "gemmlowp"}
)
"""The features that a key of any operator can name. `Layer.operator_features` adds the operator's own."""


def _require_member(description: str, members: Collection[str], value: str) -> str:
    if value not in members:
        raise ValueError(format_unknown_name(description, value, members))
    return value


def _parse_key_dtype(dtype: DTypeLike) -> str:
    """Return `parse_dtype(dtype)`, without its slow import of ml_dtypes for a key that only names bfloat16."""
    return dtype if isinstance(dtype, str) and dtype in DTYPES else parse_dtype(dtype)


_ITEM_PARSERS: dict[str, Callable[[Any], str | int]] = {
    "dtypes": _parse_key_dtype,
    "weight_dtypes": _parse_key_dtype,
    "out_dtypes": _parse_key_dtype,
    "layouts": parse_layout,
    "out_layouts": parse_layout,
    "quantization": partial(_require_member, "quantization", QUANTIZATIONS),
    "features": str,
    "activations": partial(_require_member, "activation", ACTIVATIONS),
    "device_features": partial(_require_member, "device feature", DEVICE_FEATURES),
    "extensions": str,
    "ranks": int,
}


@dataclass(frozen=True)
class ParamsKey:
    """What a kernel supports. A kernel receives a layer only if its key names everything that the layer requires.

    `op` and `features` are checked against the operator when the kernel is registered.

    Attributes:
        op: The operator's name, such as "conv".
        dtypes: The input's types.
        layouts: The input's layouts. Empty for an operator without layouts.
        dilation: Whether dilated windows are supported.
        quantization: The schemes: "affine", "calibrated" and "fixed_point".
        features: Optional behaviours, such as "stride" or "views".
        activations: Activation kinds from ACTIVATIONS.
        ranks: The numbers of spatial axes.
        weight_dtypes: The weights' types. The default is the input's type.
        out_dtypes: The result's types. The default is the input's type.
        out_layouts: The result's layouts. The default is the input's layout.
        precision: The kernel's accuracy. A "fast" kernel receives only layers with `precision="fast"`.
        device_features: What the kernel requires of the device, such as "fp64".
        reorder: One of `layouts`, to which the selector may copy tensors of other layouts.
        extensions: The OpenCL extensions that the kernel requires of the device, such as "cl_khr_subgroups".

    Raises:
        ValueError: If a name is unknown, or `reorder` is not in `layouts`.
        TypeError: If a type is not supported.
    """

    op: str
    _: KW_ONLY
    dtypes: Collection[str]
    layouts: Collection[str] = ()
    dilation: bool = False
    quantization: Collection[str] = ()
    features: Collection[str] = ()
    activations: Collection[str] = ()
    ranks: Collection[int] = (2,)
    weight_dtypes: Collection[str] | None = None
    out_dtypes: Collection[str] | None = None
    out_layouts: Collection[str] | None = None
    precision: str = "exact"
    device_features: Collection[str] = ()
    reorder: str | None = None
    extensions: Collection[str] = ()

    def __post_init__(self) -> None:
        _require_member("precision", PRECISIONS, self.precision)
        for name, parse_item in _ITEM_PARSERS.items():
            items = getattr(self, name)
            if isinstance(items, str | int):
                items = [items]
            if items is not None:
                self.__dict__[name] = frozenset(map(parse_item, items))
        if self.reorder is not None:
            self.__dict__["reorder"] = parse_layout(self.reorder)
            if self.reorder not in self.layouts:
                raise ValueError(f"reorder={self.reorder!r} must be one of the key's layouts, {sorted(self.layouts)}")

    def list_unmet_requirements(
        self, required: "ParamsKey", device: DeviceInfo, ignore_layouts: bool = False
    ) -> list[str]:
        """Return a message for each part of `required` that this key does not cover on `device`."""
        messages = []
        if unsupported := self._list_unsupported(required, ignore_layouts):
            messages.append(f"does not support {', '.join(unsupported)}")
        if self.precision == "fast" and required.precision == "exact":
            messages.append("needs precision='fast'")
        if missing := self.find_missing_capabilities(device) | required.find_missing_capabilities(device):
            messages.append(f"needs a device with {_join_sorted(missing)}")
        return messages

    def find_missing_capabilities(self, device: DeviceInfo) -> set[str]:
        """Return the items of `device_features` and `extensions` that `device` lacks."""
        return (set(self.device_features) - device.features) | (set(self.extensions) - device.extensions)

    def _list_unsupported(self, required: "ParamsKey", ignore_layouts: bool) -> list[str]:
        # A field that defaults to the input's type or layout has no value if the key does not support that input.
        supports_dtype = all(dtype in self.dtypes for dtype in required.dtypes)
        comparisons: list[tuple[str, Collection[object] | None, Collection[object]]] = [
            ("type", required.dtypes, self.dtypes)
        ]
        if self.weight_dtypes or supports_dtype:
            comparisons.append(("weight type", required.weight_dtypes, self.weight_dtypes or required.dtypes))
        if self.out_dtypes or supports_dtype:
            comparisons.append(("output type", required.out_dtypes, self.out_dtypes or required.dtypes))
        if not ignore_layouts:
            comparisons.append(("layout", required.layouts, self.layouts))
            if self.out_layouts or all(layout in self.layouts for layout in required.layouts):
                comparisons.append(("output layout", required.out_layouts, self.out_layouts or required.layouts))
        comparisons.append(("spatial rank", required.ranks, self.ranks))
        unsupported = [
            f"{description} {_join_sorted(values)} (it takes {_join_sorted(supported) or 'none'})"
            for description, values, supported in comparisons
            if values and any(value not in supported for value in values)
        ]
        unsupported += [f"quantization {kind}" for kind in required.quantization if kind not in self.quantization]
        unsupported += [f"activation {kind}" for kind in required.activations if kind not in self.activations]
        if required.dilation and not self.dilation:
            unsupported.append("dilation")
        return unsupported + sorted(feature for feature in required.features if feature not in self.features)


def _join_sorted(values: Iterable[object]) -> str:
    return ", ".join(sorted(map(str, values)))
