"""Winograd convolution, F(2x2, 3x3) and F(4x4, 3x3), for layers with precision="fast". See winograd.cl."""

from pathlib import Path

import clselect as cs

from ..common.keys import FLOAT_DTYPES, get_output_args, make_key

# The Toom-Cook matrices by tile size. Tile 2 interpolates at 0, 1, -1 and infinity; tile 4 also at 2 and -2.
_MATRICES: dict[int, dict[str, list[list[float]]]] = {
    2: {
        "BT": [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        "G": [[1, 0, 0], [1 / 2, 1 / 2, 1 / 2], [1 / 2, -1 / 2, 1 / 2], [0, 0, 1]],
        "AT": [[1, 1, 1, 0], [0, 1, -1, -1]],
    },
    4: {
        "BT": [[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
               [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]],
        "G": [[1 / 4, 0, 0], [-1 / 6, -1 / 6, -1 / 6], [-1 / 6, 1 / 6, -1 / 6],
              [1 / 24, 1 / 12, 1 / 6], [1 / 24, -1 / 12, 1 / 6], [0, 0, 1]],
        "AT": [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    },
}  # fmt: skip

# The cost model's unit is the time of one multiply-add on a CPU core.
_CACHE_CAPACITY_BYTES = 20 << 20
_CACHED_WEIGHT_READ_COST = 7  # Per transformed weight, if all of them fit in the cache.
_UNCACHED_WEIGHT_READ_COST = 14
_TRANSFORM_COST = 20  # Per element of the transformed inputs and of the products.
_REORDER_COST = 10  # Per such element, if the tensors must be reordered to NHWC.
_LAUNCH_OVERHEAD_COST = 2e6
_MAX_RELATIVE_COST = 0.85  # Winograd is the default only below this fraction of a direct convolution's cost.

_FLOAT32_BYTES = 4
_CACHE_LINE_ELEMENTS = 16


class Winograd:
    """The kernel `conv.winograd_<tile_size>x<tile_size>`."""

    def __init__(self, tile_size: int) -> None:
        self.name = f"conv.winograd_{tile_size}x{tile_size}"
        self._tile_size = tile_size
        self._point_count = (tile_size + 2) ** 2

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return make_key(
            "conv",
            FLOAT_DTYPES,
            {"NHWC"},
            extra_features={"padding_mode"},
            excluded_features={"stride", "groups", "depthwise", "depth_multiplier"},
            ranks=(2,),
            dilation=False,
            precision="fast",
            reorder="NHWC",
        )

    @cs.hookimpl
    def validate(self, layer: cs.Conv) -> str | None:
        return None if layer.window == (3, 3) else f"window must be 3x3, got {layer.window}"

    @cs.hookimpl
    def priority(self, layer: cs.Conv, device: cs.DeviceInfo, reordered: bool) -> float:
        """Rank this kernel ahead of the direct CPU kernel if it is estimated to be faster, by its relative cost."""
        direct_cost = layer.operation_count / 2
        relative_cost = self._estimate_cost(layer, reordered) / direct_cost
        return 3 + relative_cost if device.is_cpu and relative_cost < _MAX_RELATIVE_COST else 8.5

    @cs.hookimpl
    def dispatch_data(self, layer: cs.Conv, device: cs.DeviceInfo) -> cs.DispatchData:
        lanes = device.lanes
        tile_count = self._count_tiles(layer)
        inputs = self._make_transformed_spec(tile_count, layer.channels, lanes)
        products = self._make_transformed_spec(tile_count, layer.out_channels, lanes)
        defines: cs.Defines = {
            "TILE": self._tile_size,
            "LANES": lanes,
            **_MATRICES[self._tile_size],
            "INPUT_POINT_PITCH": inputs.strides[0],
            "INPUT_TILE_PITCH": inputs.strides[1],
            "PRODUCT_POINT_PITCH": products.strides[0],
            "PRODUCT_TILE_PITCH": products.strides[1],
        }

        def make_launch(entry: str, row_count: int, channels: int, args: tuple[str, ...]) -> cs.Launch:
            return cs.launch_items(
                row_count * cs.ceil_div(channels, lanes),
                device,
                source=Path(__file__).with_suffix(".cl"),
                entry=entry,
                args=args,
                defines=defines | {entry.upper(): True},
            )

        # The GEMM has precision="exact": the transforms would amplify TF32's error beyond the tolerance of "fast".
        weights_shape = (self._point_count, layer.channels, layer.out_channels)
        gemm = cs.Gemm(a=inputs, b=weights_shape, constant_b=True).with_views(y=products)
        return cs.DispatchData(
            prepare=[make_launch("transform_weights", layer.channels, layer.out_channels, ("w", "weights"))],
            launches=[
                make_launch("transform_inputs", tile_count, layer.channels, (*cs.with_offsets("x"), "inputs")),
                cs.SubLayer(gemm, {"x": "inputs", "w": "weights", "y": "products"}),
                make_launch("transform_outputs", tile_count, layer.out_channels, ("products", *get_output_args(layer))),
            ],
            buffers={
                "weights": cs.Buffer(gemm.operands["w"].size),
                "inputs": cs.Buffer(self._point_count * inputs.strides[0]),
                "products": cs.Buffer(self._point_count * products.strides[0]),
            },
        )

    def _estimate_cost(self, layer: cs.Conv, reordered: bool) -> float:
        """Return the estimated time on a CPU, in multiply-adds."""
        tile_count = self._count_tiles(layer)
        weights_per_point = layer.channels * layer.out_channels
        weights_are_cached = _FLOAT32_BYTES * self._point_count * weights_per_point <= _CACHE_CAPACITY_BYTES
        weight_read_cost = _CACHED_WEIGHT_READ_COST if weights_are_cached else _UNCACHED_WEIGHT_READ_COST
        # With few tiles, the GEMM is bound by reading the transformed weights.
        gemm_cost = weights_per_point * max(tile_count, weight_read_cost)

        padded_channels = sum(
            cs.round_up(count, _CACHE_LINE_ELEMENTS) for count in (layer.channels, layer.out_channels)
        )
        element_cost = _TRANSFORM_COST + _REORDER_COST if reordered else _TRANSFORM_COST
        transform_cost = element_cost * tile_count * padded_channels
        return self._point_count * (gemm_cost + transform_cost) + _LAUNCH_OVERHEAD_COST

    def _count_tiles(self, layer: cs.Conv) -> int:
        height, width = layer.out_spatial
        return layer.batch * cs.ceil_div(height, self._tile_size) * cs.ceil_div(width, self._tile_size)

    def _make_transformed_spec(self, tile_count: int, channels: int, lanes: int) -> cs.TensorSpec:
        """Return the spec of a [point][tile][channel] buffer.

        The pitch between points is an odd number of cache lines; otherwise a tile's points would map to one cache set.
        """
        tile_pitch = cs.round_up(channels, lanes)
        point_pitch = cs.round_up(tile_count * tile_pitch, 2 * _CACHE_LINE_ELEMENTS) + _CACHE_LINE_ELEMENTS
        return cs.TensorSpec((self._point_count, tile_count, channels), pitches=(point_pitch, tile_pitch, 1))
