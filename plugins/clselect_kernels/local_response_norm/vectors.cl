// Local response normalization.
//
// Layout: any strided views. A pixel is one index of all axes but the channels.
// Tiling: with CHANNEL_VECTORS, an item is one vector of channels of one pixel, and it loads the adjacent vectors too.
// Otherwise an item is one vector of pixels, within a segment, for BLOCK_LENGTH consecutive channels.
//
// Constants
//   LANES, SEGMENT_LENGTH           the elements of a vector, and of a segment with a constant stride
//   CHANNEL_COUNT                   the size of the channel axis
//   WINDOW_BEFORE, WINDOW_AFTER     the channels that a window holds before and after its own
//   BETA_IS_THREE_QUARTERS          whether two square roots can replace pow, as in nearly every model
//   UNROLL_WINDOW                   UNROLL or NO_UNROLL
//   <T>_PIXELS, <T>_CHANNEL_PITCH   an operand's index map over the pixels, and its pitch along the channels
//   <T>_STEP, <T>_LANES             its stride within a segment, and its widest aligned vector
#include "clselect/items.h"
#include "clselect/post_ops.h"

#define VECTORS_PER_SEGMENT CEIL_DIV(SEGMENT_LENGTH, LANES)
#define ADDRESS(T, name) (name + name##_offset + (LOCATE(pixel, T##_PIXELS) + channel * T##_CHANNEL_PITCH))

typedef VEC(REAL_TYPE, LANES) vector_t;

// Returns the number of lanes of the vector that starts at the index `start` of a segment.
INLINE index_t get_lane_count(index_t start) {
  return SEGMENT_LENGTH % LANES ? SEGMENT_LENGTH - start : LANES;
}

// Returns a vector of x, or zeros if `channel` is outside the tensor. The load itself is unconditional.
INLINE vector_t load_x(INPUT(X, x), uindex_t pixel, index_t channel, index_t lane_count) {
  const bool is_inside = channel >= 0 && channel < CHANNEL_COUNT;
  channel = is_inside ? channel : 0;
  vector_t value;
  LOAD_RUN(value, REAL_TYPE, LANES, X_TYPE, ADDRESS(X, x), X_STEP, lane_count, X_LANES);
  return is_inside ? value : (vector_t)0;
}

INLINE void store_y(OUTPUT(Y, y), EPILOGUE_ARG, uindex_t pixel, index_t channel, index_t lane_count, vector_t value,
                    vector_t square_sum) {
  const vector_t base = SCALAR_PARAMETER(REAL_TYPE, ROW_BIAS) + SCALAR_PARAMETER(REAL_TYPE, ROW_ALPHA) * square_sum;
#if BETA_IS_THREE_QUARTERS
  const vector_t root = rsqrt(base);
  value *= root * sqrt(root);
#else
  value *= pow(base, (vector_t)(-SCALAR_PARAMETER(REAL_TYPE, ROW_BETA)));
#endif
  STORE_RUN(REAL_TYPE, LANES, Y_TYPE, ADDRESS(Y, y), Y_STEP, lane_count, Y_LANES, value);
}

#if CHANNEL_VECTORS
#define HALO_VECTORS CEIL_DIV(WINDOW_AFTER, LANES)

INLINE void compute_item(INPUT(X, x), OUTPUT(Y, y), EPILOGUE_ARG, uindex_t item) {
  uindex_t pixel = item;
  const index_t channel = take_axis(&pixel, VECTORS_PER_SEGMENT) * LANES;
  vector_t squares[2 * HALO_VECTORS + 1];
  vector_t center;
  UNROLL for (int i = -HALO_VECTORS; i <= HALO_VECTORS; i++) {
    const index_t start = channel + i * LANES;
    const vector_t value = load_x(x, x_offset, pixel, start, get_lane_count(start));
    squares[i + HALO_VECTORS] = value * value;
    if (i == 0) {
      center = value;
    }
  }
  vector_t square_sum = 0;
  UNROLL for (int tap = -WINDOW_BEFORE; tap <= WINDOW_AFTER; tap++) {
    vector_t shifted;
    UNROLL for (int lane = 0; lane < LANES; lane++) {  // Constant indices, which compile to shuffles.
      const int index = HALO_VECTORS * LANES + tap + lane;
      LANE(REAL_TYPE, shifted, lane) = LANE(REAL_TYPE, squares[index / LANES], index % LANES);
    }
    square_sum += shifted;
  }
  store_y(y, y_offset, epilogue, pixel, channel, get_lane_count(channel), center, square_sum);
}
#else
INLINE void compute_item(INPUT(X, x), OUTPUT(Y, y), EPILOGUE_ARG, uindex_t item) {
  const index_t start = take_axis(&item, VECTORS_PER_SEGMENT) * LANES;
  const index_t first_channel = take_axis(&item, CEIL_DIV(CHANNEL_COUNT, BLOCK_LENGTH)) * BLOCK_LENGTH;
  const uindex_t pixel = item * SEGMENT_LENGTH + start;
  vector_t centers[BLOCK_LENGTH];
  vector_t square_sums[BLOCK_LENGTH];
  UNROLL for (int i = 0; i < BLOCK_LENGTH; i++) {
    square_sums[i] = 0;
  }
  UNROLL_WINDOW for (int tap = -WINDOW_BEFORE; tap < BLOCK_LENGTH + WINDOW_AFTER; tap++) {
    const vector_t value = load_x(x, x_offset, pixel, first_channel + tap, get_lane_count(start));
    UNROLL for (int i = 0; i < BLOCK_LENGTH; i++) {
      if (tap >= i - WINDOW_BEFORE && tap <= i + WINDOW_AFTER) {
        square_sums[i] += value * value;
      }
      if (tap == i) {
        centers[i] = value;
      }
    }
  }
  UNROLL_ON_GPU for (int i = 0; i < BLOCK_LENGTH; i++) {
    if (first_channel + i < CHANNEL_COUNT) {
      store_y(y, y_offset, epilogue, pixel, first_channel + i, get_lane_count(start), centers[i], square_sums[i]);
    }
  }
}
#endif

kernel WORK_GROUP(GROUP_SIZE) void local_response_norm(INPUT(X, x), OUTPUT(Y, y), EPILOGUE_ARG) {
  FOR_EACH_ITEM(item) {
    compute_item(x, x_offset, y, y_offset, epilogue, item);
  }
}
