// Global pooling as a parallel reduction.
//
// Layout: any buffer layout. The window is the whole input plane, so a tap is a spatial position.
// Tiling: one reduction covers OUTPUT_LANES channels of one image, and a work-group runs REDUCTIONS_PER_GROUP of them.
// The WORK_ITEMS_PER_REDUCTION work-items of a reduction load interleaved vectors, and combine their partial results
// with a tree reduction in local memory.
//
// Constants, in addition to those of pooling.h
//   VECTORIZE_SPATIAL          1: the lanes are adjacent taps of one channel; 0: adjacent channels of one tap
//   LANES                      lanes per load
//   ALIGNED_LANES              LANES if loads are aligned, otherwise 0
//   ACCUMULATOR_COUNT          independent accumulators per work-item, which is also its number of loads in flight
//   WORK_ITEMS_PER_REDUCTION   a power of two
//   REDUCTIONS_PER_GROUP       independent reductions per work-group
//   TAP_MAP                    the index map from a tap to its offset in x
#include "../common/work_group_reduction.h"
#include "pooling.h"

#if VECTORIZE_SPATIAL
#define OUTPUT_LANES 1
#else
#define OUTPUT_LANES LANES
#endif
#define WORK_GROUP_SIZE (WORK_ITEMS_PER_REDUCTION * REDUCTIONS_PER_GROUP)
#define TAPS_PER_VECTOR (LANES / OUTPUT_LANES)
#define VECTORS_PER_REDUCTION CEIL_DIV(TAP_COUNT, TAPS_PER_VECTOR)
#define REDUCTIONS_PER_IMAGE CEIL_DIV(X_C, OUTPUT_LANES)

// Merges the partial result (value, tap) into the variables (result, argmax). Of two equal maxima, or two NaNs, the one
// with the lower tap is selected. Without indices, `argmax` and `tap` are not evaluated.
#if HAS_INDICES
#define MERGE_PARTIAL(lanes, result, argmax, value, tap)                                       \
  do {                                                                                         \
    const VEC(int, lanes) is_new_ =                                                            \
        MASK_FOR(int, lanes, IS_NEW_MAXIMUM(value, result)) ||                                 \
        (MASK_FOR(int, lanes, !IS_NEW_MAXIMUM(result, value)) && (tap) < (argmax));            \
    result = MASK_FOR(SUM_TYPE, lanes, is_new_) ? value : result;                              \
    argmax = is_new_ ? tap : argmax;                                                           \
  } while (0)
#else
#define MERGE_PARTIAL(lanes, result, argmax, value, tap) ACCUMULATE(lanes, result, value)
#endif

