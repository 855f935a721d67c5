"""Pooling in blocks of outputs, for buffers and images in any layout. See blocks.cl."""

from math import prod
from pathlib import Path

import clselect as cs

from .. import sliding_window
from ..common.keys import ALL_FLOAT_DTYPES, BYTE_DTYPES, get_output_args, make_key

# This kernel also iterates over the taps in the padding. These limits reject windows that are nearly all padding.
_BASE_TAP_LIMIT = 4096
_MAX_TAPS_PER_VALID_TAP = 16


class BlockPooling:
    """The kernel `<op>.blocks`, where `op` is "max_pool" or "avg_pool"."""

    def __init__(self, op: str) -> None:
        self.name = f"{op}.blocks"
        self._op = op

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return make_key(self._op, ALL_FLOAT_DTYPES | BYTE_DTYPES, cs.LAYOUTS, extra_features={"images"})

    @cs.hookimpl
    def validate(self, layer: cs.Pool) -> str | None:
        max_valid_taps = prod(map(min, layer.window, layer.spatial))
        max_taps = _BASE_TAP_LIMIT + _MAX_TAPS_PER_VALID_TAP * max_valid_taps
        if layer.tap_count > max_taps:
            return f"window must have at most {max_taps} taps for the input size {layer.spatial}, got {layer.window}"
        return None

    @cs.hookimpl
    def priority(self) -> float:
        return 4

    @cs.hookimpl
    def configs(self, layer: cs.Pool, device: cs.DeviceInfo) -> list[sliding_window.BlockConfig]:
        return sliding_window.rank_block_configs(layer, device)

    @cs.hookimpl
    def dispatch_data(
        self, layer: cs.Pool, device: cs.DeviceInfo, config: sliding_window.BlockConfig
    ) -> cs.DispatchData:
        launch = sliding_window.make_launch(
            layer,
            device,
            config,
            source=Path(__file__).with_suffix(".cl"),
            entry="pool_blocks",
            args=(*cs.with_offsets("x"), *get_output_args(layer)),
            defines={"X_TYPE_IS_SIGNED": layer.dtype == "int8"},
        )
        return cs.DispatchData(launches=[launch])
