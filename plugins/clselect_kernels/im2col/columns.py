"""Vectorized im2col. See columns.cl."""

from itertools import product
from math import gcd
from pathlib import Path
from typing import NamedTuple

import clselect as cs

from ..common.keys import ALL_FLOAT_DTYPES, BYTE_DTYPES, get_output_args, make_key
from ..common.vectors import GPU_LOAD_BYTES, MAX_LANES, WORD_BYTES, get_channel_alignment

_UNSIGNED_TYPES = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}  # By size in bytes.
_ROWS_PER_ITEM = (4, 7, 8, 14, 16)
_CPU_GATHER_LANES = 4

# The fixed cost of an item, in units of one copied row. The negative value makes fewer rows per item rank first.
_NARROW_VECTOR_ITEM_COST = 6
_WIDE_VECTOR_ITEM_COST = -1


class ColumnsConfig(NamedTuple):
    """The tile of the output matrix that one item copies."""

    lanes: int
    """Adjacent columns."""
    rows_per_item: int
    """Consecutive output positions along the width."""


class Columns:
    """The kernel `im2col.columns`."""

    name = "im2col.columns"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return make_key("im2col", ALL_FLOAT_DTYPES | BYTE_DTYPES, cs.LAYOUTS, reorder="NCHW4c")

    @cs.hookimpl
    def priority(self) -> float:
        return 4

    @cs.hookimpl
    def configs(self, layer: cs.Im2Col, device: cs.DeviceInfo) -> list[ColumnsConfig]:
        lane_counts = _list_lane_counts(layer, device)
        vector_bytes = lane_counts[0] * layer.operands["y"].itemsize
        item_cost = _NARROW_VECTOR_ITEM_COST if vector_bytes < GPU_LOAD_BYTES else _WIDE_VECTOR_ITEM_COST

        def estimate_cost(row_count: int) -> float:
            return cs.round_up(layer.out_spatial[-1], row_count) * (1 + item_cost / row_count)

        row_counts = sorted(_ROWS_PER_ITEM, key=estimate_cost)
        configs = [ColumnsConfig(lanes, row_count) for lanes, row_count in product(lane_counts, row_counts)]
        return list(dict.fromkeys(configs))

    @cs.hookimpl
    def dispatch_data(self, layer: cs.Im2Col, device: cs.DeviceInfo, config: ColumnsConfig) -> cs.DispatchData:
        y = layer.operands["y"]
        column_count = y.shape[-1]
        output_width = layer.out_spatial[-1]
        image_row_count = y.size // (column_count * output_width)
        items_per_image_row = cs.ceil_div(output_width, config.rows_per_item) * cs.ceil_div(column_count, config.lanes)
        vector_bytes = config.lanes * y.itemsize
        word_bytes = max(min(vector_bytes, WORD_BYTES), y.itemsize)
        launch = cs.launch_items(
            image_row_count * items_per_image_row,
            device,
            source=Path(__file__).with_suffix(".cl"),
            entry="im2col_columns",
            args=(*cs.with_offsets("x"), *get_output_args(layer)),
            defines={
                "LANES": config.lanes,
                "ROWS_PER_ITEM": config.rows_per_item,
                "BITS_TYPE": _UNSIGNED_TYPES[y.itemsize],
                "WORD_TYPE": _UNSIGNED_TYPES[word_bytes],
                "WORD_COUNT": vector_bytes // word_bytes,
                "CONTIGUOUS_LANES": 1 < config.lanes <= _get_contiguous_lanes(layer, device),
                "ALIGNED_ACCESS": not device.is_cpu,
            },
        )
        return cs.DispatchData(launches=[launch])


def _list_lane_counts(layer: cs.Im2Col, device: cs.DeviceInfo) -> list[int]:
    """Return the default lane count and one alternative."""
    y = layer.operands["y"]
    contiguous_lanes = _get_contiguous_lanes(layer, device)
    if device.is_cpu:
        if contiguous_lanes >= _CPU_GATHER_LANES:
            return [contiguous_lanes, _CPU_GATHER_LANES]
        return [_CPU_GATHER_LANES, 1]
    store_lanes = gcd(y.shape[-1], y.get_aligned_lanes(-1))
    if contiguous_lanes * y.itemsize >= WORD_BYTES:
        return [gcd(store_lanes, contiguous_lanes), store_lanes]
    # Wide gathers are uncoalesced, so the default gathers one word.
    return [min(store_lanes, WORD_BYTES // y.itemsize), store_lanes]


def _get_contiguous_lanes(layer: cs.Im2Col, device: cs.DeviceInfo) -> int:
    """Return the widest vector of columns that is always contiguous in the input and, on a GPU, also aligned."""
    x = layer.operands["x"]
    if layer.bias_column or (layer.out_layout != "NHWC" and layer.tap_count > 1):
        return 1
    if not device.is_cpu:
        max_lanes = get_channel_alignment(x)
    elif x.block > 1:
        max_lanes = x.block
    else:
        max_lanes = MAX_LANES if x.logical_strides[1] == 1 else 1
    return gcd(layer.channels // layer.groups, max_lanes)
