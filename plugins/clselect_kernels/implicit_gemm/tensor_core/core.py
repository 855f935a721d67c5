"""The hooks of the tensor-core kernels. See kernel.cl and pack_b.cl."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

import clselect as cs

from ..defines import get_problem_defines
from ..dispatch import create_dispatch_data, get_kernel_args
from ..problem import Problem
from ..zero_points import prepare_zero_points
from .candidates import generate_tilings
from .cost_model import TensorCoreCostModel, estimate_cycles
from .defines import get_kernel_defines, get_layout_defines
from .layout import CHUNK_BYTES, get_config_layout, get_problem_layouts
from .tiling import WARPGROUP_SIZE, WARPS_PER_WARPGROUP, TensorCoreConfig, Tiling, create_tiling

_DIRECTORY = Path(__file__).parent
_RANKED_CONFIG_COUNTS = (15, 3)
"""The number of configs to offer for the preferred layout, and for the alternative one."""


@dataclass(frozen=True)
class TensorCore:
    """The tensor-core implementation.

    Attributes:
        use_wgmma: Whether the main loop uses `wgmma` instead of `mma.sync`.
        cost_model: The constants that rank the configs.
    """

    use_wgmma: bool
    cost_model: TensorCoreCostModel = field(default_factory=TensorCoreCostModel)

    def get_key_fields(self, op: str) -> Mapping[str, Collection[str]]:
        return {"device_features": {"wgmma" if self.use_wgmma else "mma"}}

    def validate(self, problem: Problem, device: cs.DeviceInfo) -> str | None:
        if device.work_group_limit < 3 * WARPGROUP_SIZE or device.local_memory_limit < 48 << 10:
            return (
                f"requires a work-group size of at least {3 * WARPGROUP_SIZE} and 48 KB of local memory, "
                f"got {device.work_group_limit} and {device.local_memory_limit} bytes"
            )
        return None

    def priority(self, problem: Problem, device: cs.DeviceInfo) -> float:
        return 4 if self.use_wgmma else 4.5

    def configs(self, problem: Problem, device: cs.DeviceInfo) -> Iterator[TensorCoreConfig]:
        layouts = get_problem_layouts(problem, device)
        for layout, count in zip(layouts, _RANKED_CONFIG_COUNTS, strict=False):
            tilings = [
                tiling
                for tiling in generate_tilings(layout, device, self.use_wgmma)
                if get_config_layout(layouts, tiling.config.transposed, tiling.config.halo) is layout
            ]
            tilings.sort(key=lambda tiling: estimate_cycles(tiling, device, self.cost_model))
            # Add a config without split-K, which remains valid under a scratch limit.
            unsplit = [tiling for tiling in tilings[count:] if tiling.main_loop.split_count == 1]
            for tiling in tilings[:count] + unsplit[:1]:
                yield tiling.config

    def get_tiling(self, problem: Problem, device: cs.DeviceInfo, config: TensorCoreConfig) -> Tiling:
        """Return the tiling of `config`, on the layout of `problem` that it was generated for."""
        layout = get_config_layout(get_problem_layouts(problem, device), config.transposed, config.halo)
        return create_tiling(layout, device, config, self.use_wgmma)

    def dispatch_data(self, problem: Problem, device: cs.DeviceInfo, config: TensorCoreConfig) -> cs.DispatchData:
        tiling = self.get_tiling(problem, device, config)
        layout = tiling.layout
        problem = layout.problem
        main_loop = tiling.main_loop

        packing_launches, buffers, defines = prepare_zero_points(problem, device)
        b_matrix_count = problem.groups_per_phase if layout.is_block_diagonal else prod(problem.unique_b.shape[:-3])
        b_matrix_count *= problem.subfilter_count
        b_tile_count = b_matrix_count * tiling.schedule.column_tile_count * main_loop.k_tile_count
        packed_bytes = b_tile_count * main_loop.b_tile_bytes
        buffers["packed"] = cs.Buffer(packed_bytes // 4, "int32")
        defines |= get_problem_defines(problem) | get_layout_defines(tiling, b_matrix_count)
        packing_launch = cs.launch_items(
            packed_bytes // (CHUNK_BYTES * layout.operand_parts),
            device,
            source=_DIRECTORY / "pack_b.cl",
            entry="pack_for_tensor_cores",
            args=(*cs.with_offsets(problem.b_name), "packed"),
            defines=defines,
        )
        packing_launches.append(packing_launch)

        extra_args = ["corrections", "padding"]
        if main_loop.split_count > 1:
            tile_count = tiling.schedule.tile_count
            counter_count = tile_count * WARPS_PER_WARPGROUP * config.consumer_warpgroups
            buffers["partial"] = cs.Buffer(main_loop.split_count * tile_count * config.tile_rows * config.tile_columns)
            buffers["arrivals"] = cs.Buffer(counter_count, "int32", kept=True, zeroed=True)
            extra_args += ["partial", "arrivals"]
        if layout.has_multi_group_blocks:
            extra_args += cs.with_offsets(problem.b_name)
        work_group_size = WARPGROUP_SIZE * (config.consumer_warpgroups + 1)
        launch = cs.Launch(
            source=_DIRECTORY / "kernel.cl",
            entry="implicit_gemm_tensor_core",
            args=get_kernel_args(problem, "packed", *extra_args),
            defines=defines | get_kernel_defines(tiling),
            global_size=(tiling.schedule.work_group_count * work_group_size,),
            local_size=(work_group_size,),
            local_memory=tiling.local_bytes,
            ptx_target="sm_90a" if self.use_wgmma else None,
        )
        return create_dispatch_data(problem, [launch], packing_launches, buffers)
