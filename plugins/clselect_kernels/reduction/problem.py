"""Problem: a layer as kept and reduced axes in memory order, whatever its axis order and views."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import clselect as cs

from ..common import strided_axes
from ..common.strided_axes import Axis, count_elements

ReductionLayer: TypeAlias = cs.Reduce | cs.Normalization | cs.Softmax

CHANNEL = "channel"
"""The pseudo-operand whose offset is the channel of the epilogue table."""
_MIN_ROW_BYTES = 256  # Below this, segments that lie far apart waste memory bandwidth.
_MIN_DEFERRED_OUTER_LENGTH = 32  # Keeps the partial states much smaller than the input.


@dataclass(frozen=True)
class Problem:
    """The iteration space of a layer. Both lists of axes run from the outermost to the innermost in "x".

    Attributes:
        layer: The layer.
        kept: The axes that have one reduction for each index.
        reduced: The axes that a reduction runs over.
        reduces_rows: Whether the innermost axis is reduced. Otherwise adjacent elements belong to adjacent reductions.
        deferred_length: The size of the last of `kept` if the layer reduces that axis, and otherwise 1. Group
            normalization with channels last is such a case: each channel is reduced alone, and the merge pass
            combines the channels of a group.
    """

    layer: ReductionLayer
    kept: Sequence[Axis]
    reduced: Sequence[Axis]
    reduces_rows: bool
    deferred_length: int = 1

    @classmethod
    def from_layer(cls, layer: ReductionLayer) -> Self:
        """Return the problem of `layer`."""
        axes, reduced_indices = _list_axes(layer)
        kept = [axis for axis in axes if axis.number not in reduced_indices]
        reduced = [axis for axis in axes if axis.number in reduced_indices]
        if axes and axes[-1].number not in reduced_indices:
            return cls(layer, kept, reduced, reduces_rows=False)
        x = layer.operands["x"]
        is_short = x.size and len(reduced) > 1 and reduced[-1].size * x.itemsize < _MIN_ROW_BYTES
        is_interleaved = is_short and axes[-2].number not in reduced_indices
        if is_interleaved and count_elements(reduced[:-1]) >= _MIN_DEFERRED_OUTER_LENGTH:
            return cls(layer, [*kept, reduced[-1]], reduced[:-1], False, reduced[-1].size)
        return cls(layer, kept, reduced, reduces_rows=True)

    @property
    def kept_count(self) -> int:
        """The number of independent reductions over `reduced`."""
        return count_elements(self.kept)

    @property
    def reduced_count(self) -> int:
        """The number of elements in each of them."""
        return count_elements(self.reduced)

    @property
    def writes_elements(self) -> bool:
        """Whether "y" has an element for each element of "x", rather than for each reduction."""
        return not isinstance(self.layer, cs.Reduce)

    @property
    def names(self) -> list[str]:
        """The operands, and CHANNEL if the layer has an epilogue."""
        return [*self.layer.operands, CHANNEL] if isinstance(self.layer, cs.Normalization) else [*self.layer.operands]

    @property
    def vector_axes(self) -> Sequence[Axis]:
        """The axes that vectors run along: `reduced` or `kept`."""
        return self.reduced if self.reduces_rows else self.kept

    @property
    def segment_length(self) -> int:
        """The number of innermost elements within which every operand that is accessed in vectors has one pitch."""
        is_y_scalar = self.deferred_length > 1 and not self.writes_elements
        return strided_axes.get_segment_length(self.vector_axes, ["x"] if is_y_scalar else self.names)

    def get_aligned_lanes(self, name: str) -> int:
        """Return the lane count of the widest aligned vector of an operand."""
        other_axes = self.kept if self.reduces_rows else self.reduced
        spec = self.layer.operands[name]
        return strided_axes.get_aligned_lanes(spec, name, self.vector_axes, other_axes, self.segment_length)

    def has_dense_rows(self, name: str) -> bool:
        """Return whether the operand holds the rows one after another, without gaps."""
        dense_map = cs.make_index_map([self.kept_count * self.reduced_count], [1])
        axes = [*self.kept, *self.reduced]
        return self.reduces_rows and strided_axes.make_operand_map(axes, name) == dense_map


def _list_axes(layer: ReductionLayer) -> tuple[list[Axis], tuple[int, ...]]:
    """Return the axes in memory order, and the indices of the reduced ones."""
    rank = len(layer.input)
    pitches = {name: _get_broadcast_pitches(spec, rank) for name, spec in layer.operands.items()}
    if isinstance(layer, cs.Softmax):
        return strided_axes.list_axes_in_memory_order(layer.input, pitches), (layer.axis,)
    if isinstance(layer, cs.Reduce):
        if not layer.keepdims:
            kept_pitches = iter(layer.operands["y"].strides)
            pitches["y"] = [0 if axis in layer.axes else next(kept_pitches) for axis in range(rank)]
        return strided_axes.list_axes_in_memory_order(layer.input, pitches), layer.axes
    feature_axis = layer.feature_axis
    pitches[CHANNEL] = [int(layer.is_per_channel and axis == feature_axis) for axis in range(rank)]
    for values in pitches.values():
        values.insert(feature_axis, values[feature_axis] * layer.grouped_shape[feature_axis + 1])
    return strided_axes.list_axes_in_memory_order(layer.grouped_shape, pitches), layer.grouped_axes


def _get_broadcast_pitches(spec: cs.TensorSpec, rank: int) -> list[int]:
    pitches = [0 if size == 1 else pitch for size, pitch in zip(spec.shape, spec.strides, strict=True)]
    return [0] * (rank - len(pitches)) + pitches
