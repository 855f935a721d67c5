"""Direct filtering of planes. See direct.cl."""

from pathlib import Path

import clselect as cs

from .keys import make_filter_key
from .problem import FilterLayer, Problem, create_problem
from .tiling import TileConfig, list_tile_configs, select_tiling

PREFERRED_PRIORITY = 2.8
_FALLBACK_PRIORITY = 8.8

_FEW_CHANNELS = 4  # These leave most of a vector of channels empty.
_MAX_OUTPUTS_PER_GROUP = 16
_MAX_STRIDED_INPUT_CHANNELS = 32  # Each channel of an NHWC input is read in a pass of its own.
_MIN_TAPS_FOR_PATCH_REUSE = 9
_MIN_GPU_TAPS = 25  # A smaller window is limited by memory bandwidth in any kernel.
_MIN_LARGE_WINDOW_TAPS = 81  # The depthwise kernel can no longer keep such a window in registers.
_MIN_TILE_UTILIZATION = 0.4

# The cost model of a CPU, in cycles for each vector of results.
_TAP_CYCLES = 0.53
_COPY_CYCLES = 14


class DirectFilter:
    """The kernel `<op>.direct`, where `op` is "correlate" or "conv"."""

    def __init__(self, op: str) -> None:
        self.name = f"{op}.direct"
        self._op = op

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return make_filter_key(self._op, cs.DTYPES)

    @cs.hookimpl
    def validate(self, layer: FilterLayer) -> str | None:
        problem = create_problem(layer)
        inputs, outputs = problem.inputs_per_group, problem.outputs_per_group
        if outputs > _MAX_OUTPUTS_PER_GROUP or min(inputs, outputs) > _FEW_CHANNELS:
            return (
                f"a group must have at most {_MAX_OUTPUTS_PER_GROUP} output channels, and at most {_FEW_CHANNELS} "
                f"input or output channels, got {inputs} inputs and {outputs} outputs"
            )
        return None

    @cs.hookimpl
    def priority(self, layer: FilterLayer, device: cs.DeviceInfo) -> float:
        is_preferred = isinstance(layer, cs.Correlate) or _is_faster_than_channel_vectors(layer, device)
        return PREFERRED_PRIORITY if is_preferred else _FALLBACK_PRIORITY

    @cs.hookimpl
    def configs(self, layer: FilterLayer, device: cs.DeviceInfo) -> list[TileConfig]:
        return list_tile_configs(create_problem(layer, tiles_unfiltered_axes=True), device)

    @cs.hookimpl
    def dispatch_data(self, layer: FilterLayer, device: cs.DeviceInfo, config: TileConfig) -> cs.DispatchData:
        problem = create_problem(layer, tiles_unfiltered_axes=True)
        tiling = select_tiling(problem, device, config)
        group_size = tiling.group_w * tiling.group_h
        launch = cs.Launch(
            source=Path(__file__).with_suffix(".cl"),
            entry="filter_direct",
            args=(*cs.with_offsets("x"), "w", *problem.output_args),
            defines=tiling.make_defines(),
            global_size=(tiling.block_count * group_size,),
            local_size=(group_size,),
            local_memory=tiling.local_bytes,
        )
        return cs.DispatchData(launches=[launch])


def _is_faster_than_channel_vectors(layer: cs.Conv, device: cs.DeviceInfo) -> bool:
    """Return whether this kernel is expected to outperform the depthwise and implicit-GEMM kernels."""
    problem = create_problem(layer)
    if select_tiling(problem, device, list_tile_configs(problem, device)[0]).utilization < _MIN_TILE_UTILIZATION:
        return False
    is_planar = layer.layout == layer.out_layout == "NCHW"
    has_few_channels = max(layer.channels, layer.out_channels) <= _FEW_CHANNELS
    if problem.inputs_per_group == 1 and layer.tap_count >= _MIN_LARGE_WINDOW_TAPS:
        return has_few_channels or is_planar or (device.is_cpu and problem.outputs_per_group <= _FEW_CHANNELS)
    if not device.is_cpu:
        return has_few_channels and layer.tap_count >= _MIN_GPU_TAPS
    if has_few_channels:
        return True
    has_cheap_inputs = is_planar or layer.channels <= _MAX_STRIDED_INPUT_CHANNELS
    return layer.out_channels <= _FEW_CHANNELS and has_cheap_inputs and layer.tap_count >= _MIN_TAPS_FOR_PATCH_REUSE


def estimate_direct_cycles(problem: Problem, device: cs.DeviceInfo) -> float:
    """Return the time of direct filtering on a CPU."""
    vector_count = problem.layer.operands["y"].size / problem.get_lanes(device)
    return vector_count * (_TAP_CYCLES * problem.layer.reduction_length + _COPY_CYCLES) / device.compute_units
