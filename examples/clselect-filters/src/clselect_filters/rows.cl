// Direct convolution for a few output channels, vectorized along the width.
//
// Layout: x and y are dense NCHW.
// Tiling: an item computes LANES adjacent outputs of one row, for every output channel. Each input vector is loaded
// once, and multiplied by one weight per output channel.
//
// Constants
//   LANES   outputs per vector
#include "clselect/epilogue.h"
#include "clselect/items.h"

kernel WORK_GROUP(GROUP_SIZE) void filter_rows(global const float *x, global const float *w, global float *y,
                                               EPILOGUE_ARG) {
  FOR_EACH_ITEM(item) {
    uindex_t index = item;
    const int column = take_axis(&index, CEIL_DIV(Y_W, LANES)) * LANES;
    const int row = take_axis(&index, Y_H);
    const int n = index;
    const int remaining_columns = Y_W - column;

    VEC(float, LANES) accumulators[Y_C] = {0};
    for (int c = 0; c < X_C; c++) {
      for (int ky = 0; ky < WINDOW_H; ky++) {
        UNROLL for (int kx = 0; kx < WINDOW_W; kx++) {
          global const float *source = x + INDEX(X, n, c, 0, row + ky * DILATION_H, column + kx * DILATION_W);
          VEC(float, LANES) inputs;
          LOAD_RUN(inputs, float, LANES, float, source, 1, remaining_columns, 0);
          UNROLL for (int k = 0; k < Y_C; k++) {
            accumulators[k] += inputs * w[INDEX(W, k, c, 0, ky, kx)];
          }
        }
      }
    }

    UNROLL for (int k = 0; k < Y_C; k++) {
      const VEC(float, LANES) outputs = EPILOGUE_ONE_CHANNEL(LANES, accumulators[k], k, 0);
      STORE_RUN(float, LANES, float, y + INDEX(Y, n, k, 0, row, column), 1, remaining_columns, 0, outputs);
    }
  }
}
