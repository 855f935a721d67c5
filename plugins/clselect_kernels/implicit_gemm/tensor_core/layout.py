"""Transforms a `Problem` so that its reduction consists of the 32-byte K blocks that tensor cores multiply.

A chunk is one 16-byte copy, a K block is the K extent of one MMA instruction, and a K tile is one iteration of the
main loop. See layout.h.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import gcd

import clselect as cs

from ..problem import Problem
from ..transforms import can_transpose_problem, fold_window_width, merge_groups, stage_a, transpose_problem

CHUNK_BYTES = 16
K_BLOCK_BYTES = 32
MAX_K_TILE_BYTES = 128
LARGE_B_BYTES = 16 << 20
"""The size from which reading a GEMM's `b` takes longer than a launch."""
_MAX_SINGLE_LEVEL_REDUCTION = 1 << 15
"""Tensor cores truncate when they accumulate. In a longer reduction the bias would be visible in float16."""


@dataclass(frozen=True)
class ProblemLayout:
    """A problem whose `a` can be copied in aligned chunks, and the structure of its `b`.

    Attributes:
        problem: The transformed problem.
        is_block_diagonal: Whether narrow groups were merged, which makes `b` block-diagonal.
        diagonal_block_count: The diagonal blocks per tile. Each multiplies its own channels by its own columns.
        has_multi_group_blocks: Whether one diagonal block contains several groups, with zero weights between them.
        planar_copy_bytes: The bytes per copy if the rows of `a` are contiguous, or 0 if its channels are.
    """

    problem: Problem
    is_block_diagonal: bool = False
    diagonal_block_count: int = 1
    has_multi_group_blocks: bool = False
    planar_copy_bytes: int = 0

    @property
    def uses_3xtf32(self) -> bool:
        """Whether exact float32 is emulated with three TF32 products of high and low parts."""
        layer = self.problem.layer
        return layer.dtype == "float32" and layer.precision == "exact"

    @property
    def mma_passes(self) -> int:
        """The MMA instructions per K block."""
        return 3 if self.uses_3xtf32 else 1

    @property
    def operand_parts(self) -> int:
        """The parts per operand element: high and low for 3xTF32."""
        return 2 if self.uses_3xtf32 else 1

    @property
    def uses_two_level_accumulation(self) -> bool:
        """Whether each K tile accumulates from zero, and is then added to the total with round-to-nearest."""
        is_long_reduction = self.problem.reduction_length > _MAX_SINGLE_LEVEL_REDUCTION
        return self.uses_3xtf32 or (self.problem.layer.is_float and is_long_reduction)

    @property
    def gather_registers_per_row(self) -> int:
        """The producer's registers per gathered row: an offset if the row pitch varies, and a mask if padded."""
        if self.planar_copy_bytes:
            return 0
        return int(not self.problem.has_uniform_row_pitch) + int(self.problem.is_padded)

    @property
    def gathers_through_l1(self) -> bool:
        """Whether pixels are small enough that later taps find them in the L1 cache."""
        return self.problem.tap_count > 1 and self.chunks_per_tap < 8

    @property
    def can_read_a_from_local(self) -> bool:
        """Whether the A tile needs no splitting, rounding, transposition or row permutation in registers."""
        needs_conversion = self.problem.a.itemsize == 4 or self.uses_two_level_accumulation
        return not (needs_conversion or self.planar_copy_bytes or self.problem.stores_along_rows)

    @property
    def chunks_per_tap(self) -> int:
        return cs.ceil_div(self.problem.channel_count * self.problem.a.itemsize, CHUNK_BYTES)


@lru_cache(maxsize=32)
def get_problem_layouts(problem: Problem, device: cs.DeviceInfo) -> tuple[ProblemLayout, ...]:
    """Return one or two layouts of `problem`, the preferred one first.

    The last takes every config. A layout before it is transposed, or maps padding, which only a halo config can do.
    """
    layout = _choose_layout(problem, device)
    if layout.problem.maps_padding:
        padded_layout = _choose_layout(problem, device, pad_all_axes=True)
        can_map_in_halo = _stays_within_windows(problem) and not layout.problem.staging_launches
        return (layout, padded_layout) if can_map_in_halo else (padded_layout,)
    if _should_transpose(problem):
        transposed_layout = _choose_layout(transpose_problem(problem), device)
        if not transposed_layout.problem.staging_launches:
            return transposed_layout, layout
    return (layout,)


def get_config_layout(layouts: tuple[ProblemLayout, ...], transposed: bool, halo: bool) -> ProblemLayout:
    """Return the one of `get_problem_layouts` that a config with these fields runs on."""
    return layouts[0] if transposed or (halo and layouts[0].problem.maps_padding) else layouts[-1]


