"""Integer average pooling with a large window, as exact sums along one axis at a time. See running_sums.cl."""

from math import prod
from pathlib import Path

import clselect as cs

from ..common.keys import BYTE_DTYPES, get_output_args, make_key
from .separable import select_separable_priority, validate_separable_window

_SEGMENT_LENGTHS = {"cpu": 128, "gpu": 16}
_ELEMENT_COST_IN_TAPS = 24  # This kernel is scalar, whereas the block kernel has vectors.


class RunningSumPooling:
    """The kernel `avg_pool.running_sums`. Sub-layers cannot compute an integer average, since each would round."""

    name = "avg_pool.running_sums"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        clamps = {"relu", "relu6", "clamp"}
        return make_key(
            "avg_pool", BYTE_DTYPES, cs.LAYOUTS, excluded_features={"residual"}, activations=clamps, ranks=(2, 3)
        )

    @cs.hookimpl
    def validate(self, layer: cs.AvgPool) -> str | None:
        return validate_separable_window(layer)

    @cs.hookimpl
    def priority(self, layer: cs.AvgPool, device: cs.DeviceInfo) -> float:
        costs = []
        for axis in range(layer.rank):
            load_count = 2 * layer.stride[axis] if _has_running_sum(layer, axis) else layer.window[axis]
            element_count = layer.batch * layer.channels * prod(_get_spatial_after(layer, axis + 1))
            costs.append(_ELEMENT_COST_IN_TAPS * load_count * element_count)
        return select_separable_priority(layer, device, costs)

    @cs.hookimpl
    def dispatch_data(self, layer: cs.AvgPool, device: cs.DeviceInfo) -> cs.DispatchData:
        launches, buffers, source = [], {}, "x"
        plane_count = layer.batch * layer.channels
        segment_length = _SEGMENT_LENGTHS["cpu" if device.is_cpu else "gpu"]
        for axis in range(layer.rank):
            target, sizes = f"sums_{axis}", _get_spatial_after(layer, axis + 1)
            is_last_pass = axis == layer.rank - 1
            if not is_last_pass:
                buffers[target] = cs.Buffer(plane_count * prod(sizes), "int32")
            launch = cs.launch_items(
                plane_count * prod(sizes) // sizes[axis] * cs.ceil_div(sizes[axis], segment_length),
                device,
                source=Path(__file__).with_suffix(".cl"),
                entry="sum_windows",
                args=(*cs.with_offsets(source), *(get_output_args(layer) if is_last_pass else [target])),
                defines={
                    "AXIS": axis + 3 - layer.rank,
                    "WINDOW": layer.window[axis],
                    "STRIDE": layer.stride[axis],
                    "DILATION": layer.dilation[axis],
                    "PAD_BEGIN": layer.padding[axis][0],
                    "SOURCE_SIZES": cs.pad_to_three_axes(_get_spatial_after(layer, axis), 1),
                    "TARGET_SIZES": cs.pad_to_three_axes(sizes, 1),
                    "SEGMENT_LENGTH": segment_length,
                    "HAS_RUNNING_SUM": _has_running_sum(layer, axis),
                    "IS_FIRST_PASS": axis == 0,
                    "IS_LAST_PASS": is_last_pass,
                },
            )
            launches.append(launch)
            source = target
        return cs.DispatchData(launches=launches, buffers=buffers)


def _has_running_sum(layer: cs.AvgPool, axis: int) -> bool:
    return layer.dilation[axis] == 1 and 2 * layer.stride[axis] < layer.window[axis]


def _get_spatial_after(layer: cs.AvgPool, pass_count: int) -> tuple[int, ...]:
    return layer.out_spatial[:pass_count] + layer.spatial[pass_count:]
