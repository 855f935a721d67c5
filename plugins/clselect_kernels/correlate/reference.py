"""The reference correlation. See reference.cl."""

from pathlib import Path

import clselect as cs

from ..filtering.keys import make_filter_key
from ..filtering.problem import create_problem


class CorrelateReference:
    """The kernel `correlate.reference`."""

    name = "correlate.reference"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return make_filter_key("correlate", cs.DTYPES, extra_features={"large", "empty"})

    @cs.hookimpl
    def priority(self) -> float:
        return cs.REFERENCE_PRIORITY

    @cs.hookimpl
    def dispatch_data(self, layer: cs.Correlate, device: cs.DeviceInfo) -> cs.DispatchData:
        problem = create_problem(layer)
        launch = cs.launch_items(
            layer.operands["y"].size,
            device,
            source=Path(__file__).with_suffix(".cl"),
            entry="correlate_reference",
            args=(*cs.with_offsets("x"), "w", *problem.output_args),
            defines=problem.make_defines(lanes=1),
        )
        return cs.DispatchData(launches=[launch])
