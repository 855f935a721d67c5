import numpy as np
import clselect as cs

SOURCE = """
#include "clselect/epilogue.h"

kernel void pointwise(INPUT(X, x), global const float *w, OUTPUT(Y, y), EPILOGUE_ARG) {
  const int column = get_global_id(0), row = get_global_id(1), filter = get_global_id(2);
  float sum = 0;
  for (int c = 0; c < X_C; c++) sum += w[filter * X_C + c] * LOAD(X, x, INDEX(X, 0, c, 0, row, column));
  FINISH(y, 1, sum, 0, filter, 0, row, column);
}
"""

class Pointwise:
    name = "acme.pointwise"

    @cs.hookimpl
    def supported_key(self):
        return cs.ParamsKey(
            op="conv", dtypes={"float32"}, layouts={"NCHW", "NHWC"}, features={"bias"}, activations=cs.ACTIVATIONS
        )

    @cs.hookimpl
    def validate(self, layer):
        return None if layer.window == (1, 1) else f"needs a 1x1 window, got {layer.window}"

    @cs.hookimpl
    def priority(self):
        return 1  # The built-in kernels use 2 to 9, and the lowest wins.

    @cs.hookimpl
    def dispatch_data(self, layer):
        height, width = layer.out_spatial
        args = ("x", "x_offset", "w", "y", "y_offset", "epilogue")
        launch = cs.Launch(source=SOURCE, entry="pointwise", args=args, global_size=(width, height, layer.out_channels))
        return cs.DispatchData(launches=[launch])

cs.register(Pointwise())  # Registering the same name again replaces it.
layer = cs.Conv(input=(1, 8, 5, 5), weights=(4, 8, 1, 1))
assert cs.select(layer).kernel == "acme.pointwise"
assert (cs.conv(np.ones(layer.input, np.float32), np.ones(layer.weights)) == 8).all()

from clselect.testing import check_kernel

print(check_kernel("acme.pointwise", budget=12))
