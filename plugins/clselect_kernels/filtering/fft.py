"""Filtering by overlap-save FFT on a CPU. See fft.cl."""

from dataclasses import dataclass
from math import log2
from pathlib import Path
from typing import NamedTuple

import clselect as cs

from ..common.keys import ALL_FLOAT_DTYPES
from .direct import PREFERRED_PRIORITY, estimate_direct_cycles
from .keys import make_filter_key
from .problem import FilterLayer, Problem, create_problem

_SMALL_INTEGER_DTYPES = frozenset({"int8", "uint8", "int16", "uint16"})
_TILE_SIDES = tuple(2**exponent for exponent in range(4, 11))
_MIN_LANES = 4  # The narrowest vector that TRANSPOSE takes.
_WORK_ITEMS_PER_CORE = 4
_MAX_WORKSPACE_BYTES = 16 << 20
_TUNED_CONFIG_COUNT = 3
_FALLBACK_PRIORITY = 8.9

# The cost model, in cycles for each complex vector of a tile.
_TRANSFORM_CYCLES_PER_LEVEL = 2.6  # One radix-2 level of the forward transform and of the inverse.
_COPY_CYCLES = 36  # Loading, transposing, multiplying and storing.
_STRIDED_ELEMENT_CYCLES = 3  # For each lane, if the elements of a row are not adjacent.
_CACHE_MISS_CYCLES = 6  # If the tile exceeds _CACHED_TILE_BYTES.
_CACHED_TILE_BYTES = 128 << 10
_PREPARATION_CYCLES = 200_000  # The launches that compute the tables and spectra, for a whole call.


class FftConfig(NamedTuple):
    """The shape of a tile. A 1-D transform has the length `rows * columns`."""

    rows: int
    columns: int


