"""Problem: a Correlate or a Conv as planes to filter. problem.h is its OpenCL side."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple, TypeAlias

import clselect as cs

from ..common.keys import get_output_args, has_short_epilogue

FilterLayer: TypeAlias = cs.Correlate | cs.Conv

_MAX_INTERLEAVED_ROW_LENGTH = 2**30  # Keeps the columns of a row within a signed 32-bit integer.
_MAX_PREFERRED_INTERLEAVE = 8  # A longer trailing axis fills vectors as an axis of its own.


class Axis(NamedTuple):
    """An axis of the problem. The defaults describe an absent axis.

    Attributes:
        in_size: The input's size.
        out_size: The result's size.
        window: The number of taps.
        pad_begin: The padding before the input.
        pitches: The pitch of each operand, by name. A missing one is 0.
    """

    in_size: int = 1
    out_size: int = 1
    window: int = 1
    pad_begin: int = 0
    pitches: Mapping[str, int] = {}


@dataclass(frozen=True)
class Problem:
    """A correlation with unit strides over the axes D, H and W, for each batch index and output channel.

    Attributes:
        layer: The layer.
        batch_axes: The axes whose indices all use the same weights.
        channel_axis: The axis whose indices have their own weights.
        group_count: The number of independent groups of channels.
        spatial_axes: The axes D, H and W.
        interleave: The elements in a pixel, which all use the same weights. The pitches of W are those of an element.
    """

    layer: FilterLayer
    batch_axes: tuple[Axis, ...]
    channel_axis: Axis
    group_count: int
    spatial_axes: tuple[Axis, ...]
    interleave: int = 1

    @property
    def compute_dtype(self) -> str:
        """The type of the products and sums."""
        return "float64" if self.layer.dtype == "float64" else "float32"

    @property
    def batch_size(self) -> int:
        """The number of batch indices."""
        return prod(axis.out_size for axis in self.batch_axes)

    @property
    def inputs_per_group(self) -> int:
        """The input channels that one result sums over."""
        return self.channel_axis.in_size // self.group_count

    @property
    def outputs_per_group(self) -> int:
        """The output channels that read the same inputs."""
        return self.channel_axis.out_size // self.group_count

    @property
    def row_length(self) -> int:
        """The elements in a row of the result."""
        return self.spatial_axes[2].out_size * self.interleave

    @property
    def output_args(self) -> tuple[str, ...]:
        """The arguments for OUTPUT_ARGS of problem.h."""
        return get_output_args(self.layer)

    def get_lanes(self, device: cs.DeviceInfo) -> int:
        """Return the lane count of a native vector of `compute_dtype`, which is 1 on a GPU."""
        if not device.is_cpu:
            return 1
        return device.lanes // 2 if self.compute_dtype == "float64" else device.lanes

    def make_defines(self, lanes: int) -> cs.Defines:
        """Return the constants of problem.h."""
        layer, result_type = self.layer, cs.DTYPES[self.layer.out_dtype]
        defines: cs.Defines = {
            "LANES": lanes,
            "IS_CORRELATE": isinstance(layer, cs.Correlate),
            "HAS_SHORT_EPILOGUE": has_short_epilogue(layer),
            "BOOL_RESULT": result_type.is_bool,
            "SIGNED_RESULT": result_type.kind == "int",
            "RESULT_BITS": result_type.bits,
            "PADDING_MODE": f"PADDING_{layer.padding_mode}",
            "INTERLEAVE": self.interleave,
            "GROUPS": self.group_count,
            "INPUTS_PER_GROUP": self.inputs_per_group,
            "OUTPUTS_PER_GROUP": self.outputs_per_group,
        }
        for label, axis in zip("DHW", self.spatial_axes, strict=True):
            defines |= {f"IN_{label}": axis.in_size, f"OUT_{label}": axis.out_size}
            defines |= {f"WINDOW_{label}": axis.window, f"BEFORE_{label}": axis.pad_begin}
        for name in _get_plane_operands(layer):
            defines[f"{name.upper()}_BATCH_MAP"] = cs.make_index_map(
                [axis.out_size for axis in self.batch_axes], [axis.pitches[name] for axis in self.batch_axes]
            )
            for label, axis in zip("CDHW", (self.channel_axis, *self.spatial_axes), strict=True):
                defines[f"{name.upper()}_PITCH_{label}"] = axis.pitches.get(name, 0)
        return defines


def create_problem(layer: FilterLayer, tiles_unfiltered_axes: bool = False) -> Problem:
    """Return the problem of `layer`.

    Args:
        layer: The layer.
        tiles_unfiltered_axes: Whether a correlation's unfiltered axes may fill tiles: a long one as a spatial axis with
            a window of 1, and a trailing one interleaved into W. Otherwise they are all batch axes.
    """
    if isinstance(layer, cs.Conv):
        return _create_conv_problem(layer)
    problem = _create_correlate_problem(layer, tiles_unfiltered_axes)
    return _interleave_last_batch_axis(problem) if tiles_unfiltered_axes else problem


def _get_plane_operands(layer: FilterLayer) -> dict[str, cs.TensorSpec]:
    return {name: spec for name, spec in layer.operands.items() if name in ("x", "y", "residual")}


def _pad_to_three_axes(axes: list[Axis]) -> tuple[Axis, ...]:
    return (Axis(),) * (3 - len(axes)) + tuple(axes)


def _create_conv_problem(layer: cs.Conv) -> Problem:
    specs = _get_plane_operands(layer)
    batch_pitches, channel_pitches, *spatial_pitches = (
        {name: spec.logical_strides[index] for name, spec in specs.items()} for index in range(layer.rank + 2)
    )
    pad_begins = [pad_begin for pad_begin, _ in layer.padding]
    spatial_axes = list(map(Axis, layer.spatial, layer.out_spatial, layer.window, pad_begins, spatial_pitches))
    return Problem(
        layer,
        batch_axes=(Axis(layer.batch, layer.batch, pitches=batch_pitches),),
        channel_axis=Axis(layer.channels, layer.out_channels, pitches=channel_pitches),
        group_count=layer.groups,
        spatial_axes=_pad_to_three_axes(spatial_axes),
    )


def _create_correlate_problem(layer: cs.Correlate, tiles_unfiltered_axes: bool) -> Problem:
    specs = _get_plane_operands(layer)
    windows = dict(zip(layer.axes, layer.weights, strict=True))
    pad_begins = {index: pad_begin for index, (pad_begin, _) in zip(layer.axes, layer.padding, strict=True)}
    axes = []
    for index, size in enumerate(layer.input):
        pitches = {name: spec.strides[index] for name, spec in specs.items()}
        axes.append(Axis(size, size, windows.get(index, 1), pad_begins.get(index, 0), pitches))

    spatial_indices = {index for index, axis in enumerate(axes) if axis.window > 1}
    for index in reversed(range(len(axes))):
        if tiles_unfiltered_axes and len(spatial_indices) < 3 and axes[index].in_size > _MAX_PREFERRED_INTERLEAVE:
            spatial_indices.add(index)
    return Problem(
        layer,
        batch_axes=tuple(axis for index, axis in enumerate(axes) if index not in spatial_indices and axis.in_size != 1),
        channel_axis=Axis(),
        group_count=1,
        spatial_axes=_pad_to_three_axes([axes[index] for index in sorted(spatial_indices)]),
    )


def _interleave_last_batch_axis(problem: Problem) -> Problem:
    """Return `problem` with its last batch axis merged into W, if every operand stores that axis within a pixel."""
    if not problem.batch_axes:
        return problem
    *batch_axes, last = problem.batch_axes
    depth, height, width = problem.spatial_axes
    is_within_pixel = all(width.pitches.get(name) == pitch * last.in_size for name, pitch in last.pitches.items())
    if not is_within_pixel or (width.in_size + width.window) * last.in_size > _MAX_INTERLEAVED_ROW_LENGTH:
        return problem
    spatial_axes = (depth, height, width._replace(pitches=last.pitches))
    return replace(problem, batch_axes=tuple(batch_axes), spatial_axes=spatial_axes, interleave=last.in_size)
