"""Register a custom kernel that packs its weights, and uses the shared epilogue for the bias and the activation."""

import numpy as np

import clselect as cs
from clselect.testing import check_kernel

SOURCE = """
#include "clselect/epilogue.h"

// Layout: the packed weights are [block of 8 output channels][input channel][8].
// Tiling: a work-item computes one block of 8 output channels of one pixel.
kernel void pointwise8(INPUT(X, x), global const float8 *packed, OUTPUT(Y, y), EPILOGUE_ARG) {
  const int w = get_global_id(0) % X_W;
  const int h = get_global_id(0) / X_W;
  const int channel_block = get_global_id(1);
  const int n = get_global_id(2);
  float8 accumulator = 0;
  for (int c = 0; c < X_C; c++) {
    accumulator += LOAD(X, x, INDEX(X, n, c, 0, h, w)) * packed[channel_block * X_C + c];
  }
  FINISH(y, 8, accumulator, n, 8 * channel_block, 0, h, w);
}
"""


class Pointwise8:
    name = "example.pointwise8"

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        # The selector rejects this kernel for any feature that the key omits, such as strides or padding.
        return cs.ParamsKey(
            op="conv",
            dtypes={"float32", "float16"},
            layouts={"NCHW", "NHWC"},
            features={"batch", "bias", "views"},
            activations=cs.ACTIVATIONS,
        )

    @cs.hookimpl
    def validate(self, layer: cs.Conv) -> str | None:
        return None if layer.window == (1, 1) else f"window must be 1x1, got {layer.window}"

    @cs.hookimpl
    def priority(self) -> float:
        return 1  # The built-in kernels use 2 to 9, and the lowest value is selected.

    @cs.hookimpl
    def dispatch_data(self, layer: cs.Conv, device: cs.DeviceInfo) -> cs.DispatchData:
        packing = cs.pack(
            "w", layer.operands["w"], "packed", device, split={0: 8}, order=(0, 2, 3, 4, 1), dtype="float32"
        )
        height, width = layer.spatial
        launch = cs.Launch(
            source=SOURCE,
            entry="pointwise8",
            args=("x", "x_offset", "packed", "y", "y_offset", "epilogue"),
            global_size=(height * width, cs.ceil_div(layer.out_channels, 8), layer.batch),
        )
        return cs.DispatchData(prepare=[packing.launch], launches=[launch], buffers={"packed": packing.buffer})


if __name__ == "__main__":
    cs.register(Pointwise8())
    print(cs.explain(cs.Conv(input=(1, 16, 10, 10), weights=(20, 16, 1, 1), bias=True, activation="relu")))

    x = np.ones((1, 16, 10, 10), np.float32)
    w = np.ones((20, 16, 1, 1), np.float32)
    print("\n16 products of 1, plus a bias of -1:", cs.conv(x, w, -np.ones(20), activation="relu")[0, 0, 0, 0])
    print(check_kernel("example.pointwise8", budget=20))
