// One pass of a separable integer average: the window sums along one axis. Integer sums are exact, so a window that
// overlaps the previous one adds the taps that enter it and subtracts those that leave. The last pass also divides.
//
// Layout: x and y have any layout and view. The sums between passes are dense int arrays: [n][c][d][h][w].
// Tiling: one item per segment of SEGMENT_LENGTH consecutive windows along the axis.
//
// Constants
//   AXIS                          0, 1 or 2, for D, H or W
//   WINDOW, STRIDE, DILATION      the window along that axis
//   PAD_BEGIN                     the padding before that axis
//   SEGMENT_LENGTH                the windows of an item
//   HAS_RUNNING_SUM               whether updating a sum takes fewer loads than computing it
//   SOURCE_SIZES, TARGET_SIZES    the sizes of D, H and W before and after the pass
//   IS_FIRST_PASS, IS_LAST_PASS   whether the pass reads x, and whether it writes y
#include "clselect/items.h"
#include "pooling.h"

#if IS_FIRST_PASS
#define SOURCE_TYPE X_TYPE
#else
#define SOURCE_TYPE int
#endif

#if IS_LAST_PASS
#define TARGET_ARGS OUTPUT(Y, y), EPILOGUE_ARG
#else
#define TARGET_ARGS global int *restrict target
#endif

INLINE index_t get_dense_index(int n, int c, const int *position, const int *sizes) {
  return ((((index_t)n * X_C + c) * sizes[0] + position[0]) * sizes[1] + position[1]) * sizes[2] + position[2];
}

// Returns the sum of `count` taps along the axis from the coordinate `start` on. Those outside the source count as 0.
INLINE int sum_taps(global const SOURCE_TYPE *source, int n, int c, const int *position, int start, int count) {
  const int sizes[3] = {SOURCE_SIZES};
  int tap[3] = {position[0], position[1], position[2]};
  int sum = 0;
  for (int i = 0; i < count; i++) {
    tap[AXIS] = start + i * DILATION;
    if (tap[AXIS] >= 0 && tap[AXIS] < sizes[AXIS]) {
      sum += source[IS_FIRST_PASS ? INDEX(X, n, c, tap[0], tap[1], tap[2]) : get_dense_index(n, c, tap, sizes)];
    }
  }
  return sum;
}

kernel WORK_GROUP(GROUP_SIZE) void sum_windows(global const SOURCE_TYPE *restrict source, long source_offset,
                                               TARGET_ARGS) {
  const int sizes[3] = {TARGET_SIZES};
  source += source_offset;
  FOR_EACH_ITEM(item) {
    uindex_t index = item;
    int position[3];
    UNROLL for (int axis = 2; axis >= 0; axis--) {
      position[axis] = take_axis(&index, axis == AXIS ? CEIL_DIV(sizes[axis], SEGMENT_LENGTH) : sizes[axis]);
    }
    const int c = take_axis(&index, X_C);
    const int n = index;
    const int begin = position[AXIS] * SEGMENT_LENGTH;
    const int end = min(begin + SEGMENT_LENGTH, sizes[AXIS]);

    int sum = 0;
    NO_UNROLL for (int out = begin; out < end; out++) {
      position[AXIS] = out;
      const int start = out * STRIDE - PAD_BEGIN;
      if (HAS_RUNNING_SUM && out > begin) {
        sum += sum_taps(source, n, c, position, start + WINDOW - STRIDE, STRIDE);
        sum -= sum_taps(source, n, c, position, start - STRIDE, STRIDE);
      } else {
        sum = sum_taps(source, n, c, position, start, WINDOW);
      }
#if IS_LAST_PASS
      const int d = position[0];
      const int h = position[1];
      int average = sum;
      COMPUTE_AVERAGE(1, average, count_valid_taps(d, h, out), count_padded_taps(d, h, out));
      FINISH(y, 1, average, n, c, d, h, out);
#else
      target[get_dense_index(n, c, position, sizes)] = sum;
#endif
    }
  }
}
