// The epilogue of a consumer warp: zero-point corrections, the split-K reduction, and the store.
//
// A lane has LANE_ROWS rows, indexed by the MMA tile `m` and its half `h` (fragments.h), and LANE_SEGMENTS segments of
// SEGMENT_COLUMNS consecutive columns (layout.h). The macros here use the caller's `accumulators`, `work` and `lane`.
//
// Layout. For split-K, `partial` is [split][output tile][warp][vector of four accumulators][lane], and `arrivals` is
// one counter per [output tile][warp], which is zero between launches.

#define LANE_SEGMENTS (TILE_ACCUMULATORS / 2 / SEGMENT_COLUMNS)
#define LANE_VECTORS (MMA_TILES * TILE_ACCUMULATORS / 4)

// The first output column of this lane's `segment`.
#define SEGMENT_COLUMN(segment) (work.column + ((segment) * 4 + lane % 4) * SEGMENT_COLUMNS)

// The accumulator of column `i` of `segment`, in the row (m, h).
#define ACCUMULATOR(m, h, segment, i) \
  accumulators->values[m][((segment) * SEGMENT_COLUMNS + (i)) / 2 * 4 + (h) * 2 + (i) % 2]

// The output row of this lane's row (m, h), in a warp whose rows start at `first_row`.
#define OUTPUT_ROW(first_row, m, h) ((first_row) + get_warp_row(2 * (m) + (h), lane / 4))

#define ROW_IN_BOUNDS(row) (ROWS % TILE_ROWS == 0 || (row) < ROWS)
#define COLUMN_IN_BOUNDS(column) (COLUMNS % TILE_COLUMNS == 0 || (column) < COLUMNS)

// An unrolled loop over this lane's rows.
#define FOR_EACH_LANE_ROW(m, h)                \
  UNROLL for (int m = 0; m < MMA_TILES; m++)   \
    UNROLL for (int h = 0; h < 2; h++)

#if HAS_ZERO_POINTS
// Applies the zero-point terms of zero_points.cl. Only split 0 adds `corrections`.
INLINE void apply_zero_points(Accumulators *accumulators, WorkTile work, uint lane, EPILOGUE_ARG,
                              global const int *corrections) {
  if (*TABLE_ROW(ROW_ANY_W_ZERO)) {
    // Reduce each row sum over the four lanes that share the row.
    FOR_EACH_LANE_ROW(m, h) {
      accumulators->row_sums[m][h] += shuffle_from_lane(accumulators->row_sums[m][h], lane ^ 1);
      accumulators->row_sums[m][h] += shuffle_from_lane(accumulators->row_sums[m][h], lane ^ 2);
    }
    UNROLL for (int segment = 0; segment < LANE_SEGMENTS; segment++) {
      VEC(int, SEGMENT_COLUMNS) zero_points;
      LOAD_RUN(zero_points, int, SEGMENT_COLUMNS, int,
               TABLE_ROW(ROW_W_ZERO) + OUTPUT_CHANNEL(work.group, SEGMENT_COLUMN(segment)), 1, SEGMENT_COLUMNS,
               GROUP_COUNT == 1 || GROUP_CHANNELS % 4 == 0 ? 4 : 1);
      FOR_EACH_LANE_ROW(m, h) {
        UNROLL for (int i = 0; i < SEGMENT_COLUMNS; i++) {
          ACCUMULATOR(m, h, segment, i) -= LANE(int, zero_points, i) * accumulators->row_sums[m][h];
        }
      }
    }
  }
  UNROLL for (int segment = 0; segment < LANE_SEGMENTS; segment++) {
    VEC(int, SEGMENT_COLUMNS) correction =
        DEREF_ALIGNED(int, SEGMENT_COLUMNS, corrections + work.group * CORRECTIONS_PITCH + SEGMENT_COLUMN(segment));
    if (work.split) {
      correction = 0;
    }
    FOR_EACH_LANE_ROW(m, h) {
      UNROLL for (int i = 0; i < SEGMENT_COLUMNS; i++) {
        ACCUMULATOR(m, h, segment, i) += LANE(int, correction, i);
      }
    }
  }
}
#endif

#if SPLIT_COUNT > 1
// Writes this warp's accumulators to `partial`. Returns true in the last split to arrive, whose accumulators then
// contain the total. The splits are added in index order, so the result does not depend on the order of arrival.
INLINE bool reduce_split_k(Accumulators *accumulators, WorkTile work, uint warp, uint lane, global uint4 *partial,
                           volatile global int *arrivals) {
  const uint warp_tile = work.tile_index * CONSUMER_WARPS + warp;
  const uint vector_count = LANE_VECTORS;
  const uint split_pitch = OUTPUT_TILES * CONSUMER_WARPS * vector_count * WARP_SIZE;
  SUM_TYPE *values = accumulators->values[0];
  partial += warp_tile * vector_count * WARP_SIZE + lane;
  UNROLL for (int i = 0; i < vector_count; i++) {
    partial[work.split * split_pitch + i * WARP_SIZE] =
        as_uint4((VEC(SUM_TYPE, 4))(values[4 * i], values[4 * i + 1], values[4 * i + 2], values[4 * i + 3]));
  }
  fence_device();
  sync_warp();
  const int earlier_arrivals = shuffle_from_lane(lane == 0 ? atomic_inc(arrivals + warp_tile) : 0, 0);
  if (earlier_arrivals != SPLIT_COUNT - 1) {
    return false;
  }

  fence_device();
  if (lane == 0) {
    arrivals[warp_tile] = 0;
  }
  UNROLL for (int i = 0; i < 4 * vector_count; i++) {
    values[i] = 0;
  }
  UNROLL_BY(MAX(32 / LANE_VECTORS, 1)) for (uint split = 0; split < SPLIT_COUNT; split++) {
    UNROLL for (int i = 0; i < vector_count; i++) {
      const VEC(SUM_TYPE, 4) sums = AS(SUM_TYPE, 4, load_bypassing_l1(partial + split * split_pitch + i * WARP_SIZE));
      values[4 * i] += sums.x;
      values[4 * i + 1] += sums.y;
      values[4 * i + 2] += sums.z;
      values[4 * i + 3] += sums.w;
    }
  }
  return true;
}
#endif

