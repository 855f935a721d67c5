"""The operator-independent description of an implicit GEMM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import gcd, prod
from typing import NamedTuple

import clselect as cs

from .phases import Phases

IndexMap = tuple[int, ...]
"""A result of `cs.make_index_map`: (size, pitch) pairs, innermost first. The outermost size is 0, for unbounded."""


class WindowAxis(NamedTuple):
    """The sliding window along one spatial axis."""

    input_size: int = 1
    output_size: int = 1
    window_size: int = 1
    stride: int = 1
    dilation: int = 1
    pad_begin: int = 0

    @property
    def extent(self) -> int:
        """The number of elements from the start of the first window to the end of the last."""
        return (self.output_size - 1) * self.stride + (self.window_size - 1) * self.dilation + 1

    @property
    def pad_end(self) -> int:
        """The number of elements that the last window reads beyond the input."""
        return max(self.extent - self.pad_begin - self.input_size, 0)

    @property
    def is_padded(self) -> bool:
        """Whether any window reads outside the input."""
        return self.pad_begin != 0 or self.extent > self.input_size


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """Grouped matrix products whose A operand is gathered through a sliding window.

    In each group, result[row, column] is the sum over taps and channels of
    a[row + tap, channel] * b[column, tap, channel]. In GEMM terms, M is `row_count`, N is `column_count` and K is
    `tap_count * channel_count`. Below, `*groups` and `*images` are each zero or more axes.

    Problems compare and hash by identity, so they are cheap cache keys.

    Attributes:
        layer: The source of the dtypes, the quantization scheme and the epilogue.
        group_shape: The sizes of `*groups`.
        axes: The window along depth, height and width.
        a: A view with axes (*groups, *images, depth, height, width, channels).
        b: A view with axes (*groups, columns, taps, channels).
        results: Views with axes (*groups, *images, output depth, output height, output width, columns), by operand
            name: "y", and the epilogue inputs "c" and "residual" if present.
        reduction_length: The number of products per output element, without padded channels or merged groups.
        b_is_constant: Whether the plan binds `b`, so that it is packed once and not on each call.
        has_spatial_axes: False if `a` is a batch of plain matrices.
        has_channel_groups: Whether the groups partition the input and output channels. Otherwise they are a batch.
        has_per_column_epilogue: Whether the epilogue may read parameters that are indexed by column.
        a_name: The operand or buffer that `a` views.
        b_name: The operand that `b` views.
        staging_launches: The launches that write `a`, if it is a copy of an operand.
        staging_buffers: The buffers that those launches write.
        padding_mode: What windows read outside `a`: one of `cs.PADDING_MODES`.
        is_transposed: Whether the operands are swapped, so that the rows are the layer's columns.
        phases: For a transposed convolution, its output phases. Each repeats all groups, and `axes`, `b` and
            `results` describe the largest one.
    """

    layer: cs.Layer
    group_shape: tuple[int, ...]
    axes: tuple[WindowAxis, WindowAxis, WindowAxis]
    a: cs.TensorSpec
    b: cs.TensorSpec
    results: Mapping[str, cs.TensorSpec]
    reduction_length: int
    b_is_constant: bool
    has_spatial_axes: bool
    has_channel_groups: bool
    has_per_column_epilogue: bool
    a_name: str = "x"
    b_name: str = "w"
    staging_launches: tuple[cs.Launch, ...] = ()
    staging_buffers: Mapping[str, cs.Buffer] = field(default_factory=dict)
    padding_mode: str = "zeros"
    is_transposed: bool = False
    phases: Phases | None = None

    @property
    def group_rank(self) -> int:
        """The number of group axes."""
        return len(self.group_shape)

    @property
    def groups_per_phase(self) -> int:
        return prod(self.group_shape)

    @property
    def phase_count(self) -> int:
        return prod(self.phases.shape) if self.phases else 1

    @property
    def group_count(self) -> int:
        """The number of matrix products."""
        return self.phase_count * self.groups_per_phase

    @property
    def subfilter_count(self) -> int:
        """The number of matrices that `b` has for each group."""
        return self.phases.subfilter_count if self.phases else 1

    @property
    def has_variable_tap_count(self) -> bool:
        """Whether some phases have fewer than `tap_count` taps."""
        return self.phases is not None and self.phases.has_variable_tap_count

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The sizes of the axes that are flattened into rows: the images and the output pixels."""
        return self.results["y"].shape[self.group_rank : -1]

    @cached_property
    def row_count(self) -> int:
        return prod(self.row_shape)

    @property
    def column_count(self) -> int:
        return self.results["y"].shape[-1]

    @property
    def channel_count(self) -> int:
        return self.a.shape[-1]

    @cached_property
    def tap_count(self) -> int:
        return prod(axis.window_size for axis in self.axes)

    @cached_property
    def is_padded(self) -> bool:
        """Whether any window reads outside `a`."""
        if self.phases:
            return any(axis.is_padded for axis in self.phases.axes)
        return any(axis.is_padded for axis in self.axes)

    @property
    def maps_padding(self) -> bool:
        """Whether any window reads padding that stands for elements of `a`."""
        return self.padding_mode != "zeros" and self.is_padded

    @cached_property
    def a_row_map(self) -> IndexMap:
        """The map from a row to the offset of its window in `a`."""
        image_pitches = self.a.strides[self.group_rank : -4]
        window_pitches = [axis.stride * pitch for axis, pitch in zip(self.axes, self.a.strides[-4:-1], strict=True)]
        return cs.make_index_map(self.row_shape, (*image_pitches, *window_pitches))

    @cached_property
    def has_uniform_row_pitch(self) -> bool:
        """Whether the windows of all rows are evenly spaced in `a`."""
        return is_linear_map(self.a_row_map)

    @cached_property
    def unique_b(self) -> cs.TensorSpec:
        """`b` with size 1 on each broadcast group axis."""
        return collapse_broadcast_axes(self.b, self.group_rank)

    @cached_property
    def segment_rows(self) -> int:
        """The length of the aligned segments of rows that have a constant pitch in every result."""
        return min(self.get_result_row_map(name)[0] or self.row_count for name in self.results)

    @property
    def stores_along_rows(self) -> bool:
        """Whether the rows of the output are contiguous, as in NCHW, and its columns are not."""
        has_contiguous_columns = self.results["y"].strides[-1] == 1 and self.column_count != 1
        return not has_contiguous_columns and self.get_result_row_pitch("y") == 1

    def get_result_row_map(self, name: str) -> IndexMap:
        """Return the map from a row to its offset in the result `name`."""
        return cs.make_index_map(self.row_shape, self.results[name].strides[self.group_rank : -1])

    def get_result_row_pitch(self, name: str) -> int:
        """Return the pitch between the rows of one segment in the result `name`."""
        return self.get_result_row_map(name)[1]

    def get_result_row_lanes(self, name: str) -> int:
        """Return the width of the widest aligned vector of contiguous rows in the result `name`."""
        spec = self.results[name]
        _, row_pitch, *outer_map = self.get_result_row_map(name)
        if row_pitch != 1:
            return 1
        column_pitch = spec.strides[-1] if self.column_count > 1 else 0
        other_pitches = (*spec.strides[: self.group_rank], *outer_map[1::2], column_pitch)
        return gcd(max(spec.alignment // spec.itemsize, 1), self.segment_rows, *other_pitches)

    def can_vectorize_channels(self, lanes: int) -> bool:
        """Return whether `a` consists of full, aligned vectors of `lanes` channels."""
        return self.channel_count % lanes == 0 and self.a.get_aligned_lanes(-1) >= lanes


def is_linear_map(index_map: IndexMap) -> bool:
    """Return whether `index_map` is a multiplication by one pitch."""
    return index_map[0] == 0


def collapse_broadcast_axes(spec: cs.TensorSpec, axis_count: int) -> cs.TensorSpec:
    """Return `spec` with size 1 on each of its first `axis_count` axes that has pitch 0."""
    shape = list(spec.shape)
    for axis in range(axis_count):
        if spec.strides[axis] == 0:
            shape[axis] = 1
    return spec.strided(shape, spec.strides)


def broadcast_leading_axes(spec: cs.TensorSpec, shape: Sequence[int]) -> cs.TensorSpec:
    """Return `spec` broadcast to `shape`. The last axis keeps its pitch."""
    pitches = [pitch if size > 1 else 0 for size, pitch in zip(spec.shape[:-1], spec.strides[:-1], strict=True)]
    return spec.strided(shape, (*pitches, spec.strides[-1]))
