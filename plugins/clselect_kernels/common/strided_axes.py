"""Axes that several strided operands share, ordered as the input lies in memory."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from math import gcd, inf, prod
from typing import NamedTuple

import clselect as cs


class Axis(NamedTuple):
    """One axis: its number in the shape, its size, and the pitch of each operand along it."""

    number: int
    size: int
    pitches: Mapping[str, int]


def list_axes_in_memory_order(shape: Sequence[int], pitches: Mapping[str, Sequence[int]]) -> list[Axis]:
    """Return the axes whose size is not 1, from the outermost to the innermost in the memory of the operand "x"."""
    axes = [
        Axis(index, size, {name: values[index] for name, values in pitches.items()})
        for index, size in enumerate(shape)
        if size != 1
    ]
    return sorted(axes, key=lambda axis: -(abs(axis.pitches["x"]) or inf))


def count_elements(axes: Iterable[Axis]) -> int:
    """Return the product of the sizes of `axes`."""
    return prod(axis.size for axis in axes)


def make_operand_map(axes: Sequence[Axis], name: str) -> tuple[int, ...]:
    """Return the index map from a row-major index over `axes` to an offset in the operand `name`."""
    return cs.make_index_map([axis.size for axis in axes], [axis.pitches[name] for axis in axes])


def get_step(axes: Sequence[Axis], name: str) -> int:
    """Return the operand's pitch along the innermost of `axes`."""
    return axes[-1].pitches[name] if axes else 0


def get_segment_length(axes: Sequence[Axis], names: Collection[str]) -> int:
    """Return the number of innermost elements of `axes` within which each operand in `names` has a constant pitch."""
    # An index map starts with the size of the innermost merged axis, or with 0 if that is the only one.
    return max(min(make_operand_map(axes, name)[0] or count_elements(axes) for name in names), 1)


def get_aligned_lanes(
    spec: cs.TensorSpec, name: str, vector_axes: Sequence[Axis], other_axes: Iterable[Axis], segment_length: int
) -> int:
    """Return the lane count of the widest vector to which the start of every segment of `vector_axes` is aligned."""
    pitches = [axis.pitches[name] for axis in other_axes]
    inner_size = 1
    for axis in reversed(vector_axes):
        if inner_size >= segment_length:
            pitches.append(axis.pitches[name])
        inner_size *= axis.size
    return gcd(spec.alignment // spec.itemsize, *pitches)