#if MULTI_GROUP_BLOCKS
// The zero weights between the groups of a diagonal block propagate one group's NaN or infinity to the other groups,
// as NaN. A lane that has a NaN accumulator therefore recomputes all of its outputs with compute_scalar_output.
INLINE bool has_nan_accumulator(const Accumulators *accumulators) {
  float total = 0;
  UNROLL for (int m = 0; m < MMA_TILES; m++) {
    UNROLL for (int i = 0; i < TILE_ACCUMULATORS; i++) {
      total += accumulators->values[m][i];
    }
  }
  return total != total;
}

// Returns the accumulator of one output, computed from the unpacked weights and the channels of its own group only.
INLINE float compute_scalar_output(uint group, uint row, uint column, global const A_TYPE *a, global const W_TYPE *w) {
  const Window window = get_window(group, row);
  const uint merged_group = column / W_COLUMNS;
  const uint b_group = get_b_group(group) * MERGED_GROUPS + merged_group;
  float sum = 0;
  NO_UNROLL for (uint b_tap = 0; b_tap < get_tap_count(group); b_tap++) {
    const uint tap = get_window_tap(group, b_tap);
    NO_UNROLL for (uint channel = 0; channel < W_CHANNELS && is_tap_in_bounds(window, tap); channel++) {
      const index_t a_index = get_tap_offset(window, tap) + (index_t)(merged_group * W_CHANNELS + channel);
      sum += READ(float, 1, A_TYPE, a + a_index) *
             READ(float, 1, W_TYPE,
                  w + WEIGHT_OFFSET(b_group, column % W_COLUMNS, b_tap, channel));
    }
  }
  return sum;
}
#endif

// STORE_ACCUMULATORS(first_row) applies the epilogue to this lane's accumulators and stores them. It is a macro
// because the epilogue uses the kernel's parameters by name, and those vary with the layer.
#if STORE_ALONG_ROWS
// The widest vector of a lane's rows that is always within one segment of the output.
#if SEGMENT_ROWS % LANE_ROWS == 0 && MMA_TILES == 4
#define ROW_LANES 8
#elif SEGMENT_ROWS % 4 == 0 && MMA_TILES >= 2
#define ROW_LANES 4
#elif SEGMENT_ROWS % 2 == 0
#define ROW_LANES 2
#else
#define ROW_LANES 1
#endif

#define STORE_ACCUMULATORS(first_row)                                                                       \
  UNROLL for (int lane_row = 0; lane_row < LANE_ROWS; lane_row += ROW_LANES) {                              \
    if (ROW_IN_BOUNDS(OUTPUT_ROW(first_row, 0, lane_row))) {                                                \
      UNROLL for (int segment = 0; segment < LANE_SEGMENTS; segment++) {                                    \
        UNROLL for (int i = 0; i < SEGMENT_COLUMNS; i++) {                                                  \
          if (COLUMN_IN_BOUNDS(SEGMENT_COLUMN(segment) + i)) {                                              \
            VEC(SUM_TYPE, ROW_LANES) rows;                                                                  \
            UNROLL for (int r = 0; r < ROW_LANES; r++) {                                                    \
              LANE(SUM_TYPE, rows, r) = ACCUMULATOR((lane_row + r) / 2, (lane_row + r) % 2, segment, i);    \
            }                                                                                               \
            STORE_ROWS(ROW_LANES, true, ROW_LANES, rows, work.group, OUTPUT_ROW(first_row, 0, lane_row),    \
                       SEGMENT_COLUMN(segment) + i);                                                        \
          }                                                                                                 \
        }                                                                                                   \
      }                                                                                                     \
    }                                                                                                       \
  }
#else
#define STORE_ACCUMULATORS(first_row)                                                                               \
  UNROLL for (int segment = 0; segment < LANE_SEGMENTS; segment++) {                                                \
    FOR_EACH_LANE_ROW(m, h) {                                                                                       \
      if (ROW_IN_BOUNDS(OUTPUT_ROW(first_row, m, h)) && COLUMN_IN_BOUNDS(SEGMENT_COLUMN(segment))) {                \
        VEC(SUM_TYPE, SEGMENT_COLUMNS) columns;                                                                     \
        UNROLL for (int i = 0; i < SEGMENT_COLUMNS; i++) {                                                          \
          LANE(SUM_TYPE, columns, i) = ACCUMULATOR(m, h, segment, i);                                               \
        }                                                                                                           \
        STORE_COLUMNS(SEGMENT_COLUMNS, columns, work.group, OUTPUT_ROW(first_row, m, h), SEGMENT_COLUMN(segment));  \
      }                                                                                                             \
    }                                                                                                               \
  }
#endif
