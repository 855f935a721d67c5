// Direct blur pooling.
//
// Layout: x and y are NCHW, and may be views.
// Tiling: an item computes ROWS_PER_ITEM vertically adjacent outputs of one channel.
//
// Constants
//   FILTER_SIZE     taps along each axis
//   COEFFICIENTS    the FILTER_SIZE weights of one axis
//   PAD_BEGIN       reflected pixels before each axis
//   STRIDE          input pixels between adjacent outputs
//   ROWS_PER_ITEM   outputs per item
#include "clselect/epilogue.h"
#include "clselect/items.h"

constant float coefficients[FILTER_SIZE] = {COEFFICIENTS};

// Mirrors a coordinate at the first and the last pixel of an axis, without repeating them.
INLINE index_t reflect(index_t coordinate, index_t size) {
  if (coordinate < 0) {
    return -coordinate;
  }
  return coordinate < size ? coordinate : size - 2 - (coordinate - size);
}

kernel WORK_GROUP(GROUP_SIZE) void blur_pool(INPUT(X, x), OUTPUT(Y, y), EPILOGUE_ARG RESIDUAL_ARG) {
  FOR_EACH_ITEM(item) {
    uindex_t index = item;
    const index_t column = take_axis(&index, Y_W);
    const index_t first_row = take_axis(&index, CEIL_DIV(Y_H, ROWS_PER_ITEM)) * ROWS_PER_ITEM;
    const int channel = take_axis(&index, Y_C);
    const int n = index;

    for (index_t row = first_row; row < first_row + ROWS_PER_ITEM && row < Y_H; row++) {
      SUM_TYPE accumulator = 0;
      for (int ky = 0; ky < FILTER_SIZE; ky++) {
        const index_t input_row = reflect(row * STRIDE - PAD_BEGIN + ky, X_H);
        for (int kx = 0; kx < FILTER_SIZE; kx++) {
          const index_t input_column = reflect(column * STRIDE - PAD_BEGIN + kx, X_W);
          const SUM_TYPE value = LOAD(X, x, INDEX(X, n, channel, 0, input_row, input_column));
          accumulator += coefficients[ky] * coefficients[kx] * value;
        }
      }
      FINISH(y, 1, accumulator, n, channel, 0, row, column);
    }
  }
}
