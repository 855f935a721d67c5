// Cumulative sums. A row is all elements along the summed axis.
//
// Layout: any strided views.
// Tiling: an item sums one vector of adjacent rows serially, so only the rows provide parallelism.
//
// Constants
//   LANES, SEGMENT_LENGTH      the rows of an item, and of a segment with a constant stride
//   LENGTH                     the elements of a row
//   EXCLUSIVE, REVERSE         the layer's options
//   <T>_ROWS, <T>_STEP         an operand's index map over the rows, and its stride within a segment
//   <T>_AXIS_PITCH             its pitch along a row
#include "clselect/items.h"
#include "clselect/post_ops.h"

#define ADDRESS(T, name) (name + name##_offset + (LOCATE(row, T##_ROWS) + index * T##_AXIS_PITCH))
#define ADD_WRAPPING(type, a, b) WRAP(type, LANES, a, +, b)  // Expands `type` before WRAP pastes it.

kernel WORK_GROUP(GROUP_SIZE) void cumulative_sum(INPUT(X, x), OUTPUT(Y, y)) {
  FOR_EACH_ITEM(item) {
    uindex_t segment = item;
    const index_t start = take_axis(&segment, CEIL_DIV(SEGMENT_LENGTH, LANES)) * LANES;
    const index_t lane_count = SEGMENT_LENGTH % LANES ? SEGMENT_LENGTH - start : LANES;
    const uindex_t row = segment * SEGMENT_LENGTH + start;
    VEC(X_VALUE, LANES) total = 0;
    UNROLL_BY(4) for (index_t i = 0; i < LENGTH; i++) {
      const index_t index = REVERSE ? LENGTH - 1 - i : i;
      const VEC(X_VALUE, LANES) previous_total = total;
      VEC(X_VALUE, LANES) value;
      LOAD_RUN(value, X_VALUE, LANES, X_TYPE, ADDRESS(X, x), X_STEP, lane_count, 0);
#if INTEGER_SUM
      total = ADD_WRAPPING(X_VALUE, total, value);
#else
      total += value;
#endif
      STORE_RUN(Y_VALUE, LANES, Y_TYPE, ADDRESS(Y, y), Y_STEP, lane_count, 0, EXCLUSIVE ? previous_total : total);
    }
  }
}
