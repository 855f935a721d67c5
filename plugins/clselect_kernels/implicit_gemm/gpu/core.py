"""The hooks of the portable GPU core. See kernel.cl."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import clselect as cs

from ...common.keys import ALL_FLOAT_DTYPES, BYTE_DTYPES
from ..defines import get_problem_defines
from ..dispatch import create_dispatch_data, get_kernel_args, get_packed_group_map, pack_b, pack_subfilters
from ..problem import Problem
from ..split_k import create_split_k_reduction, get_max_split_count
from ..transforms import stage_a
from .cost_model import GpuCostModel, estimate_cycles
from .tiling import (
    LOCAL_PADDING,
    VECTOR_LANES,
    GpuConfig,
    count_k_tiles,
    count_output_tiles,
    get_local_bytes,
    get_supported_tile_shapes,
)

_SOURCE = Path(__file__).with_name("kernel.cl")
_SPLIT_COUNTS = (1, 2, 3, 4, 8, 16, 64)
_MIN_K_TILES_PER_SPLIT = 4
_RANKED_CONFIG_COUNT = 13
_MIN_ROWS_TO_PACK_PER_CALL = 1024
"""With fewer rows, the packing launch costs as much time as it saves."""


@dataclass(frozen=True)
class GpuCore:
    """The portable GPU core.

    Attributes:
        packed: Whether `b` is packed first. If `b` is not constant, an `a` with strided channels is then staged too.
            Otherwise both operands are read in place.
        cost_model: The constants that rank the configs.
    """

    packed: bool = True
    cost_model: GpuCostModel = field(default_factory=GpuCostModel)

    def get_key_fields(self, op: str) -> Mapping[str, Collection[str]]:
        dtypes = ALL_FLOAT_DTYPES | BYTE_DTYPES
        return {"dtypes": dtypes | {"int16"} if op == "gemm" else dtypes}

    def validate(self, problem: Problem, device: cs.DeviceInfo) -> str | None:
        if not get_supported_tile_shapes(problem, device):
            return (
                "requires a work-group size of at least 16 and 3 KB of local memory (5 KB for float64), "
                f"got {device.work_group_limit} and {device.local_memory} bytes"
            )
        return None

    def priority(self, problem: Problem, device: cs.DeviceInfo) -> float:
        has_strided_columns = problem.b.strides[-3] != 1
        should_pack = problem.b_is_constant or (problem.row_count >= _MIN_ROWS_TO_PACK_PER_CALL and has_strided_columns)
        priority = 8 if device.is_cpu else 6
        return priority if should_pack == self.packed else priority + 0.5

    def configs(self, problem: Problem, device: cs.DeviceInfo) -> Iterator[GpuConfig]:
        scratch_split_limit = get_max_split_count(problem)
        candidates = []
        for shape in get_supported_tile_shapes(problem, device):
            k_split_limit = max(count_k_tiles(problem, shape) // _MIN_K_TILES_PER_SPLIT, 1)
            split_limit = min(scratch_split_limit, k_split_limit)
            candidates += [shape._replace(split_count=count) for count in _SPLIT_COUNTS if count <= split_limit]
        candidates.sort(key=lambda config: estimate_cycles(problem, device, config, self.cost_model))
        yield from candidates[:_RANKED_CONFIG_COUNT]
        # Add a config without split-K, which remains valid under a scratch limit.
        unsplit = [config for config in candidates[_RANKED_CONFIG_COUNT:] if config.split_count == 1]
        yield from unsplit[:1]

    def dispatch_data(self, problem: Problem, device: cs.DeviceInfo, config: GpuConfig) -> cs.DispatchData:
        packing_launches = []
        buffers = {}
        defines: cs.Defines = {}
        if self.packed:
            if not problem.b_is_constant and problem.a.strides[-1] != 1:
                problem = stage_a(problem, device)
            split = {0: config.tile_columns, 2: VECTOR_LANES}
            if problem.phases:
                block_words = cs.round_up(problem.channel_count, VECTOR_LANES)
                packing = pack_subfilters(problem, device, config.tile_columns, block_words)
            else:
                packing = pack_b(problem, device, order=(0, 2, 3, 4, 1), split=split)
            packing_launch, buffers["packed"] = packing
            packing_launches.append(packing_launch)
            defines["B_GROUP_MAP"] = get_packed_group_map(problem, buffers["packed"].size)

        k_tile_count = count_k_tiles(problem, config)
        k_tiles_per_split = cs.ceil_div(k_tile_count, config.split_count)
        split_count = cs.ceil_div(k_tile_count, k_tiles_per_split)
        reduction_launches, split_buffers = create_split_k_reduction(problem, device, split_count)
        has_strided_b_channels = problem.b.strides[-1] != 1
        has_row_vectors = problem.stores_along_rows and problem.segment_rows % VECTOR_LANES == 0
        defines |= {
            "TILE_ROWS": config.tile_rows,
            "TILE_COLUMNS": config.tile_columns,
            "ITEM_ROWS": config.item_rows,
            "ITEM_COLUMNS": config.item_columns,
            "TILE_K": config.tile_k,
            "LOCAL_PADDING": LOCAL_PADDING,
            "SPLIT_COUNT": split_count,
            "K_TILES_PER_SPLIT": k_tiles_per_split,
            "PACKED_B": self.packed,
            "B_TYPE": cs.DTYPES[problem.b.dtype].storage_type,
            "B_ALONG_COLUMNS": self.packed or has_strided_b_channels,
            "B_LANES": problem.b.get_aligned_lanes(-3 if has_strided_b_channels else -1),
            "STORE_ALONG_ROWS": has_row_vectors and split_count == 1,
        }
        launch = cs.Launch(
            source=_SOURCE,
            entry="implicit_gemm_gpu",
            args=get_kernel_args(problem, "packed" if self.packed else problem.b_name, *split_buffers),
            defines=get_problem_defines(problem) | defines,
            global_size=(count_output_tiles(problem, config) * split_count * config.work_group_size,),
            local_size=(config.work_group_size,),
            local_memory=get_local_bytes(problem, config),
        )
        return create_dispatch_data(problem, [launch, *reduction_launches], packing_launches, buffers | split_buffers)
