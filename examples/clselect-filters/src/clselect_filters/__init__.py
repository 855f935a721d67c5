"""Convolutions with few output channels, as in image filters, vectorized along the width. See rows.cl."""

from pathlib import Path

import clselect as cs

MAX_OUT_CHANNELS = 4


class Rows:
    name = "filters.rows"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return cs.ParamsKey(
            op="conv",
            dtypes={"float32"},
            layouts={"NCHW"},
            dilation=True,
            features={"batch", "bias"},
            activations=cs.ACTIVATIONS,
        )

    @cs.hookimpl
    def validate(self, layer: cs.Conv) -> str | None:
        if layer.out_channels > MAX_OUT_CHANNELS:
            return f"out_channels must be at most {MAX_OUT_CHANNELS}, got {layer.out_channels}"
        return None

    @cs.hookimpl
    def priority(self, device: cs.DeviceInfo) -> float:
        return 1 if device.is_cpu else 20  # It is correct on a GPU, but no faster there.

    @cs.hookimpl
    def configs(self, device: cs.DeviceInfo) -> list[int]:
        """Return the lane counts, with the native vector width first."""
        return sorted((16, 8, 4), key=lambda lanes: lanes != device.vector_width)

    @cs.hookimpl
    def dispatch_data(self, layer: cs.Conv, device: cs.DeviceInfo, config: int) -> cs.DispatchData:
        height, width = layer.out_spatial
        launch = cs.launch_items(
            layer.batch * height * cs.ceil_div(width, config),
            device,
            source=Path(__file__).with_name("rows.cl"),
            entry="filter_rows",
            args=("x", "w", "y", "epilogue"),
            defines={"LANES": config},
        )
        return cs.DispatchData(launches=[launch])


KERNELS = [Rows()]
