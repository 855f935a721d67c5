"""The kernel that accepts every BlurPool layer. See direct.cl."""

from pathlib import Path

import clselect as cs
from clselect_blurpool.operator import BlurPool

DTYPES = {"float16", "float32", "float64"}


class Direct:
    name = "blur_pool.direct"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return cs.ParamsKey(
            op="blur_pool",
            dtypes=DTYPES,
            out_dtypes=DTYPES,
            features={"residual", "post_ops", "views", "large"},
            activations=cs.ACTIVATIONS,
        )

    @cs.hookimpl
    def configs(self) -> list[int]:
        """Return the numbers of output rows per item, starting with the default."""
        return [1, 4]

    @cs.hookimpl
    def dispatch_data(self, layer: BlurPool, device: cs.DeviceInfo, config: int) -> cs.DispatchData:
        batch, channels, height, width = layer.output
        args = [*cs.with_offsets("x", "y"), "epilogue"]
        if layer.residual:
            args += cs.with_offsets("residual")
        launch = cs.launch_items(
            batch * channels * cs.ceil_div(height, config) * width,
            device,
            source=Path(__file__).with_name("direct.cl"),
            entry="blur_pool",
            args=args,
            defines={
                "FILTER_SIZE": layer.filter_size,
                "COEFFICIENTS": ", ".join(f"{coefficient}f" for coefficient in layer.coefficients),
                "PAD_BEGIN": layer.padding[0],
                "STRIDE": layer.stride,
                "ROWS_PER_ITEM": config,
            },
        )
        return cs.DispatchData(launches=[launch])
