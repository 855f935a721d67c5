// Adds the partial sums of split-K in a fixed order, and stores them through the epilogue. problem.h gives the layout.
//
// Tiling. A work-group computes ITEM_RUN times GROUP_SIZE / SLICES consecutive results. SLICES work-items share each
// result: each adds every SLICES-th split, and the first adds their sums.
#include "problem.h"

#define GROUP_RESULTS (GROUP_SIZE / SLICES)
#define RESULTS ((uindex_t)Y_N * GROUP_CHANNELS * TAPS)

kernel WORK_GROUP(GROUP_SIZE) void reduce_weight_gradient(global const SUM_TYPE *restrict partial, OUTPUT(Y, y),
                                                          EPILOGUE_ARG RESIDUAL_ARG) {
#if SLICES > 1
  local SUM_TYPE slice_sums[SLICES][GROUP_RESULTS];
#endif
  const uint column = get_local_id(0) % GROUP_RESULTS;
  const uint slice = SLICES > 1 ? get_local_id(0) / GROUP_RESULTS : 0;
  UNROLL_ON_GPU for (uint i = 0; i < ITEM_RUN; i++) {
    const uindex_t result = ((uindex_t)get_group_id(0) * ITEM_RUN + i) * GROUP_RESULTS + column;
    uindex_t out_channel = min(result, RESULTS - 1);  // take_axis removes the inner axes.
    const uint tap = take_axis(&out_channel, TAPS);
    const uint channel = take_axis(&out_channel, GROUP_CHANNELS);
    SUM_TYPE sum = 0;
    UNROLL_BY(16) for (uint split = 0; split < SPLIT_COUNT; split += SLICES) {
      if (SPLIT_COUNT % SLICES == 0 || split + slice < SPLIT_COUNT) {
        sum += PARTIAL_SUM(split + slice, out_channel, channel, tap);
      }
    }
#if SLICES > 1  // ITEM_RUN is 1.
    slice_sums[slice][column] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint other = 1; other < SLICES && slice == 0; other++) {
      sum += slice_sums[other][column];
    }
#endif
    if (slice == 0 && result < RESULTS) {
      STORE_RESULT(1, 1, sum, out_channel, channel, tap);
    }
  }
}
