"""The plugin for vectors.cl, which is also the reference kernel with one element for each item."""

from math import gcd, prod
from pathlib import Path

import clselect as cs

from ..common.vectors import GPU_LOAD_BYTES, MAX_LANES, WORD_BYTES

_WORD_TYPES = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}
_CPU_VECTOR_BYTES = 64
_MAX_VECTOR_COUNT = 4
_MIN_GPU_ITEMS_PER_SEGMENT = 8  # Adjacent work-items then cover a 128-byte cache line.
_MIN_GPU_ITEMS_PER_UNIT = 2048


class GatherKernel:
    """The kernel `gather.vectors`, or `gather.reference`."""

    def __init__(self, is_reference: bool) -> None:
        self.name = "gather.reference" if is_reference else "gather.vectors"
        self._is_reference = is_reference

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        features = {"views", "large", *cs.Gather.operator_features}
        return cs.ParamsKey(
            "gather", dtypes=cs.DTYPES, features=features | {"empty"} if self._is_reference else features
        )

    @cs.hookimpl
    def priority(self) -> float:
        return cs.REFERENCE_PRIORITY if self._is_reference else 4

    @cs.hookimpl
    def dispatch_data(self, layer: cs.Gather, device: cs.DeviceInfo) -> cs.DispatchData:
        x, y = layer.operands["x"], layer.operands["y"]
        pitches = {name: layer.get_pitches(name) for name in layer.operands}
        outer_axes, segment_length, steps = _split_segment(layer.output, pitches)
        outer_sizes = [layer.output[axis] for axis in outer_axes]
        outer_pitches = {name: [pitches[name][axis] for axis in outer_axes] for name in pitches}
        indexed_pitches = [x.strides[axis] for axis in layer.indexed_axes]
        aligned_lanes = {
            "x": gcd(x.alignment // x.itemsize, *outer_pitches["x"], *indexed_pitches),
            "y": gcd(y.alignment // y.itemsize, *outer_pitches["y"]),
        }

        # Small elements of contiguous segments are copied as 32-bit words.
        word_length = 1
        if not self._is_reference and steps == {"x": 1, "indices": 0, "y": 1}:
            word_length = gcd(max(WORD_BYTES // x.itemsize, 1), segment_length, *aligned_lanes.values())
        word_bytes, segment_length = word_length * x.itemsize, segment_length // word_length
        lanes, vector_count = self._select_tile(device, word_bytes, segment_length, prod(outer_sizes))
        defines: cs.Defines = {
            "WORD": _WORD_TYPES[word_bytes],
            "WORD_SHIFT": word_length.bit_length() - 1,
            "LANES": lanes,
            "VECTOR_COUNT": vector_count,
            "INTERLEAVED": not device.is_cpu,
            "SEGMENT_LENGTH": segment_length,
            "TUPLE_LENGTH": len(layer.indexed_axes),
            "TUPLE_PITCH": layer.operands["indices"].strides[-1] if layer.mode == "tuples" else 0,
            "INDEXED_SIZES": tuple(layer.input[axis] for axis in layer.indexed_axes),
            "INDEXED_PITCHES": tuple(pitch // word_length for pitch in indexed_pitches),
            "INDICES_MAP": cs.make_index_map(outer_sizes, outer_pitches["indices"]),
            **{f"{name.upper()}_STEP": step for name, step in steps.items()},
        }
        for name, element_count in aligned_lanes.items():
            word_pitches = [pitch // word_length for pitch in outer_pitches[name]]
            defines[f"{name.upper()}_MAP"] = cs.make_index_map(outer_sizes, word_pitches)
            defines[f"{name.upper()}_LANES"] = element_count // word_length
        launch = cs.launch_items(
            prod(outer_sizes) * cs.ceil_div(segment_length, lanes * vector_count),
            device,
            source=Path(__file__).with_suffix(".cl"),
            entry="gather",
            args=cs.with_offsets("x", "indices", "y"),
            defines=defines,
        )
        return cs.DispatchData(launches=[launch])

    def _select_tile(self, device: cs.DeviceInfo, word_bytes: int, length: int, segment_count: int) -> tuple[int, int]:
        """Return the lanes of a vector and the vectors of an item, for segments of `length` words."""
        if self._is_reference:
            return 1, 1
        vector_bytes = _CPU_VECTOR_BYTES if device.is_cpu else GPU_LOAD_BYTES
        lanes = min(vector_bytes // word_bytes, MAX_LANES, cs.round_down_to_power_of_two(length))
        limit = segment_vectors = cs.ceil_div(length, lanes)
        if not device.is_cpu:
            min_item_count = _MIN_GPU_ITEMS_PER_UNIT * device.compute_units
            limit = min(limit // _MIN_GPU_ITEMS_PER_SEGMENT, segment_count * segment_vectors // min_item_count)
        return lanes, cs.round_down_to_power_of_two(min(max(limit, 1), _MAX_VECTOR_COUNT))


def _split_segment(
    shape: tuple[int, ...], pitches: dict[str, tuple[int, ...]]
) -> tuple[list[int], int, dict[str, int]]:
    """Return the axes outside a segment in the memory order of "y", a segment's length, and each stride within it."""
    axes = sorted((axis for axis, size in enumerate(shape) if size > 1), key=lambda axis: -abs(pitches["y"][axis]))
    steps = {name: pitches[name][axes[-1]] if axes else 0 for name in pitches}
    length = 1
    while axes and all(pitches[name][axes[-1]] == step * length for name, step in steps.items()):
        length *= shape[axes.pop()]
    return axes, length, steps
