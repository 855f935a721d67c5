"""The register tiles and the cache blocking of the CPU core."""

from enum import Enum, auto
from typing import NamedTuple

import clselect as cs

from ...common.vectors import get_accumulator_dtype, get_accumulator_words, get_cpu_lanes
from ..problem import Problem

MAX_TRANSPOSED_BLOCK_ROWS = 400
_MAX_TRANSPOSED_BLOCK_WORDS = 256
_MAX_BLOCK_ROWS = 192
_MIN_BLOCK_WORDS = 32
_B_BLOCK_BYTES = 64 << 10
"""The size of the K block of `b` that every tile of a row block reads before the next K block starts."""
_PLANAR_B_BLOCK_BYTES = 8 << 10
"""The same for a planar `a`. A tile reads a cache line per channel, which must stay cached for the next tile."""
_ITEMS_PER_CORE = 8


class CpuConfig(NamedTuple):
    """A register tile of kernel.cl.

    Attributes:
        tile_rows: The output rows per tile.
        tile_vectors: The vectors of output columns per tile.
        copy_input: Whether `a` is copied first: into row panels if it is a plain matrix, else to channels last.
    """

    tile_rows: int
    tile_vectors: int
    copy_input: bool = False


class BAccess(Enum):
    """How the microkernel reads `b`."""

    PACKED = auto()
    """From a copy that a separate launch packed in reading order."""
    TRANSPOSED = auto()
    """From a stack buffer, into which each work-item transposes one K block at a time."""
    IN_PLACE = auto()
    """From the operand itself."""


def get_vector_lanes(problem: Problem, device: cs.DeviceInfo) -> int:
    """Return the lanes per accumulator vector: the device's, or fewer for a float problem with few columns."""
    if not problem.layer.is_float:
        return device.lanes
    columns_power_of_two = cs.round_up_to_power_of_two(problem.column_count)
    return min(get_cpu_lanes(problem.layer, device), max(columns_power_of_two, 4))


def get_register_tiles(problem: Problem, device: cs.DeviceInfo) -> list[CpuConfig]:
    """Return the tiles whose accumulators, B vectors and temporaries fit in the vector registers."""
    register_count = 32 if device.architecture in ("avx512", "neon") else 16
    register_count //= cs.ceil_div(
        get_vector_lanes(problem, device) * get_accumulator_words(problem.layer), device.lanes
    )
    if problem.channel_count <= 4:  # The channel loop is fully unrolled, and its overlapping loads need registers.
        register_count = min(register_count, 22)
    temporary_count = 1 if problem.layer.is_float or "vnni" in device.features else 2
    return [
        CpuConfig(tile_rows, tile_vectors)
        for tile_vectors in (1, 2, 3, 4)
        for tile_rows in (1, 2, 3, 4, 5, 6, 7, 8, 10, 12)
        if (tile_rows + 1) * tile_vectors + temporary_count <= register_count
    ]


def get_k_block_words(problem: Problem, word_count: int, tile_columns: int, b_access: BAccess, is_planar: bool) -> int:
    """Return the words per K block that divide `word_count` evenly into blocks whose part of `b` fits in cache."""
    block_bytes = _PLANAR_B_BLOCK_BYTES if is_planar else _B_BLOCK_BYTES
    word_bytes = get_accumulator_dtype(problem.layer).itemsize
    max_words = max(block_bytes // (word_bytes * tile_columns * problem.tap_count), _MIN_BLOCK_WORDS)
    if b_access is BAccess.TRANSPOSED:
        max_words = min(max_words, _MAX_TRANSPOSED_BLOCK_WORDS)
    return cs.ceil_div(word_count, cs.ceil_div(word_count, max_words))


def count_row_blocks(
    problem: Problem, device: cs.DeviceInfo, tile_rows: int, column_tiles: int, b_access: BAccess
) -> int:
    """Return the number of row blocks that balances the load over the cores.

    With `BAccess.TRANSPOSED` every row block repeats the transposition, so the blocks are fewer and larger.
    """
    if b_access is BAccess.TRANSPOSED:
        max_block_rows, items_per_core = MAX_TRANSPOSED_BLOCK_ROWS, 1
    else:
        max_block_rows, items_per_core = _MAX_BLOCK_ROWS, _ITEMS_PER_CORE
    row_tiles = cs.ceil_div(problem.row_count, tile_rows)
    items_per_block = problem.group_count * column_tiles
    blocks_for_cache = cs.ceil_div(row_tiles, max_block_rows // tile_rows)
    blocks_for_parallelism = cs.ceil_div(items_per_core * device.compute_units, items_per_block)
    block_count = max(blocks_for_cache, min(blocks_for_parallelism, cs.ceil_div(row_tiles, 4)))

    item_count = block_count * items_per_block
    is_imbalanced = item_count % device.compute_units != 0 and item_count < _ITEMS_PER_CORE * device.compute_units
    if is_imbalanced:
        return min(cs.round_up(block_count, device.compute_units), row_tiles)
    return block_count
