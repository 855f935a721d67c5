"""The weight gradient on NVIDIA's tensor cores. See tensor_core.cl."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import clselect as cs

from ..common.keys import FLOAT_DTYPES, make_key
from ..implicit_gemm.tensor_core.defines import generate_wgmma_macro, get_ptx_type
from ..implicit_gemm.tensor_core.layout import CHUNK_BYTES, K_BLOCK_BYTES, MAX_K_TILE_BYTES
from ..implicit_gemm.tensor_core.tiling import WARPGROUP_SIZE
from .problem import OPERATOR, GradientProblem

_WARPGROUP_ROWS = 64
_MIN_TILE_COLUMNS = 64
_ALIGNMENT_BYTES = 1024
_MAX_LOOKAHEAD = 4
_MIN_K_TILES_PER_SPLIT = 2
_MAX_PIXELS_PER_ACCUMULATOR = 1 << 15
"""Tensor cores truncate when they accumulate. In a longer split the bias would be visible in a 16-bit result."""
_PARTIAL_SUM_BYTES_PER_MULTIPROCESSOR = 64 << 10
_RANKED_CONFIG_COUNT = 12

# The cost model, in multiprocessor cycles.
_PRODUCTS_PER_CYCLE = 2048
"""The 16-bit multiply-adds of wgmma. TF32 has half of that rate, and mma.sync about two thirds."""
_LOADED_BYTES_PER_CYCLE = 40
_CYCLES_PER_K_TILE = 100
_CYCLES_PER_WAVE = 2500
_STORED_BYTES_PER_CYCLE = 24
_REDUCED_BYTES_PER_CYCLE = 16
_REDUCTION_LAUNCH_CYCLES = 4000


class TensorCoreConfig(NamedTuple):
    """A tiling of tensor_core.cl.

    Attributes:
        warpgroups: The warpgroups per work-group. A multiprocessor runs two warpgroups.
        mma_tiles_per_warp: The tiles of 16 (tap, channel) pairs per warp.
        tile_columns: The out channels per work-group.
        split_count: The split-K factor.
    """

    warpgroups: int
    mma_tiles_per_warp: int
    tile_columns: int
    split_count: int = 1

    @property
    def tile_rows(self) -> int:
        return self.warpgroups * self.mma_tiles_per_warp * _WARPGROUP_ROWS


@dataclass(frozen=True)
class _Tiling:
    """What follows from a config for one problem on one device."""

    problem: GradientProblem
    device: cs.DeviceInfo
    config: TensorCoreConfig
    use_wgmma: bool

    @property
    def element_bytes(self) -> int:
        return self.problem.views["x"].itemsize

    @property
    def uses_3xtf32(self) -> bool:
        return self.element_bytes == 4 and self.problem.layer.precision == "exact"

    @property
    def has_async_b(self) -> bool:
        return self.element_bytes == 2 and _has_aligned_channels(self.problem, "grad_y")

    @property
    def tile_count(self) -> int:
        group_count, channel_count = self.problem.views["x"].shape[-2:]
        row_tiles = cs.ceil_div(self.problem.layer.tap_count * channel_count, self.config.tile_rows)
        return group_count * row_tiles * cs.ceil_div(self.problem.views["grad_y"].shape[-1], self.config.tile_columns)

    @property
    def k_tile_count(self) -> int:
        return cs.ceil_div(self.problem.layer.reduction_length * self.element_bytes, MAX_K_TILE_BYTES)

    @property
    def resident_work_groups(self) -> int:
        """The work-groups per multiprocessor."""
        return 2 // self.config.warpgroups

    @property
    def has_partial_sums(self) -> bool:
        """Whether a reduction follows. It also serves as the transposition that makes the stores contiguous."""
        return self.config.split_count > 1 or (self.problem.layer.tap_count > 1 and self.problem.max_partial_count > 0)

    @property
    def lookahead(self) -> int:
        """The K tiles in flight that local memory has room for, or 0."""
        limit = self.device.local_memory_limit // self.resident_work_groups - 2 * _ALIGNMENT_BYTES
        return max((count for count in range(1, _MAX_LOOKAHEAD + 1) if self.get_local_bytes(count) <= limit), default=0)

    def get_stage_counts(self, lookahead: int) -> tuple[int, int]:
        """Return the tiles of A and of B in local memory. A 16-bit wgmma still reads a stage during the next step."""
        busy_stages = 2 if self.use_wgmma and self.element_bytes == 2 else 1
        return busy_stages + lookahead, busy_stages + (lookahead if self.has_async_b else 1)

    def get_local_bytes(self, lookahead: int) -> int:
        a_stages, b_stages = self.get_stage_counts(lookahead)
        b_lines = self.config.tile_columns * (2 if self.uses_3xtf32 else 1)
        return (a_stages * self.config.tile_rows + b_stages * b_lines) * MAX_K_TILE_BYTES

    def estimate_cycles(self) -> float:
        """Return the estimated time of the busiest multiprocessor, and of the reduction."""
        config, unit_count = self.config, self.device.compute_units
        tile_elements = config.tile_rows * config.tile_columns
        mma_cycles = tile_elements * MAX_K_TILE_BYTES / 2 / _PRODUCTS_PER_CYCLE * (3 if self.uses_3xtf32 else 1)
        load_cycles = (config.tile_rows + config.tile_columns) * MAX_K_TILE_BYTES / _LOADED_BYTES_PER_CYCLE
        k_tile_cycles = max(mma_cycles * (1 if self.use_wgmma else 1.5), load_cycles) + _CYCLES_PER_K_TILE
        work_group_cycles = cs.ceil_div(self.k_tile_count, config.split_count) * k_tile_cycles
        work_group_cycles += 4 * tile_elements / _STORED_BYTES_PER_CYCLE
        work_groups_per_unit = cs.ceil_div(self.tile_count * config.split_count, unit_count)
        wave_count = cs.ceil_div(work_groups_per_unit, self.resident_work_groups)
        cycles = wave_count * (self.resident_work_groups * work_group_cycles + _CYCLES_PER_WAVE)
        if self.has_partial_sums:
            partial_bytes = 4 * config.split_count * self.problem.layer.operands["y"].size
            cycles += _REDUCTION_LAUNCH_CYCLES + partial_bytes / (_REDUCED_BYTES_PER_CYCLE * unit_count)
        return cycles


class TensorCore:
    """The kernel `conv_backward_weights.wgmma` or `conv_backward_weights.mma`.

    Args:
        use_wgmma: Whether the main loop uses `wgmma` instead of `mma.sync`.
    """

    def __init__(self, use_wgmma: bool) -> None:
        self._use_wgmma = use_wgmma
        self._feature = "wgmma" if use_wgmma else "mma"
        self.name = f"{OPERATOR}.{self._feature}"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return make_key(OPERATOR, FLOAT_DTYPES, reorder="NHWC", device_features={self._feature})

    @cs.hookimpl
    def validate(self, layer: cs.ConvBackwardWeights, device: cs.DeviceInfo) -> str | None:
        if device.work_group_limit < 2 * WARPGROUP_SIZE or device.local_memory_limit < 96 << 10:
            return (
                f"requires a work-group size of at least {2 * WARPGROUP_SIZE} and 96 KB of local memory, "
                f"got {device.work_group_limit} and {device.local_memory_limit} bytes"
            )
        if (free_bytes := _prepare_problem(layer, device).free_scratch_bytes) < 0:
            return f"a copy of x with aligned channels would exceed the scratch budget by {-free_bytes} bytes"
        return None

    @cs.hookimpl
    def priority(self) -> float:
        return 4 if self._use_wgmma else 4.5

    @cs.hookimpl
    def configs(self, layer: cs.ConvBackwardWeights, device: cs.DeviceInfo) -> Iterator[TensorCoreConfig]:
        tilings = sorted(self._generate_tilings(_prepare_problem(layer, device), device), key=_Tiling.estimate_cycles)
        for tiling in tilings[:_RANKED_CONFIG_COUNT]:
            yield tiling.config

    @cs.hookimpl
    def dispatch_data(
        self, layer: cs.ConvBackwardWeights, device: cs.DeviceInfo, config: TensorCoreConfig
    ) -> cs.DispatchData:
        problem = _prepare_problem(layer, device)
        tiling = _Tiling(problem, device, config, self._use_wgmma)
        group_count, channel_count = problem.views["x"].shape[-2:]
        a_stages, b_stages = tiling.get_stage_counts(tiling.lookahead)
        b_load_bytes = problem.aligned_pixel_lanes * tiling.element_bytes
        defines: cs.Defines = {
            "USE_WGMMA": self._use_wgmma,
            "USE_3XTF32": tiling.uses_3xtf32,
            "ELEMENT_BYTES": tiling.element_bytes,
            "WARPGROUPS": config.warpgroups,
            "MMA_TILES": config.mma_tiles_per_warp,
            "TILE_COLUMNS": config.tile_columns,
            "MERGED_GROUPS": layer.groups // group_count,
            "CHANNELS": channel_count,
            "A_STAGES": a_stages,
            "B_STAGES": b_stages,
            "LOOKAHEAD": tiling.lookahead,
            "ASYNC_B": tiling.has_async_b,
            "B_LOAD_BYTES": b_load_bytes,
            "B_LOAD_WORDS": b_load_bytes // 4,
            "GATHER_THROUGH_L1": layer.tap_count > 1 and channel_count < config.tile_rows,
            "ACCUMULATOR_OPERAND": '"+f"',
        }
        ptx_type = get_ptx_type(layer.dtype)
        if self._use_wgmma:
            a_from_local = tiling.element_bytes == 2
            defines["WGMMA(d, a, b, scale_d)"] = generate_wgmma_macro(
                config.tile_columns, layer.dtype, layer.dtype, a_from_local, mn_major=(True, tiling.has_async_b)
            )
        else:
            shape = f"m16n8k{K_BLOCK_BYTES // tiling.element_bytes}"
            defines["MMA_VARIANT"] = f'"{shape}.row.col.f32.{ptx_type}.{ptx_type}.f32"'
        work_group_size = config.warpgroups * WARPGROUP_SIZE
        launch = cs.Launch(
            source=Path(__file__).with_suffix(".cl"),
            entry="weight_gradient_tensor_core",
            args=(),
            defines=defines,
            global_size=(tiling.tile_count * config.split_count * work_group_size,),
            local_size=(work_group_size,),
            local_memory=tiling.get_local_bytes(tiling.lookahead) + _ALIGNMENT_BYTES,
            ptx_target="sm_90a" if self._use_wgmma else None,
        )
        return problem.create_dispatch_data(launch, device, config.split_count, tiling.has_partial_sums)

    def _generate_tilings(self, problem: GradientProblem, device: cs.DeviceInfo) -> Iterator[_Tiling]:
        """Yield the tilings that fit in the registers and the local memory, each with up to three split-K factors."""
        has_long_accumulators = problem.views["x"].itemsize == 2
        max_accumulator_columns = 256 if has_long_accumulators else 128
        column_count = problem.views["grad_y"].shape[-1]
        for warpgroups, mma_tiles, tile_columns in product((2, 1), (1, 2, 3), (64, 128, 192, 256)):
            config = TensorCoreConfig(warpgroups, mma_tiles, tile_columns)
            tiling = _Tiling(problem, device, config, self._use_wgmma)
            fits_registers = mma_tiles * tile_columns <= max_accumulator_columns
            if not tiling.has_async_b and tile_columns > 128 * warpgroups:
                fits_registers = False
            if not fits_registers or not tiling.lookahead or tile_columns >= column_count + _MIN_TILE_COLUMNS:
                continue
            min_count = 1
            if has_long_accumulators:
                min_count = cs.ceil_div(problem.layer.reduction_length, _MAX_PIXELS_PER_ACCUMULATOR)
            max_count = max(min(tiling.k_tile_count // _MIN_K_TILES_PER_SPLIT, problem.max_partial_count), 1)
            one_wave_count = device.compute_units * tiling.resident_work_groups / tiling.tile_count
            counts = {min(max(int(waves * one_wave_count), min_count), max_count) for waves in (0.5, 1, 2, 3)}
            for split_count in sorted(counts):
                yield _Tiling(problem, device, config._replace(split_count=split_count), self._use_wgmma)


def _has_aligned_channels(problem: GradientProblem, name: str) -> bool:
    """Return whether the channels of each group of the operand `name` consist of full, aligned chunks."""
    view = problem.views[name]
    chunk_channels = CHUNK_BYTES // view.itemsize
    return view.shape[-1] % chunk_channels == 0 and view.get_aligned_lanes(-1) >= chunk_channels


@lru_cache(maxsize=32)
def _prepare_problem(layer: cs.ConvBackwardWeights, device: cs.DeviceInfo) -> GradientProblem:
    """Return the problem with narrow groups merged, and with the operands staged that cannot be loaded efficiently."""
    max_factor = max(_MIN_TILE_COLUMNS * layer.groups // layer.out_channels, 1)
    factor = max(factor for factor in range(1, max_factor + 1) if layer.groups % factor == 0)
    problem = GradientProblem.from_layer(layer).merge_groups(factor)
    itemsize = problem.views["x"].itemsize
    if not _has_aligned_channels(problem, "x"):
        problem = problem.stage_operand("x", device, CHUNK_BYTES // itemsize)
    if itemsize == 2 and not _has_aligned_channels(problem, "grad_y") and problem.aligned_pixel_lanes < 4:
        staged = problem.stage_operand("grad_y", device, CHUNK_BYTES // itemsize)
        if staged.free_scratch_bytes >= _PARTIAL_SUM_BYTES_PER_MULTIPROCESSOR * device.compute_units:
            return staged
    return problem
