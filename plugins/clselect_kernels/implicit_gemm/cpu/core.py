"""The hooks of the CPU core."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

import clselect as cs

from ...common.keys import ALL_FLOAT_DTYPES, BYTE_DTYPES
from ..problem import Problem
from .cost_model import CpuCostModel, estimate_issue_slots
from .launches import create_cpu_dispatch_data
from .tiling import MAX_TRANSPOSED_BLOCK_ROWS, BAccess, CpuConfig, get_register_tiles

_RANKED_CONFIG_COUNT = 12
_MAX_ROWS_WITHOUT_PACKING = 12
"""Packing costs a pass over `b`, which this many rows do not amortize."""
_MAX_TRANSPOSED_TAPS = 27
"""A transposed K block is allocated on the stack, and its size is proportional to the tap count."""


@dataclass(frozen=True)
class CpuCore:
    """The CPU core.

    Attributes:
        packed: Whether `b` is rearranged into reading order. Otherwise it is read in place.
        cost_model: The constants that rank the configs.
    """

    packed: bool = True
    cost_model: CpuCostModel = field(default_factory=CpuCostModel)

    def get_key_fields(self, op: str) -> Mapping[str, Collection[str]]:
        return {"dtypes": ALL_FLOAT_DTYPES | BYTE_DTYPES if self.packed else ALL_FLOAT_DTYPES}

    def validate(self, problem: Problem, device: cs.DeviceInfo) -> str | None:
        if not device.is_cpu:
            return f"requires a CPU device, got a {device.kind}"
        column_pitch = problem.b.strides[-3]
        if not self.packed and problem.column_count > 1 and column_pitch != 1:
            return f"the column pitch of b must be 1 to read it in place, got {column_pitch}"
        return None

    def priority(self, problem: Problem, device: cs.DeviceInfo) -> float:
        if self.packed:
            return 4 if problem.column_count >= 4 or problem.group_count == 1 else 6
        return 3.5 if not problem.b_is_constant and problem.row_count <= _MAX_ROWS_WITHOUT_PACKING else 5

    def configs(self, problem: Problem, device: cs.DeviceInfo) -> Iterator[CpuConfig]:
        tiles = get_register_tiles(problem, device)
        tiles.sort(key=lambda config: estimate_issue_slots(problem, device, config, self.cost_model))
        has_strided_channels = problem.a.strides[-1] != 1 and problem.channel_count > 1
        copy_input = has_strided_channels and _is_input_copy_amortized(problem, device)
        for tile in tiles[:_RANKED_CONFIG_COUNT]:
            yield tile._replace(copy_input=copy_input)
        if problem.layer.is_float and (has_strided_channels or not problem.has_spatial_axes):
            yield tiles[0]._replace(copy_input=not copy_input)

    def dispatch_data(self, problem: Problem, device: cs.DeviceInfo, config: CpuConfig) -> cs.DispatchData:
        if not self.packed:
            return create_cpu_dispatch_data(problem, device, config, BAccess.IN_PLACE)
        if not _should_transpose_single_use_b(problem):
            return create_cpu_dispatch_data(problem, device, config, BAccess.PACKED)
        transposed = create_cpu_dispatch_data(problem, device, config, BAccess.TRANSPOSED)
        if not problem.b_is_constant:
            return transposed
        return replace(create_cpu_dispatch_data(problem, device, config, BAccess.PACKED), single_use=transposed)


def _is_input_copy_amortized(problem: Problem, device: cs.DeviceInfo) -> bool:
    """Return whether each element of `a` is reused often enough to justify a copy with contiguous channels."""
    if problem.has_spatial_axes:  # Planar images are read almost as fast as channels-last ones.
        min_reuse = 2048 if device.lanes == 16 else 512
        min_channels = 192
    else:
        min_reuse = 256
        min_channels = 16
    return problem.tap_count * problem.column_count >= min_reuse and problem.channel_count >= min_channels


def _should_transpose_single_use_b(problem: Problem) -> bool:
    """Return whether, for a `b` that serves one call, `BAccess.TRANSPOSED` applies and is faster than packing."""
    tap_pitch, channel_pitch = problem.b.strides[-2:]
    is_k_contiguous = channel_pitch == problem.tap_count and (tap_pitch == 1 or problem.tap_count == 1)
    fills_vectors = problem.channel_count * problem.tap_count >= 16 and problem.column_count >= 16
    return (
        problem.layer.is_float
        and is_k_contiguous
        and not problem.phases
        and fills_vectors
        and problem.tap_count <= _MAX_TRANSPOSED_TAPS
        and problem.row_count <= 4 * MAX_TRANSPOSED_BLOCK_ROWS
    )
