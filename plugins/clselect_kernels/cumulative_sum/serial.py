"""The plugin for serial.cl, which is also the reference kernel with one lane."""

from pathlib import Path

import clselect as cs

from ..common import strided_axes
from ..common.keys import ALL_FLOAT_DTYPES
from ..common.vectors import MAX_LANES


class CumulativeSumKernel:
    """The kernel `cumulative_sum.serial`, or `cumulative_sum.reference`."""

    def __init__(self, is_reference: bool) -> None:
        self.name = "cumulative_sum.reference" if is_reference else "cumulative_sum.serial"
        self._is_reference = is_reference

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        dtypes = ALL_FLOAT_DTYPES | {"int32", "uint32", "int64", "uint64"}
        features = {"views", *cs.CumulativeSum.operator_features}
        if self._is_reference:
            features |= {"large", "empty"}
        return cs.ParamsKey("cumulative_sum", dtypes=dtypes, out_dtypes=dtypes, features=features)

    @cs.hookimpl
    def priority(self) -> float:
        return cs.REFERENCE_PRIORITY if self._is_reference else 4

    @cs.hookimpl
    def dispatch_data(self, layer: cs.CumulativeSum, device: cs.DeviceInfo) -> cs.DispatchData:
        specs = layer.operands
        axes = strided_axes.list_axes_in_memory_order(layer.input, {name: spec.strides for name, spec in specs.items()})
        row_axes = [axis for axis in axes if axis.number != layer.axis]
        segment_length = strided_axes.get_segment_length(row_axes, specs)
        uses_vectors = device.is_cpu and not self._is_reference and strided_axes.get_step(row_axes, "x") == 1
        lanes = min(MAX_LANES, cs.round_down_to_power_of_two(segment_length)) if uses_vectors else 1
        defines: cs.Defines = {
            "LANES": lanes,
            "SEGMENT_LENGTH": segment_length,
            "LENGTH": layer.reduction_length,
            "EXCLUSIVE": layer.exclusive,
            "REVERSE": layer.reverse,
        }
        for name, spec in specs.items():
            defines[f"{name.upper()}_ROWS"] = strided_axes.make_operand_map(row_axes, name)
            defines[f"{name.upper()}_STEP"] = strided_axes.get_step(row_axes, name)
            defines[f"{name.upper()}_AXIS_PITCH"] = spec.strides[layer.axis]
        launch = cs.launch_items(
            strided_axes.count_elements(row_axes) // segment_length * cs.ceil_div(segment_length, lanes),
            device,
            source=Path(__file__).with_suffix(".cl"),
            entry="cumulative_sum",
            args=cs.with_offsets("x", "y"),
            defines=defines,
        )
        return cs.DispatchData(launches=[launch])
