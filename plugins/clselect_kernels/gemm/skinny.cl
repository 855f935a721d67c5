// GEMM with a few rows, which is bound by the bandwidth of reading b.
//
// Layout: a and b are read in place, and each element of b is read once.
// Tiling: a work-group computes all rows of TILE_COLUMNS columns, over one split-K range. The tile consists of
// REDUCTIONS_PER_GROUP panels of PANEL_COLUMNS columns. WORK_ITEMS_PER_REDUCTION work-items share the K range of a
// panel, and sum their partial results through local memory. Each iteration loads four vectors of b:
//
//   VECTORIZE_K = 1   the vectors run along K, one for each of the panel's 4 columns
//   VECTORIZE_K = 0   the vectors run along N, one for each of 4 values of k, repeated for the panel's PANEL_VECTORS
//
// Constants, in addition to those of the implicit-GEMM problem (CHANNELS is K, and COLUMNS is N)
//   VECTORIZE_K                whether b is contiguous along K
//   LANES                      lanes per vector of b
//   PANEL_VECTORS              vectors across a panel, if VECTORIZE_K is 0
//   WORK_ITEMS_PER_REDUCTION   work-items that share one panel
//   REDUCTIONS_PER_GROUP       panels per work-group
//   SPLIT_COUNT, K_PER_SPLIT   the split-K factor, and the length of each range
//   B_TYPE, B_LANES            the storage type of b, and the lane count of its widest aligned vector
#include "../common/work_group_reduction.h"
#include "../implicit_gemm/split_k.h"

#define WORK_GROUP_SIZE (WORK_ITEMS_PER_REDUCTION * REDUCTIONS_PER_GROUP)
#define PANEL_COLUMNS (VECTORIZE_K ? 4 : PANEL_VECTORS * LANES)
#define TILE_COLUMNS (REDUCTIONS_PER_GROUP * PANEL_COLUMNS)
#define K_PER_ITERATION (VECTORIZE_K ? LANES : 4)
#define ACCUMULATORS_PER_ROW (VECTORIZE_K ? 4 : PANEL_VECTORS)

// The `count` of LOAD_RUN for a vector that starts at `start` on an axis of `size` elements.
#define VALID_COUNT(size, start, lanes) (size % (lanes) ? size - (int)(start) : (lanes))
#define A_POINTER(group, row, k) (a + (get_window(group, row).offset + (index_t)(k) * A_CHANNEL_PITCH))

typedef VEC(SUM_TYPE, LANES) Vector;