kernel WORK_GROUP(WORK_GROUP_SIZE) EXPLICITLY_VECTORIZED void pool_reduction(POOL_ARGS) {
  // Adjacent work-items read adjacent vectors. `rank_stride` is the distance between the local IDs of adjacent ranks.
  const uint local_id = get_local_id(0);
  const uint rank = VECTORIZE_SPATIAL ? local_id % WORK_ITEMS_PER_REDUCTION : local_id / REDUCTIONS_PER_GROUP;
  const uint rank_stride = VECTORIZE_SPATIAL ? 1 : REDUCTIONS_PER_GROUP;
  const uint reduction = get_group_id(0) * REDUCTIONS_PER_GROUP +
                         (VECTORIZE_SPATIAL ? local_id / WORK_ITEMS_PER_REDUCTION : local_id % REDUCTIONS_PER_GROUP);
  // Work-items beyond the last reduction must still reach the barriers, so they read the last image again.
  const uint n = min(reduction / REDUCTIONS_PER_IMAGE, X_N - 1u);
  const uint c = reduction % REDUCTIONS_PER_IMAGE * OUTPUT_LANES;
  global const X_TYPE *plane = x + x_offset + INDEX(X, n, c, 0, 0, 0);

  // Step 1: reduce this work-item's vectors.
  VEC(SUM_TYPE, LANES) accumulators[ACCUMULATOR_COUNT];
  VEC(int, LANES) accumulator_taps[ACCUMULATOR_COUNT];
  UNROLL for (int i = 0; i < ACCUMULATOR_COUNT; i++) {
    accumulators[i] = IDENTITY;
    accumulator_taps[i] = INT_MAX;
  }
  for (uint vector = rank; vector < VECTORS_PER_REDUCTION; vector += ACCUMULATOR_COUNT * WORK_ITEMS_PER_REDUCTION) {
    VEC(SUM_TYPE, LANES) values[ACCUMULATOR_COUNT];
    // Indices beyond the end are clamped and their values discarded, so that no load depends on a branch.
    UNROLL for (int i = 0; i < ACCUMULATOR_COUNT; i++) {
      const uint tap = min(vector + i * WORK_ITEMS_PER_REDUCTION, VECTORS_PER_REDUCTION - 1u) * TAPS_PER_VECTOR;
      const int count =
          VECTORIZE_SPATIAL ? (TAP_COUNT % LANES ? TAP_COUNT - tap : LANES) : VALID_CHANNEL_COUNT(X, LANES, c);
      LOAD_RUN(values[i], SUM_TYPE, LANES, X_TYPE, plane + LOCATE(tap, TAP_MAP),
               VECTORIZE_SPATIAL ? 1 : CHANNEL_STRIDE(X), count, ALIGNED_LANES);
      if (VECTORIZE_SPATIAL && count < LANES) {
        UNROLL for (int lane = 0; lane < LANES; lane++) {
          if (lane >= count) {
            LANE(SUM_TYPE, values[i], lane) = IDENTITY;
          }
        }
      }
    }
    UNROLL for (int i = 0; i < ACCUMULATOR_COUNT; i++) {
      const VEC(int, LANES) tap = (vector + i * WORK_ITEMS_PER_REDUCTION) * TAPS_PER_VECTOR;
      if (vector + i * WORK_ITEMS_PER_REDUCTION < VECTORS_PER_REDUCTION) {
        MERGE_PARTIAL(LANES, accumulators[i], accumulator_taps[i], values[i], tap);
      }
    }
  }
  UNROLL for (int i = 1; i < ACCUMULATOR_COUNT; i++) {
    MERGE_PARTIAL(LANES, accumulators[0], accumulator_taps[0], accumulators[i], accumulator_taps[i]);
  }

  // Step 2: reduce across lanes, if they belong to one channel.
#if VECTORIZE_SPATIAL
  SUM_TYPE result = IDENTITY;
  int argmax = INT_MAX;
  UNROLL for (int lane = 0; lane < LANES; lane++) {
    const SUM_TYPE value = LANE(SUM_TYPE, accumulators[0], lane);
    const int tap = add_sat(LANE(int, accumulator_taps[0], lane), lane);
    MERGE_PARTIAL(1, result, argmax, value, tap);
  }
#else
  VEC(SUM_TYPE, LANES) result = accumulators[0];
  VEC(int, LANES) argmax = accumulator_taps[0];
#endif

  // Step 3: reduce across work-items.
#if WORK_ITEMS_PER_REDUCTION > 1
  local VEC(SUM_TYPE, OUTPUT_LANES) partial_results[WORK_GROUP_SIZE];
  local VEC(int, OUTPUT_LANES) partial_taps[HAS_INDICES ? WORK_GROUP_SIZE : 1];
  TREE_REDUCE(
      rank, distance,
      {
        partial_results[local_id] = result;
        if (HAS_INDICES) {
          partial_taps[local_id] = argmax;
        }
      },
      {
        const VEC(SUM_TYPE, OUTPUT_LANES) value = partial_results[local_id + distance * rank_stride];
        MERGE_PARTIAL(OUTPUT_LANES, result, argmax, value, partial_taps[local_id + distance * rank_stride]);
      });
#endif

  // Step 4: rank 0 applies the epilogue and stores.
  if (rank != 0 || reduction >= X_N * REDUCTIONS_PER_IMAGE) {
    return;
  }
#if !IS_MAX
  result = DIVIDE(OUTPUT_LANES, result, (SUM_TYPE)TAP_COUNT);
#elif HAS_INDICES
  STORE_CHANNELS(INDICES, indices, OUTPUT_LANES, PIXEL(INDICES, n, 0, 0, 0), c, argmax);
#endif
  FINISH(y, OUTPUT_LANES, result, n, c, 0, 0, 0);
}
