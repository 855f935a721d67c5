"""A 1x1 convolution kernel for clselect. The OpenCL C is in pointwise.cl."""

from pathlib import Path

import clselect as cs


class Pointwise:
    name = "acme_kernels.pointwise"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        # 1. Say what the kernel supports. A layer that needs anything else never reaches it.
        return cs.ParamsKey(
            op="conv",
            dtypes={"float32", "float16"},
            layouts={"NCHW", "NHWC"},
            features={"batch", "stride", "bias", "residual", "views"},
            activations=cs.ACTIVATIONS,
        )

    @cs.hookimpl
    def validate(self, layer: cs.Conv) -> str | None:
        # 2. Reject what a key cannot express, with the reason.
        return None if layer.window == (1, 1) else f"needs a 1x1 window, got {layer.window}"

    @cs.hookimpl
    def priority(self) -> float:
        # 3. The lowest wins, and the built-in kernels use 2 to 9.
        return 1

    @cs.hookimpl
    def configs(self, device: cs.DeviceInfo) -> list[int]:
        # 4. What the tuner may try, the best guess first: here, the size of a work-group.
        return [size for size in (64, 128, 32, 16) if size <= device.work_group_limit]

    @cs.hookimpl
    def dispatch_data(self, layer: cs.Conv, config: int) -> cs.DispatchData:
        # 5. Describe the launch. Its arguments go by name.
        height, width = layer.out_spatial
        launch = cs.Launch(
            source=Path(__file__).with_name("pointwise.cl"),
            entry="pointwise",
            defines={"GROUP_SIZE": config},
            args=(*cs.with_offsets("x"), "w", *cs.with_offsets("y"), "epilogue", *cs.with_offsets("residual") * layer.residual),
            global_size=(cs.round_up(height * width, config), layer.out_channels, layer.batch),
            local_size=(config, 1, 1),
            local_memory=4 * config,
        )
        return cs.DispatchData(launches=[launch])


KERNELS = [Pointwise()]