kernel WORK_GROUP(WORK_GROUP_SIZE) EXPLICITLY_VECTORIZED void gemm_skinny(PROBLEM_ARGS PARTIAL_ARG) {
  uindex_t split = get_group_id(0);
  const uint tile_column = take_axis(&split, CEIL_DIV(COLUMNS, TILE_COLUMNS)) * TILE_COLUMNS;
  const uint group = take_axis(&split, GROUP_COUNT);
  // Adjacent work-items read adjacent vectors of b.
  const uint local_id = get_local_id(0);
  const uint rank = VECTORIZE_K ? local_id % WORK_ITEMS_PER_REDUCTION : local_id / REDUCTIONS_PER_GROUP;
  const uint panel = VECTORIZE_K ? local_id / WORK_ITEMS_PER_REDUCTION : local_id % REDUCTIONS_PER_GROUP;
  const uint column = tile_column + panel * PANEL_COLUMNS;
  const uint k_end = min((uint)(split + 1) * K_PER_SPLIT, (uint)CHANNELS);
  a += a_offset;
  b += b_offset;

  Vector accumulators[ROWS][ACCUMULATORS_PER_ROW];
  UNROLL for (int row = 0; row < ROWS; row++) {
    UNROLL_ON_GPU for (int i = 0; i < ACCUMULATORS_PER_ROW; i++) {
      accumulators[row][i] = 0;
    }
  }

  // Main loop.
  UNROLL_BY(ON_CPU ? 1 : ROWS <= 4 ? 4 : 2)
  for (uint k = split * K_PER_SPLIT + rank * K_PER_ITERATION; k < k_end && column < COLUMNS;
       k += WORK_ITEMS_PER_REDUCTION * K_PER_ITERATION) {
#if VECTORIZE_K
    Vector a_values;
    Vector b_values[4];
    UNROLL for (int i = 0; i < 4; i++) {
      LOAD_RUN(b_values[i], SUM_TYPE, LANES, B_TYPE, b + WEIGHT_OFFSET(group, min(column + i, COLUMNS - 1u), 0, k), 1,
               VALID_COUNT(CHANNELS, k, LANES), B_LANES);
    }
    UNROLL for (int row = 0; row < ROWS; row++) {
      LOAD_RUN(a_values, SUM_TYPE, LANES, A_TYPE, A_POINTER(group, row, k), A_CHANNEL_PITCH,
               VALID_COUNT(CHANNELS, k, LANES), A_LANES);
      UNROLL for (int i = 0; i < 4; i++) {
#if ON_CPU
        accumulators[row][i] += a_values * b_values[i];
#else
        // A GPU has scalar arithmetic units, so accumulating into lane 0 alone saves registers at no cost.
        UNROLL for (int lane = 0; lane < LANES; lane++) {
          LANE(SUM_TYPE, accumulators[row][i], 0) += LANE(SUM_TYPE, a_values, lane) * LANE(SUM_TYPE, b_values[i], lane);
        }
#endif
      }
    }
#else
    VEC(SUM_TYPE, 4) a_values[ROWS];
    UNROLL for (int row = 0; row < ROWS; row++) {
      LOAD_RUN(a_values[row], SUM_TYPE, 4, A_TYPE, A_POINTER(group, row, k), A_CHANNEL_PITCH,
               VALID_COUNT(CHANNELS, k, 4), A_LANES);
    }
    UNROLL_ON_GPU
    for (int vector = 0; vector < PANEL_VECTORS && (PANEL_VECTORS == 1 || column + vector * LANES < COLUMNS);
         vector++) {
      Vector b_values[4];
      UNROLL for (int i = 0; i < 4; i++) {
        b_values[i] = 0;
        if (i < VALID_COUNT(CHANNELS, k, 4)) {
          LOAD_RUN(b_values[i], SUM_TYPE, LANES, B_TYPE, b + WEIGHT_OFFSET(group, column + vector * LANES, 0, k + i),
                   get_matrix_offset(1, 0, 0, W_MATRIX_PITCHES),
                   VALID_COUNT(COLUMNS, column + vector * LANES, LANES), B_LANES);
        }
      }
      UNROLL for (int row = 0; row < ROWS; row++) {
        UNROLL for (int i = 0; i < 4; i++) {
          accumulators[row][vector] += LANE(SUM_TYPE, a_values[row], i) * b_values[i];
        }
      }
    }
#endif
  }

  // Reduce each row of the tile over lanes and work-items. The extra column of `partial_sums` avoids bank conflicts.
#if WORK_ITEMS_PER_REDUCTION > 1
  local SUM_TYPE partial_sums[WORK_ITEMS_PER_REDUCTION][TILE_COLUMNS + 1];
  local VEC(SUM_TYPE, 4) tile[ROWS][TILE_COLUMNS / 4];
#else
  VEC(SUM_TYPE, 4) tile[ROWS][TILE_COLUMNS / 4];
#endif
  UNROLL_ON_GPU for (int row = 0; row < ROWS; row++) {
    UNROLL_ON_GPU for (int i = 0; i < PANEL_COLUMNS; i++) {
      SUM_TYPE partial_sum =
          LANE(SUM_TYPE, accumulators[row][VECTORIZE_K ? i : i / LANES], VECTORIZE_K ? 0 : i % LANES);
#if VECTORIZE_K && ON_CPU
      UNROLL for (int lane = 1; lane < LANES; lane++) {
        partial_sum += LANE(SUM_TYPE, accumulators[row][i], lane);
      }
#endif
#if WORK_ITEMS_PER_REDUCTION > 1
      partial_sums[rank][panel * PANEL_COLUMNS + i] = partial_sum;
#else
      ((SUM_TYPE *)tile[row])[i] = partial_sum;
#endif
    }
#if WORK_ITEMS_PER_REDUCTION > 1
    SUM_PARTIAL_ROWS((local SUM_TYPE *)tile[row], partial_sums, TILE_COLUMNS, local_id, WORK_GROUP_SIZE);
#endif
  }

  // Store the tile in vectors of four columns: through the epilogue, or as split-K partial sums.
  NO_UNROLL for (uint i = local_id; i < ROWS * TILE_COLUMNS / 4; i += WORK_GROUP_SIZE) {
    const uint row = i / (TILE_COLUMNS / 4);
    const uint vector = i % (TILE_COLUMNS / 4);
    if (tile_column + vector * 4 < COLUMNS) {
      STORE_SPLIT_RESULT(tile[row][vector], split, group, row, tile_column + vector * 4);
    }
  }
}