def _stays_within_windows(problem: Problem) -> bool:
    """Return whether each padding element stands for an element in the same plane of the same window."""
    depth, *plane_axes = problem.axes
    if depth.is_padded or problem.padding_mode == "circular":
        return False
    # A window that starts `distance` elements outside the input must extend to `distance` elements inside it.
    reflection_factor = 1 if problem.padding_mode == "replicate" else 2
    return all(
        reflection_factor * max(axis.pad_begin, axis.pad_end) <= (axis.window_size - 1) * axis.dilation
        for axis in plane_axes
    )


def _should_transpose(problem: Problem) -> bool:
    """Return whether packing the few rows of `a` and reading `b` in place moves fewer bytes than packing `b`."""
    if not can_transpose_problem(problem) or 2 * problem.row_count > problem.column_count:
        return False
    if not problem.b_is_constant:
        return True
    packing_doubles_b = ProblemLayout(problem).uses_3xtf32
    return packing_doubles_b and problem.row_count <= 64 and problem.unique_b.nbytes >= LARGE_B_BYTES


def _choose_layout(problem: Problem, device: cs.DeviceInfo, pad_all_axes: bool = False) -> ProblemLayout:
    """Return the layout of `problem`. With `pad_all_axes`, `a` is staged with its padding."""
    padded_axes = range(3) if pad_all_axes else ()
    chunk_channels = CHUNK_BYTES // problem.a.itemsize
    if diagonal_blocks := _choose_diagonal_blocks(problem):
        groups_per_block, block_count = diagonal_blocks
        problem = merge_groups(problem, groups_per_block * block_count)
        if pad_all_axes or not problem.can_vectorize_channels(chunk_channels):
            problem = stage_a(problem, device, chunk_channels, padded_axes=padded_axes)
        return ProblemLayout(
            problem,
            is_block_diagonal=True,
            diagonal_block_count=block_count,
            has_multi_group_blocks=groups_per_block > 1,
        )
    if folded_problem := _try_fold_window_width(problem, device, chunk_channels):
        return ProblemLayout(folded_problem)
    if problem.can_vectorize_channels(chunk_channels) and not pad_all_axes:
        return ProblemLayout(problem)
    if planar_copy_bytes := _get_planar_copy_bytes(problem):
        return ProblemLayout(problem, planar_copy_bytes=planar_copy_bytes)
    return ProblemLayout(stage_a(problem, device, chunk_channels, padded_axes=padded_axes))


def _get_planar_copy_bytes(problem: Problem) -> int:
    """Return the size of the aligned copies along the rows of `a`, or 0 if it cannot be read that way.

    This applies to a pointwise convolution in NCHW, and to a GEMM with a transposed `a`.
    """
    a = problem.a
    segment_rows, row_pitch, *outer_map = problem.a_row_map
    if problem.tap_count > 1 or problem.is_padded or row_pitch != 1 or not problem.layer.is_float:
        return 0
    if problem.phases and problem.phases.has_shifted_windows:
        return 0
    pitches = (segment_rows or problem.row_count, *outer_map[1::2], *a.strides[: problem.group_rank], a.strides[-1])
    alignment = gcd(a.alignment, *(pitch * a.itemsize for pitch in pitches))
    return alignment if alignment >= 8 else 0


def _choose_diagonal_blocks(problem: Problem) -> tuple[int, int] | None:
    """Return the groups per diagonal block and the blocks per tile, or None if the groups cannot be merged."""
    if not problem.has_channel_groups or problem.groups_per_phase == 1 or not problem.layer.is_float:
        return None
    for groups_per_block in (1, 2, 4, 8, 16):
        block_bytes = groups_per_block * problem.channel_count * problem.a.itemsize
        block_columns = groups_per_block * problem.column_count
        if block_bytes % K_BLOCK_BYTES or block_columns % 8:
            continue
        for block_count in (4, 3, 2, 1):
            fits_tile = block_count * block_bytes <= MAX_K_TILE_BYTES and block_count * block_columns <= 128
            merged_groups = groups_per_block * block_count
            if fits_tile and merged_groups > 1 and problem.groups_per_phase % merged_groups == 0:
                return groups_per_block, block_count
    return None


def _try_fold_window_width(problem: Problem, device: cs.DeviceInfo, chunk_channels: int) -> Problem | None:
    """Return `problem` with the window's width folded into the channels, if that shortens K by at least a quarter.

    This applies to few input channels, as in a network's first layer, where a chunk per pixel is mostly padding.
    """
    width_axis = problem.axes[2]
    if problem.group_count > 1 or width_axis.dilation > 1 or problem.phases:
        return None
    # Each window must still start on a chunk boundary.
    channel_multiple = max(chunk_channels // gcd(chunk_channels, width_axis.stride), 2)
    pixel_channels = cs.round_up(problem.channel_count, channel_multiple)
    folded_length = cs.round_up(width_axis.window_size * pixel_channels, chunk_channels)
    unfolded_length = width_axis.window_size * cs.round_up(problem.channel_count, chunk_channels)
    if 4 * folded_length > 3 * unfolded_length:
        return None
    padded_axes = range(3) if problem.maps_padding else [2]
    return fold_window_width(stage_a(problem, device, channel_multiple, padded_axes=padded_axes))
