"""The decomposition of a transposed convolution by output phase. phases.h gives the arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import gcd, prod

import clselect as cs


@dataclass(frozen=True)
class PhaseAxis:
    """One spatial axis of a transposed convolution. Phase p consists of the outputs p, p + stride, and so on."""

    input_size: int = 1
    output_size: int = 1
    filter_size: int = 1
    stride: int = 1
    dilation: int = 1
    pad_begin: int = 0

    @property
    def phase_count(self) -> int:
        return min(self.stride, self.output_size)

    @property
    def phase_size(self) -> int:
        """The number of outputs in phase 0. Other phases may have one fewer."""
        return cs.ceil_div(self.output_size, self.stride)

    @property
    def tap_step(self) -> int:
        """The distance in the filter between the taps of a phase."""
        return self.stride // gcd(self.stride, self.dilation)

    @property
    def input_step(self) -> int:
        """The distance in the input between the taps of a phase."""
        return self.dilation // gcd(self.stride, self.dilation)

    @property
    def max_tap_count(self) -> int:
        return cs.ceil_div(self.filter_size, self.tap_step)

    @property
    def subfilter_count(self) -> int:
        """The number of non-empty subsets of the filter that phases use."""
        return min(self.filter_size, self.tap_step)

    @cached_property
    def window_ranges(self) -> list[tuple[int, int]]:
        """For each phase that has taps, the first and the last input coordinate that its first output reads."""
        ranges = []
        for first_tap in range(self.subfilter_count):
            phase = (first_tap * self.dilation - self.pad_begin) % self.stride
            last = (phase + self.pad_begin - first_tap * self.dilation) // self.stride
            tap_count = cs.ceil_div(self.filter_size - first_tap, self.tap_step)
            ranges.append((last - (tap_count - 1) * self.input_step, last))
        return ranges

    @property
    def is_padded(self) -> bool:
        """Whether any window reads outside the input."""
        return any(first < 0 or last + self.phase_size > self.input_size for first, last in self.window_ranges)


@dataclass(frozen=True)
class Phases:
    """The output phases along depth, height and width."""

    axes: tuple[PhaseAxis, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of phases along each axis."""
        return tuple(axis.phase_count for axis in self.axes)

    @property
    def subfilter_count(self) -> int:
        return prod(axis.subfilter_count for axis in self.axes)

    @property
    def has_variable_tap_count(self) -> bool:
        """Whether the phases differ in their number of taps."""
        return any(axis.filter_size % axis.stride or axis.tap_step < axis.stride for axis in self.axes)

    @property
    def has_shifted_windows(self) -> bool:
        """Whether the first window of any phase starts elsewhere than at the first input."""
        return any(first for axis in self.axes for first, _ in axis.window_ranges)

    def get_pitches(self, row_pitches: Sequence[int]) -> list[int]:
        """Return the pitch between the phases on each axis of a result, given the pitches within one phase."""
        return [pitch // axis.stride for pitch, axis in zip(row_pitches, self.axes, strict=True)]

    def get_defines(self) -> cs.Defines:
        """Return the constants of phases.h."""
        defines: cs.Defines = {"PHASE_COUNT": prod(self.shape), "VARIABLE_TAP_COUNT": self.has_variable_tap_count}
        for suffix, axis in zip("DHW", self.axes, strict=True):
            defines |= {
                f"PHASES_{suffix}": axis.phase_count,
                f"PHASES_ARE_PADDED_{suffix}": axis.is_padded,
                f"FILTER_SIZE_{suffix}": axis.filter_size,
                f"FILTER_STRIDE_{suffix}": axis.stride,
                f"FILTER_DILATION_{suffix}": axis.dilation,
                f"FILTER_PADDING_{suffix}": axis.pad_begin,
                f"TAP_STEP_{suffix}": axis.tap_step,
                f"INVERSE_INPUT_STEP_{suffix}": pow(axis.input_step, -1, axis.tap_step),
            }
        return defines
