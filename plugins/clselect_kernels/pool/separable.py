"""Pooling with a large window as one sub-layer for each axis.

A maximum of maxima is the maximum, and keeps NaN. A mean of means is the mean, because the number of counted elements
is a product of one count for each axis.
"""

from math import prod

import clselect as cs

from ..common.keys import ALL_FLOAT_DTYPES, BYTE_DTYPES, make_key

_STORE_COST_IN_TAPS = 6
_LAUNCH_COST_IN_TAPS = {"cpu": 1e6, "gpu": 3e7}
_PREFERRED_PRIORITY = 3.5  # Between those of the global kernel and the block kernel.
_FALLBACK_PRIORITY = 8


class SeparablePooling:
    """The kernel `<op>.separable`, where `op` is "max_pool" or "avg_pool"."""

    def __init__(self, op: str) -> None:
        self.name = f"{op}.separable"
        self._op = op

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        dtypes = ALL_FLOAT_DTYPES | BYTE_DTYPES if self._op == "max_pool" else ALL_FLOAT_DTYPES
        return make_key(self._op, dtypes, cs.LAYOUTS, excluded_features={"indices"}, ranks=(2, 3))

    @cs.hookimpl
    def validate(self, layer: cs.Pool) -> str | None:
        return validate_separable_window(layer)

    @cs.hookimpl
    def priority(self, layer: cs.Pool, device: cs.DeviceInfo) -> float:
        costs = [each.operation_count + _STORE_COST_IN_TAPS * prod(each.output) for each in _split_into_passes(layer)]
        return select_separable_priority(layer, device, costs)

    @cs.hookimpl
    def dispatch_data(self, layer: cs.Pool) -> cs.DispatchData:
        *inner_passes, last_pass = _split_into_passes(layer)
        launches, buffers, source = [], {}, "x"
        for index, each in enumerate(inner_passes):
            target = f"pass_{index}"
            buffers[target] = cs.Buffer(each.operands["y"].extent, each.out_dtype)
            launches.append(cs.SubLayer(each, {"x": source, "y": target}))
            source = target
        launches.append(cs.SubLayer(last_pass, {"x": source, "y": "y", "residual": "residual"}))
        return cs.DispatchData(launches=launches, buffers=buffers)


def validate_separable_window(layer: cs.Pool) -> str | None:
    """Return the reason why the window of `layer` cannot be split into passes, or None."""
    if sum(size > 1 for size in layer.window) < 2:
        return f"window must be longer than 1 along at least two axes, got {layer.window}"
    return None


def select_separable_priority(layer: cs.Pool, device: cs.DeviceInfo, pass_costs: list[int]) -> float:
    """Return a priority ahead of the block kernel's if passes of `pass_costs` taps each are estimated to be faster."""
    launch_cost = _LAUNCH_COST_IN_TAPS["cpu" if device.is_cpu else "gpu"]
    is_faster = sum(pass_costs) + (len(pass_costs) - 1) * launch_cost < layer.operation_count
    return _PREFERRED_PRIORITY if is_faster else _FALLBACK_PRIORITY


def _split_into_passes(layer: cs.Pool) -> list[cs.Pool]:
    """Return a layer for each axis that has a window, innermost first, which keeps the first of equal maxima."""
    *inner_axes, last_axis = [axis for axis in reversed(range(layer.rank)) if layer.window[axis] > 1]
    has_inexact_result = isinstance(layer, cs.AvgPool) and layer.dtype != "float64"
    intermediate_options = {
        "out_dtype": "float32" if has_inexact_result else layer.dtype,
        "out_layout": layer.layout,
        "activation": None,
        "residual": False,
        "post_ops": (),
    }
    passes, spec = [], layer.operands["x"]
    for axis in inner_axes:
        passes.append(_restrict_to_axes(layer, {axis}, input=spec, views=(), **intermediate_options))
        spec = passes[-1].operands["y"]
    # The last pass also applies the strides of the axes whose window is 1.
    last_axes = {last_axis, *(axis for axis in range(layer.rank) if layer.window[axis] == 1)}
    return [*passes, _restrict_to_axes(layer, last_axes, input=spec)]


def _restrict_to_axes(layer: cs.Pool, axes: set[int], **changes: object) -> cs.Pool:
    """Return `layer` with `changes`, and as the identity along every spatial axis that is not in `axes`."""
    for name, identity in {"window": 1, "stride": 1, "dilation": 1, "padding": (0, 0)}.items():
        changes[name] = [value if axis in axes else identity for axis, value in enumerate(getattr(layer, name))]
    return layer.replace(**changes)
