"""The plugin class of the reference kernels, which support every valid layer and compute one output per item."""

from pathlib import Path

import clselect as cs

from .keys import get_output_args, make_reference_key


class Reference:
    """The kernel `<op>.reference`.

    Args:
        op: The operator's name.
        source: The OpenCL file. Its entry point is `<directory name>_reference`.
        input_args: The kernel's arguments that precede `y`.
        *extra_dtypes: Input types that it supports in addition to the floating-point and 8-bit types.
    """

    def __init__(
        self, op: str, source: Path, input_args: tuple[str, ...] = cs.with_offsets("x"), *extra_dtypes: str
    ) -> None:
        self.name = f"{op}.reference"
        self._key = make_reference_key(op, *extra_dtypes)
        self._source = source
        self._input_args = input_args

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return self._key

    @cs.hookimpl
    def priority(self) -> float:
        return cs.REFERENCE_PRIORITY

    @cs.hookimpl
    def dispatch_data(self, layer: cs.Layer, device: cs.DeviceInfo) -> cs.DispatchData:
        launch = cs.launch_items(
            layer.operands["y"].size,
            device,
            source=self._source,
            entry=f"{self._source.parent.name}_reference",
            args=(*self._input_args, *get_output_args(layer)),
            defines={},
        )
        return cs.DispatchData(launches=[launch])
