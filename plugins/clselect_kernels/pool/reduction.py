"""Global pooling as a parallel reduction. See reduction.cl."""

from math import gcd
from pathlib import Path
from typing import NamedTuple

import clselect as cs

from ..common.keys import ALL_FLOAT_DTYPES, BYTE_DTYPES, get_output_args, make_key
from ..common.vectors import MAX_LANES, get_accumulator_dtype, get_channel_alignment, get_max_channel_lanes

_MAX_GROUP_SIZE = 256
_ACCUMULATOR_COUNT = 4
_TARGET_WORK_ITEMS_PER_COMPUTE_UNIT = 512
_MIN_COALESCED_WORK_ITEMS = 32  # Work-items per reduction for which spatial loads cover whole cache lines.
_MIN_VECTORS_PER_WORK_ITEM = 2
_ALTERNATIVE_WORK_ITEM_COUNTS = (1, 8, 32, 64)
_INDEX_BYTES = 4


class ReductionConfig(NamedTuple):
    """The shape of a work-group."""

    work_items_per_reduction: int
    reductions_per_group: int


class _Vectorization(NamedTuple):
    is_spatial: bool
    """Whether the lanes are adjacent taps of one channel, as opposed to adjacent channels of one tap."""
    lanes: int

    @property
    def output_lanes(self) -> int:
        """The number of channels that one reduction computes."""
        return 1 if self.is_spatial else self.lanes


class GlobalPooling:
    """The kernel `<op>.global`, where `op` is "max_pool" or "avg_pool"."""

    def __init__(self, op: str) -> None:
        self.name = f"{op}.global"
        self._op = op

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        dtypes = ALL_FLOAT_DTYPES | BYTE_DTYPES
        return make_key(self._op, dtypes, cs.LAYOUTS, excluded_features={"padding"}, dilation=False)

    @cs.hookimpl
    def validate(self, layer: cs.Pool) -> str | None:
        return None if layer.is_global else f"window must equal the input size {layer.spatial}, got {layer.window}"

    @cs.hookimpl
    def priority(self) -> float:
        return 3

    @cs.hookimpl
    def configs(self, layer: cs.Pool, device: cs.DeviceInfo) -> list[ReductionConfig]:
        vectorization = _select_vectorization(layer, device)
        local_bytes_per_work_item = (get_accumulator_dtype(layer).itemsize + _INDEX_BYTES) * vectorization.output_lanes
        max_group_size = min(_MAX_GROUP_SIZE, device.work_group_limit, device.local_memory // local_bytes_per_work_item)
        group_size = cs.round_down_to_power_of_two(max_group_size)
        default_count = _select_work_items_per_reduction(layer, device, vectorization, group_size)
        work_item_counts = sorted({default_count, *_ALTERNATIVE_WORK_ITEM_COUNTS}, key=lambda n: n != default_count)
        configs = [ReductionConfig(count, group_size // count) for count in work_item_counts if count <= group_size]
        return [ReductionConfig(1, 1), *configs] if device.is_cpu else configs

    @cs.hookimpl
    def dispatch_data(self, layer: cs.Pool, device: cs.DeviceInfo, config: ReductionConfig) -> cs.DispatchData:
        vectorization = _select_vectorization(layer, device)
        group_size = config.work_items_per_reduction * config.reductions_per_group
        group_count = cs.ceil_div(_count_reductions(layer, vectorization), config.reductions_per_group)
        local_memory = 0
        if config.work_items_per_reduction > 1:
            index_bytes = _INDEX_BYTES if "indices" in layer.operands else 0
            bytes_per_lane = get_accumulator_dtype(layer).itemsize + index_bytes
            local_memory = bytes_per_lane * vectorization.output_lanes * group_size
        launch = cs.Launch(
            source=Path(__file__).with_suffix(".cl"),
            entry="pool_reduction",
            args=(*cs.with_offsets("x"), *get_output_args(layer)),
            defines={
                "VECTORIZE_SPATIAL": vectorization.is_spatial,
                "LANES": vectorization.lanes,
                "ALIGNED_LANES": 0 if device.is_cpu else vectorization.lanes,
                "ACCUMULATOR_COUNT": _ACCUMULATOR_COUNT,
                "WORK_ITEMS_PER_REDUCTION": config.work_items_per_reduction,
                "REDUCTIONS_PER_GROUP": config.reductions_per_group,
                "TAP_MAP": _make_tap_map(layer),
            },
            global_size=(group_count * group_size,),
            local_size=(group_size,),
            local_memory=local_memory,
        )
        return cs.DispatchData(launches=[launch])


def _select_work_items_per_reduction(
    layer: cs.Pool, device: cs.DeviceInfo, vectorization: _Vectorization, group_size: int
) -> int:
    """Return a count that occupies the device, keeps loads coalesced, and leaves each work-item several loads."""
    count = _TARGET_WORK_ITEMS_PER_COMPUTE_UNIT * device.compute_units // _count_reductions(layer, vectorization)
    if vectorization.is_spatial:
        vector_count = layer.tap_count // vectorization.lanes
        count = max(count, vector_count // _ACCUMULATOR_COUNT, _MIN_COALESCED_WORK_ITEMS)
        max_count = group_size
    else:
        vector_count = layer.tap_count
        max_count = group_size // 2
    count = min(count, vector_count // _MIN_VECTORS_PER_WORK_ITEM, max_count)
    return cs.round_down_to_power_of_two(max(count, 1))


def _count_reductions(layer: cs.Pool, vectorization: _Vectorization) -> int:
    return layer.batch * cs.ceil_div(layer.channels, vectorization.output_lanes)


def _make_tap_map(layer: cs.Pool) -> tuple[int, ...]:
    return cs.make_index_map(layer.spatial, layer.operands["x"].logical_strides[2:])


def _select_vectorization(layer: cs.Pool, device: cs.DeviceInfo) -> _Vectorization:
    x, y = layer.operands["x"], layer.operands["y"]
    plane_is_contiguous = _make_tap_map(layer)[:2] == (0, 1)  # The spatial axes collapse to one axis of pitch 1.
    if plane_is_contiguous:
        planes = x.strided((*x.logical_shape[:2], layer.tap_count), (*x.logical_strides[:2], 1))
        lanes = MAX_LANES if device.is_cpu else gcd(planes.get_aligned_lanes(-1), layer.tap_count)
        return _Vectorization(is_spatial=True, lanes=lanes)
    lanes = get_max_channel_lanes(x, y)
    if not device.is_cpu:
        lanes = min(lanes, get_channel_alignment(x))
    return _Vectorization(is_spatial=False, lanes=lanes)
