"""The description of a copy as sub-axes: factors of tensor axes with a constant pitch in both buffers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from clselect_runtime.tensor_spec import TensorSpec

# A group of sub-axes fills its tiles well if its length is at least the first or a multiple of the second.
_SUFFICIENT_GROUP_LENGTH = 256
_GROUP_LENGTH_MULTIPLE = 32


class SubAxis(NamedTuple):
    """A factor of a tensor axis. A blocked channel axis has two: the block, and the channel within it.

    Attributes:
        size: The number of steps.
        source_pitch: The source elements per step.
        target_pitch: The target elements per step.
        padded_axis: The index of the tensor axis if that is padded, otherwise None.
        coordinate_step: The change of the coordinate on the tensor axis per step.
    """

    size: int
    source_pitch: int
    target_pitch: int
    padded_axis: int | None
    coordinate_step: int


class AxisPadding(NamedTuple):
    """The position of the source within a padded axis of the target.

    Attributes:
        pad_begin: The number of padding elements before the source.
        source_size: The size of the axis in the source.
        target_size: The size of the axis in the target.
        mode: One of PADDING_MODES. "zeros" stands for the copy's fill value.
        source_pitch: The pitch of the axis in the source. Only the other modes need it.
    """

    pad_begin: int
    source_size: int
    target_size: int
    mode: str = "zeros"
    source_pitch: int = 0


@dataclass(frozen=True)
class CopyProblem:
    """A copy between two buffers.

    Attributes:
        args: The kernel arguments for the source and the target.
        source: The spec of the source.
        target: The spec of the target.
        sub_axes: The sub-axes, which together cover the target.
        paddings: The padding of each padded axis, by axis index.
        source_origin: The source offset that corresponds to the first target element.
        fill: The padding value, or the name of a buffer whose first element is that value.
    """

    args: tuple[str, ...]
    source: TensorSpec
    target: TensorSpec
    sub_axes: list[SubAxis]
    paddings: dict[int, AxisPadding]
    source_origin: int = 0
    fill: float | str = 0

    @property
    def max_itemsize(self) -> int:
        """The size in bytes of the larger element type."""
        return max(self.source.itemsize, self.target.itemsize)


def count_elements(sub_axes: Iterable[SubAxis]) -> int:
    """Return the product of the sizes of `sub_axes`."""
    return prod(sub_axis.size for sub_axis in sub_axes)


def merge_sub_axes(sub_axes: Iterable[SubAxis]) -> list[SubAxis]:
    """Return at least one sub-axis, sorted by target pitch, with contiguous pairs merged and size 1 dropped."""
    merged: list[SubAxis] = []
    for sub_axis in sorted(sub_axes, key=lambda sub_axis: abs(sub_axis.target_pitch)):
        if sub_axis.size <= 1:
            continue
        if merged and _can_merge(merged[-1], sub_axis):
            merged[-1] = merged[-1]._replace(size=merged[-1].size * sub_axis.size)
        else:
            merged.append(sub_axis)
    return merged or [SubAxis(size=1, source_pitch=1, target_pitch=1, padded_axis=None, coordinate_step=1)]


def _can_merge(inner: SubAxis, outer: SubAxis) -> bool:
    """Return whether one step on `outer` equals `inner.size` steps on `inner`."""
    return (
        outer.padded_axis == inner.padded_axis
        and (inner.padded_axis is None or outer.coordinate_step == inner.coordinate_step * inner.size)
        and outer.source_pitch == inner.source_pitch * inner.size
        and outer.target_pitch == inner.target_pitch * inner.size
    )


def take_contiguous_group(
    first: SubAxis, remaining: list[SubAxis], get_pitch: Callable[[SubAxis], int]
) -> list[SubAxis]:
    """Return `first` and the sub-axes that continue it in one buffer, which are removed from `remaining`.

    The group ends once it fills tiles well. It also ends at a padded sub-axis, so that a tile is within bounds whenever
    its first and last elements are.
    """
    group = [first]
    while group[-1].padded_axis is None:
        length = count_elements(group)
        if length >= _SUFFICIENT_GROUP_LENGTH or length % _GROUP_LENGTH_MULTIPLE == 0:
            break
        next_pitch = get_pitch(first) * length
        successor = next((sub_axis for sub_axis in remaining if get_pitch(sub_axis) == next_pitch), None)
        if successor is None:
            break
        remaining.remove(successor)
        group.append(successor)
    return group
