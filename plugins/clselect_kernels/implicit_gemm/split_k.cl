// Adds the partial sums of split-K in a fixed order, then applies the epilogue. split_k.h gives their layout.
// An item is four columns of one row.
#include "clselect/items.h"
#include "split_k.h"

kernel WORK_GROUP(GROUP_SIZE) void reduce_split_k(OUTPUT(Y, y), EPILOGUE_ARG C_ARG RESIDUAL_ARG PARTIAL_ARG) {
  FOR_EACH_ITEM(item) {
    uindex_t group = item;  // take_axis removes the inner axes.
    const uint column = take_axis(&group, CEIL_DIV(COLUMNS, 4)) * 4;
    const uint row = take_axis(&group, ROWS);
    VEC(SUM_TYPE, 4) sum = 0;
    UNROLL_BY(16) for (int split = 0; split < SPLIT_COUNT; split++) {
      sum += PARTIAL_SUM(split, group, row, column);
    }
    STORE_COLUMNS(4, sum, group, row, column);
  }
}
