"""Convolution with a padding mode, as a padding pass and then a sub-layer without padding."""

import clselect as cs

from ..common.keys import ALL_FLOAT_DTYPES, BYTE_DTYPES, make_key

_MAX_CPU_CHANNELS = 4
"""Up to this many input channels, a tap has too few multiply-adds to amortize the mapping of its coordinates."""


class Padded:
    """The kernel `conv.padded`. Through it, kernels without the feature "padding_mode" serve such layers too."""

    name = "conv.padded"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return make_key("conv", ALL_FLOAT_DTYPES | BYTE_DTYPES, cs.LAYOUTS, extra_features={"padding_mode"})

    @cs.hookimpl
    def validate(self, layer: cs.Conv) -> str | None:
        if not layer.maps_padding:
            return f"needs padding in a mode other than 'zeros', got {layer.padding} in {layer.padding_mode!r}"
        return None

    @cs.hookimpl
    def priority(self, layer: cs.Conv, device: cs.DeviceInfo) -> float:
        """Rank this kernel behind those that map coordinates while they load, unless mapping costs more than a pass."""
        has_few_channels = layer.groups == 1 and layer.channels <= _MAX_CPU_CHANNELS
        return 3.9 if device.is_cpu and has_few_channels else 9

    @cs.hookimpl
    def dispatch_data(self, layer: cs.Conv, device: cs.DeviceInfo) -> cs.DispatchData:
        channels_first = cs.TensorSpec((layer.batch, layer.channels, *layer.padded_spatial), layer.dtype)
        padded = channels_first.dense(layout=layer.layout)
        before = (0, 0, *(pad_begin for pad_begin, _ in layer.padding))
        launch = cs.copy_launch(
            "x", layer.operands["x"], "padded", padded, device, before=before, mode=layer.padding_mode
        )
        unpadded = layer.replace(input=padded, padding=0, padding_mode="zeros")
        operands = {name: name for name in layer.operands} | {"x": "padded"}
        return cs.DispatchData(
            launches=[launch, cs.SubLayer(unpadded, operands)],
            buffers={"padded": cs.Buffer(padded.extent, layer.dtype)},
        )
