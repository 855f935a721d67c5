"""Assigns intermediate and scratch buffers to blocks of memory, by a linear scan over their lifetimes."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Mapping, Sequence


def plan_memory(step_buffers: Sequence[Mapping[Hashable, int]]) -> tuple[dict[Hashable, int], list[int]]:
    """Return the block index of each buffer, and the size of each block in bytes.

    A buffer takes the smallest free block that holds it, or else enlarges the largest free block. So there are as many
    blocks as there are buffers live at one time.

    Args:
        step_buffers: For each step in order, the buffers that it uses, with the bytes that it needs of each.
    """
    buffer_sizes: dict[Hashable, int] = {}
    last_use: dict[Hashable, int] = {}
    for step_index, buffers in enumerate(step_buffers):
        for buffer, size in buffers.items():
            buffer_sizes[buffer] = max(buffer_sizes.get(buffer, 0), size)
            last_use[buffer] = step_index
    block_indices: dict[Hashable, int] = {}
    block_sizes: list[int] = []
    free_blocks: list[tuple[int, int]] = []  # (size, block index), sorted
    for step_index, buffers in enumerate(step_buffers):
        new_buffers = [buffer for buffer in buffers if buffer not in block_indices]
        for buffer in sorted(new_buffers, key=buffer_sizes.__getitem__, reverse=True):
            size = buffer_sizes[buffer]
            if free_blocks:
                _, block_index = free_blocks.pop(min(bisect_left(free_blocks, (size, 0)), len(free_blocks) - 1))
                block_sizes[block_index] = max(block_sizes[block_index], size)
            else:
                block_index = len(block_sizes)
                block_sizes.append(size)
            block_indices[buffer] = block_index
        for buffer in buffers:
            if last_use[buffer] == step_index:
                insort(free_blocks, (block_sizes[block_indices[buffer]], block_indices[buffer]))
    return block_indices, block_sizes
