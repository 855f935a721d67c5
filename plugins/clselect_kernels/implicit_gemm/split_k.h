// The partial sums of split-K. `partial` has the layout [split][group][row][column], in vectors of four columns.
//
//   SPLIT_COUNT   the split-K factor. If it is 1, there is no `partial` parameter.
//
// STORE_SPLIT_RESULT stores four columns: to `partial`, or without split-K through the epilogue to the output.
#include "problem.h"

#if SPLIT_COUNT > 1
#define PARTIAL_ARG , global CAT3(aligned_, SUM_TYPE, 4) *restrict partial
#define PARTIAL_SUM(split, group, row, column) \
  partial[(((index_t)(split) * GROUP_COUNT + (group)) * ROWS + (row)) * CEIL_DIV(COLUMNS, 4) + (column) / 4]
#define STORE_SPLIT_RESULT(accumulator, split, group, row, column) \
  PARTIAL_SUM(split, group, row, column) = (accumulator)
#else
#define PARTIAL_ARG
#define STORE_SPLIT_RESULT(accumulator, split, group, row, column) STORE_COLUMNS(4, accumulator, group, row, column)
#endif
