// The reference correlation.
//
// Layout and constants: see problem.h. LANES and INTERLEAVE are 1.
// Tiling: one item per output element.
#include "clselect/items.h"
#include "../filtering/problem.h"

kernel WORK_GROUP(GROUP_SIZE) void correlate_reference(INPUT(X, x), global const W_TYPE *w, OUTPUT_ARGS) {
  FOR_EACH_ITEM(item) {
    uindex_t index = item;
    const int column = take_axis(&index, OUT_W);
    const int h = take_axis(&index, OUT_H);
    const int d = take_axis(&index, OUT_D);

    real sum = 0;
    NO_UNROLL for (int tap = 0; tap < TAP_COUNT; tap++) {
      const real weight = READ(REAL_TYPE, 1, W_TYPE, w + tap);
      if (weight != 0) {
        const Plane input_plane = {index, 0, d + tap / (WINDOW_H * WINDOW_W)};
        const InputRow row = get_input_row(x + x_offset, input_plane, h + tap / WINDOW_W % WINDOW_H);
        sum += weight * load_element(row, column + tap % WINDOW_W, PAD_VALUE);
      }
    }
    const Plane output_plane = {index, 0, d};
    store_vector(OUTPUT_VALUES, output_plane, h, column, 1, sum);
  }
}
