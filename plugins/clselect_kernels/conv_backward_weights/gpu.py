"""The weight gradient on any GPU. See gpu.cl."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import clselect as cs

from ..common.keys import ALL_FLOAT_DTYPES, make_key
from .problem import OPERATOR, GradientProblem

_LOCAL_PADDING = 4
_STAGE_COUNT = 2
_MIN_K_TILES_PER_SPLIT = 8
_ACCUMULATORS_PER_MULTIPROCESSOR = 1 << 15
"""Split-K adds work-groups until each multiprocessor has about this many accumulators."""
_PRODUCTS_PER_LOAD = 24
"""The number of multiply-adds that take as long as loading one element of a tile."""


class GpuConfig(NamedTuple):
    """A tiling of gpu.cl.

    Attributes:
        tile_rows: The out channels per work-group.
        tile_columns: The (tap, channel) pairs per work-group.
        item_size: The rows, and the columns, per work-item.
        tile_k: The pixels per K tile.
        split_count: The split-K factor.
    """

    tile_rows: int
    tile_columns: int
    item_size: int
    tile_k: int
    split_count: int = 1

    @property
    def work_group_size(self) -> int:
        return self.tile_rows * self.tile_columns // self.item_size**2

    def get_local_bytes(self, problem: GradientProblem) -> int:
        """Return the size of both stages."""
        line_elements = self.tile_rows + self.tile_columns + 2 * _LOCAL_PADDING
        return _STAGE_COUNT * self.tile_k * line_elements * problem.sum_bytes

    def count_tiles(self, layer: cs.ConvBackwardWeights) -> int:
        """Return the number of output tiles over all groups."""
        row_tiles = cs.ceil_div(layer.out_channels // layer.groups, self.tile_rows)
        return layer.groups * row_tiles * cs.ceil_div(layer.tap_count * layer.weights[1], self.tile_columns)


_TILE_SHAPES = (
    GpuConfig(128, 128, 8, 8),
    GpuConfig(64, 128, 8, 8),
    GpuConfig(64, 64, 4, 16),
    GpuConfig(32, 32, 4, 16),
    GpuConfig(16, 64, 4, 8),
    GpuConfig(16, 16, 4, 8),
)


class GpuTiled:
    """The kernel `conv_backward_weights.gpu_tiled`."""

    name = f"{OPERATOR}.gpu_tiled"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return make_key(OPERATOR, ALL_FLOAT_DTYPES, reorder="NHWC")

    @cs.hookimpl
    def validate(self, layer: cs.ConvBackwardWeights, device: cs.DeviceInfo) -> str | None:
        if not _get_supported_shapes(GradientProblem.from_layer(layer), device):
            return (
                "requires a work-group size of at least 16 and 5 KB of local memory, "
                f"got {device.work_group_limit} and {device.local_memory} bytes"
            )
        return None

    @cs.hookimpl
    def priority(self, device: cs.DeviceInfo) -> float:
        return 8 if device.is_cpu else 6

    @cs.hookimpl
    def configs(self, layer: cs.ConvBackwardWeights, device: cs.DeviceInfo) -> Iterator[GpuConfig]:
        problem = GradientProblem.from_layer(layer)

        def estimate_cost(config: GpuConfig) -> float:
            load_cost = _PRODUCTS_PER_LOAD * (config.tile_rows + config.tile_columns)
            work_group_count = config.count_tiles(layer) * config.split_count
            busy_count = max(work_group_count, device.compute_units)
            return busy_count / config.split_count * (config.tile_rows * config.tile_columns + load_cost)

        configs = []
        for shape in _get_supported_shapes(problem, device):
            accumulator_count = shape.count_tiles(layer) * shape.tile_rows * shape.tile_columns
            split_count = min(
                _ACCUMULATORS_PER_MULTIPROCESSOR * device.compute_units // accumulator_count,
                layer.reduction_length // (shape.tile_k * _MIN_K_TILES_PER_SPLIT),
                problem.max_partial_count,
            )
            configs.append(shape._replace(split_count=max(split_count, 1)))
        configs.sort(key=estimate_cost)
        yield from configs
        if configs[0].split_count > 1:  # A config without split-K remains valid under a scratch limit.
            yield configs[0]._replace(split_count=1)

    @cs.hookimpl
    def dispatch_data(self, layer: cs.ConvBackwardWeights, device: cs.DeviceInfo, config: GpuConfig) -> cs.DispatchData:
        problem = GradientProblem.from_layer(layer)
        launch = cs.Launch(
            source=Path(__file__).with_suffix(".cl"),
            entry="weight_gradient_gpu",
            args=(),
            defines={
                "TILE_ROWS": config.tile_rows,
                "TILE_COLUMNS": config.tile_columns,
                "ITEM_SIZE": config.item_size,
                "TILE_K": config.tile_k,
                "LOCAL_PADDING": _LOCAL_PADDING,
            },
            global_size=(config.count_tiles(layer) * config.split_count * config.work_group_size,),
            local_size=(config.work_group_size,),
            local_memory=config.get_local_bytes(problem),
        )
        return problem.create_dispatch_data(launch, device, config.split_count)


def _get_supported_shapes(problem: GradientProblem, device: cs.DeviceInfo) -> list[GpuConfig]:
    """Return the tile shapes within the limits of `device`. float64 has too few registers for the largest items."""
    return [
        shape
        for shape in _TILE_SHAPES
        if shape.work_group_size <= device.work_group_limit
        and shape.get_local_bytes(problem) <= device.local_memory
        and shape.item_size * problem.sum_bytes <= 32
    ]