@dataclass(frozen=True)
class _Tiling:
    problem: Problem
    config: FftConfig
    device: cs.DeviceInfo

    @property
    def lanes(self) -> int:
        return max(self.problem.get_lanes(self.device), _MIN_LANES)

    @property
    def is_1d(self) -> bool:
        return self.problem.spatial_axes[1].window == 1

    @property
    def tile_size(self) -> int:
        return self.config.rows * self.config.columns

    @property
    def steps(self) -> tuple[int, int]:
        """The rows and columns of a block's results. One of them is below 1 if the window does not fit."""
        _, height, width = self.problem.spatial_axes
        rows, columns = (1, self.tile_size) if self.is_1d else self.config
        return rows - height.window + 1, (columns - width.window + 1) // self.lanes * self.lanes

    @property
    def tile_count(self) -> int:
        problem, (step_h, step_w) = self.problem, self.steps
        depth, height, width = problem.spatial_axes
        signal_count = problem.batch_size * problem.channel_axis.out_size * depth.out_size
        block_count = cs.ceil_div(width.out_size, step_w)
        if self.is_1d:
            signal_count *= height.out_size
        else:
            block_count *= cs.ceil_div(height.out_size, step_h)
        return signal_count * cs.ceil_div(block_count, 2)

    @property
    def strip_pitch(self) -> int:
        """The distance between strips, which is odd so that a row is distributed over the cache sets."""
        return self.config.rows + 1

    @property
    def workspace_vectors(self) -> int:
        return self.config.columns // self.lanes * self.strip_pitch + self.config.columns

    def make_buffer(self, complex_count: int) -> cs.Buffer:
        return cs.Buffer(2 * complex_count, self.problem.compute_dtype)

    def count_work_items(self, item_count: int) -> int:
        workspace_bytes = self.make_buffer(self.workspace_vectors * self.lanes).spec.nbytes
        max_count = max(_MAX_WORKSPACE_BYTES // workspace_bytes, 1)
        return min(item_count, _WORK_ITEMS_PER_CORE * self.device.compute_units, max_count)

    def estimate_cycles(self) -> float:
        """Return the time of a call that also computes the spectra, each of which costs half as much as a tile."""
        problem = self.problem
        vector_cycles = _TRANSFORM_CYCLES_PER_LEVEL * log2(self.tile_size) + _COPY_CYCLES
        if problem.spatial_axes[2].pitches.get("x") != 1:
            vector_cycles += _STRIDED_ELEMENT_CYCLES * self.lanes
        if self.make_buffer(self.tile_size).spec.nbytes > _CACHED_TILE_BYTES:
            vector_cycles += _CACHE_MISS_CYCLES
        core_count = min(self.device.compute_units, self.count_work_items(self.tile_count))
        tiles_per_core = cs.ceil_div(self.tile_count, core_count)
        spectra_per_core = cs.ceil_div(problem.channel_axis.out_size, core_count)
        vector_count = (tiles_per_core + spectra_per_core / 2) * self.tile_size / problem.get_lanes(self.device)
        return vector_count * vector_cycles + _PREPARATION_CYCLES


class FftFilter:
    """The kernel `<op>.cpu_fft`, where `op` is "correlate" or "conv"."""

    def __init__(self, op: str) -> None:
        self.name = f"{op}.cpu_fft"
        self._op = op

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        dtypes = ALL_FLOAT_DTYPES | _SMALL_INTEGER_DTYPES
        return make_filter_key(self._op, dtypes, precision="fast", ranks=(1, 2), excluded_features={"groups"})

    @cs.hookimpl
    def validate(self, layer: FilterLayer, device: cs.DeviceInfo) -> str | None:
        problem = create_problem(layer)
        if not device.is_cpu:
            return f"device kind must be cpu, got {device.kind}"
        if layer.is_float != cs.DTYPES[layer.out_dtype].is_float:
            return (
                f"dtype and out_dtype must both be floats or both be integers, got {layer.dtype} and {layer.out_dtype}"
            )
        if problem.inputs_per_group > 1:
            return f"a group must have 1 input channel, got {problem.inputs_per_group}"
        if not _rank_tilings(problem, device):
            side = _TILE_SIDES[-1]
            return f"the window must be smaller than {side} x {side}, or than {side**2} in 1-D, got {layer.weights}"
        return None

    @cs.hookimpl
    def priority(self, layer: FilterLayer, device: cs.DeviceInfo) -> float:
        """Rank this kernel ahead of the direct one if it is estimated to be faster."""
        problem = create_problem(layer)
        fft_cycles = _rank_tilings(problem, device)[0].estimate_cycles()
        is_faster = fft_cycles < estimate_direct_cycles(problem, device)
        return PREFERRED_PRIORITY - 0.1 if is_faster else _FALLBACK_PRIORITY

    @cs.hookimpl
    def configs(self, layer: FilterLayer, device: cs.DeviceInfo) -> list[FftConfig]:
        tilings = _rank_tilings(create_problem(layer), device)
        return [tiling.config for tiling in tilings[:_TUNED_CONFIG_COUNT]]

    @cs.hookimpl
    def dispatch_data(self, layer: FilterLayer, device: cs.DeviceInfo, config: FftConfig) -> cs.DispatchData:
        problem = create_problem(layer)
        tiling = _Tiling(problem, config, device)
        root_count, filter_count = max(config), problem.channel_axis.out_size
        defines = problem.make_defines(tiling.lanes) | {
            "GROUP_SIZE": 1,
            "ROWS": config.rows,
            "COLUMNS": config.columns,
            "STEP_H": tiling.steps[0],
            "STEP_W": tiling.steps[1],
            "IS_1D": tiling.is_1d,
            "TILE_COUNT": tiling.tile_count,
            "STRIP_PITCH": tiling.strip_pitch,
            "WORKSPACE_SIZE": tiling.workspace_vectors,
            "ROOT_COUNT": root_count,
        }

        def make_launch(entry: str, args: tuple[str, ...], work_item_count: int) -> cs.Launch:
            source = Path(__file__).with_suffix(".cl")
            return cs.Launch(
                source=source, entry=entry, args=args, defines=defines, global_size=(work_item_count,), local_size=(1,)
            )

        workspace_size = tiling.workspace_vectors * tiling.lanes
        spectra_items, filter_items = tiling.count_work_items(filter_count), tiling.count_work_items(tiling.tile_count)
        filter_args = (*cs.with_offsets("x"), "tables", "spectra", "workspaces", *problem.output_args)
        return cs.DispatchData(
            prepare=[
                make_launch("compute_fft_tables", ("tables",), device.compute_units),
                make_launch("compute_fft_spectra", ("w", "tables", "spectra", "spectra_workspaces"), spectra_items),
            ],
            launches=[make_launch("filter_fft", filter_args, filter_items)],
            buffers={
                "tables": tiling.make_buffer(root_count + (tiling.tile_size if tiling.is_1d else 0)),
                "spectra": tiling.make_buffer(filter_count * tiling.tile_size),
                "spectra_workspaces": tiling.make_buffer(spectra_items * workspace_size),
                "workspaces": tiling.make_buffer(filter_items * workspace_size),
            },
        )


def _rank_tilings(problem: Problem, device: cs.DeviceInfo) -> list[_Tiling]:
    """Return the tilings that fit the window, the fastest first."""
    tilings = [_Tiling(problem, FftConfig(rows, columns), device) for rows in _TILE_SIDES for columns in _TILE_SIDES]
    if tilings[0].is_1d:  # Each length needs only one shape.
        tilings = [tiling for tiling in tilings if tiling.config.columns // tiling.config.rows in (1, 2)]
    return sorted((tiling for tiling in tilings if min(tiling.steps) >= 1), key=_Tiling.estimate_cycles)
