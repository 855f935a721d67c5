"""The buffers "corrections" and "padding", for cores that multiply raw 8-bit values. See zero_points.cl."""

from pathlib import Path
from typing import NamedTuple

import clselect as cs

from .defines import get_problem_defines
from .problem import Problem

_MAX_TILE_TAIL = 256
"""The number of elements that a tile may read past the last column or channel."""


class ZeroPointData(NamedTuple):
    launches: list[cs.Launch]
    buffers: dict[str, cs.Buffer]
    defines: cs.Defines


def prepare_zero_points(problem: Problem, device: cs.DeviceInfo) -> ZeroPointData:
    """Return the buffers "corrections" and "padding", their constants, and the launch that fills them.

    Without Affine quantization there is no launch: "padding" is zero-filled and "corrections" is unused.
    """
    corrections_pitch = cs.round_up(problem.column_count, 16) + _MAX_TILE_TAIL
    padding_channels = problem.channel_count if problem.is_padded else 0
    padding_size = cs.round_up(padding_channels, 16) + _MAX_TILE_TAIL
    defines: cs.Defines = {"CORRECTIONS_PITCH": corrections_pitch, "PADDING_SIZE": padding_size}
    if not isinstance(problem.layer.quant, cs.Affine):
        buffers = {
            "corrections": cs.Buffer(1, "int32", kept=True),
            "padding": cs.Buffer(padding_size, problem.a.dtype, kept=True, zeroed=True),
        }
        return ZeroPointData([], buffers, defines)

    corrections_size = problem.group_count * corrections_pitch
    launch = cs.launch_items(
        max(corrections_size, padding_size),
        device,
        source=Path(__file__).with_suffix(".cl"),
        entry="compute_zero_point_corrections",
        args=(*cs.with_offsets(problem.b_name), "epilogue", "corrections", "padding"),
        defines=get_problem_defines(problem) | defines,
    )
    buffers = {
        "corrections": cs.Buffer(corrections_size, "int32"),
        "padding": cs.Buffer(padding_size, problem.a.dtype),
    }
    return ZeroPointData([launch], buffers, defines)
