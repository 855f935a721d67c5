// Interpolates along any axes, from tables that the host computes.
//
// Axes are in the result's memory order. An item computes one vector along the last axis, for ROW_COUNT consecutive
// indices of ROW_AXIS. A source row is the input at one index of ROW_AXIS, interpolated along all other axes. When
// upsampling, consecutive results share source rows, which stay in registers.
//
// A resized axis has one table row for each tap, with a column for each result: `offsets` has offsets in x, and
// `weights` has their weights. One more row of `offsets` is 1 where the result lies inside the input.
//
// Constants
//   RANK, ROW_AXIS, CHANNEL_AXIS   the number of axes, and two of them
//   LANES, ROW_COUNT               the tile of an item
//   SIZES, <T>_PITCHES             the result's size and an operand's pitch, for each axis
//   <T>_LANES                      an operand's widest aligned vector
//   TAP_COUNTS                     the taps of each axis
//   TABLE_STARTS, TABLE_PITCHES    the offset and the row length of each axis's table; the offset is -1 if it has none
//   ROW_TAP_COUNT                  the taps of ROW_AXIS
//   OUTER_TAP_COUNT                the product of the taps of the axes other than ROW_AXIS and the last one
//   HELD_TAP_COUNT                 the taps of the last axis if an item keeps them in registers, and otherwise 0
//   TAP_LOOP                       UNROLL or NO_UNROLL
//   REUSES_ROWS                    1 if source rows are kept for the next result
//   WINDOW_VECTORS                 1 or 2 if the taps along the last axis are shuffled from that many adjacent vectors
//   LAST_WINDOW_START              the last index of that axis at which those vectors can start
//   INTERPOLATES                   0 for nearest, which has one tap and reads no weights
//   EXTRAPOLATION_VALUE            the result outside the input; undefined if there is no such result
#include "clselect/items.h"
#if FLOAT_RESULT
#include "clselect/epilogue.h"
#else
#include "clselect/post_ops.h"
#endif

#define LAST_AXIS (RANK - 1)
#define IS_RESIZED(axis) (table_starts[axis] >= 0)
#define TABLE_INDEX(axis, tap, position) (table_starts[axis] + (tap) * table_pitches[axis] + (position))
#define TABLE_PARAMETERS global const index_t *restrict offsets, global const X_VALUE *restrict weights

typedef VEC(X_VALUE, LANES) vector_t;

// One tap along the last axis, for each lane.
typedef struct {
  VEC(INDEX_TYPE, LANES) offsets;
  vector_t weights;
} lane_tap_t;

constant index_t sizes[] = {SIZES};
constant index_t x_pitches[] = {X_PITCHES};
constant index_t y_pitches[] = {Y_PITCHES};
constant index_t tap_counts[] = {TAP_COUNTS};
constant index_t table_starts[] = {TABLE_STARTS};
constant index_t table_pitches[] = {TABLE_PITCHES};
#if HAS_RESIDUAL
constant index_t residual_pitches[] = {RESIDUAL_PITCHES};
#endif

// Returns the offset of the coordinates `position` in a tensor with `pitches`.
INLINE index_t locate_position(const index_t *position, constant index_t *pitches) {
  index_t offset = 0;
  UNROLL for (int axis = 0; axis < RANK; axis++) {
    offset += position[axis] * pitches[axis];
  }
  return offset;
}

// Returns the offset in x, along `axis`, of a tap of the result at `position`.
INLINE index_t locate_tap(int axis, index_t tap, index_t position, global const index_t *restrict offsets) {
  return IS_RESIZED(axis) ? offsets[TABLE_INDEX(axis, tap, position)] : position * x_pitches[axis];
}

// Returns `sum` plus the weighted tap `value`.
INLINE vector_t add_tap(vector_t sum, vector_t value, vector_t weight, bool is_first) {
#if INTERPOLATES
  return is_first ? value * weight : sum + value * weight;
#else
  return value;
#endif
}

// Returns a tap of the vector from `start`.
INLINE lane_tap_t load_lane_tap(index_t tap, index_t start, TABLE_PARAMETERS) {
  const index_t column = TABLE_INDEX(LAST_AXIS, tap, start);
  lane_tap_t lane_tap;
  lane_tap.offsets = DEREF_ALIGNED(INDEX_TYPE, LANES, offsets + column);
  lane_tap.weights = DEREF_ALIGNED(X_VALUE, LANES, weights + column);
  return lane_tap;
}

// Returns the vector from `start`, interpolated along the last axis.
INLINE vector_t interpolate_lanes(global const X_TYPE *restrict x, index_t start, index_t count,
                                  const lane_tap_t *held_taps, TABLE_PARAMETERS) {
  vector_t sum = 0;
  if (!IS_RESIZED(LAST_AXIS)) {
    LOAD_RUN(sum, X_VALUE, LANES, X_TYPE, x + start * x_pitches[LAST_AXIS], x_pitches[LAST_AXIS], count, X_LANES);
    return sum;
  }
#if WINDOW_VECTORS
  const index_t window_start = min(offsets[TABLE_INDEX(LAST_AXIS, 0, start)], (index_t)LAST_WINDOW_START);
  const vector_t low = READ(X_VALUE, LANES, X_TYPE, x + window_start);
  const vector_t high = READ(X_VALUE, LANES, X_TYPE, x + window_start + (WINDOW_VECTORS - 1) * LANES);
#endif
  TAP_LOOP for (index_t tap = 0; tap < tap_counts[LAST_AXIS]; tap++) {
#if HELD_TAP_COUNT
    const lane_tap_t lane_tap = held_taps[tap];
#else
    const lane_tap_t lane_tap = load_lane_tap(tap, start, offsets, weights);
#endif
    const VEC(INDEX_TYPE, LANES) lane_offsets = lane_tap.offsets;
#if WINDOW_VECTORS
    const VEC(uint, LANES) mask = CONVERT(uint, LANES, lane_offsets - window_start);
    const vector_t value = WINDOW_VECTORS == 1 ? shuffle(low, mask) : shuffle2(low, high, mask);
#else
    X_VALUE values[LANES];
    UNROLL for (int lane = 0; lane < LANES; lane++) {
      values[lane] = READ(X_VALUE, 1, X_TYPE, x + LANE(INDEX_TYPE, lane_offsets, lane));
    }
    const vector_t value = VLOAD(LANES, values);
#endif
    sum = add_tap(sum, value, lane_tap.weights, tap == 0);
  }
  return sum;
}

// Returns the vector at `position` of the source row that starts at `x`.
INLINE vector_t interpolate_row(global const X_TYPE *restrict x, const index_t *position, index_t count,
                                const lane_tap_t *held_taps, TABLE_PARAMETERS) {
  vector_t sum = 0;
  TAP_LOOP for (index_t outer_tap = 0; outer_tap < OUTER_TAP_COUNT; outer_tap++) {
    uindex_t remaining_taps = outer_tap;
    index_t offset = 0;
    X_VALUE weight = 1;
    UNROLL for (int axis = LAST_AXIS - 1; axis >= 0; axis--) {
      if (axis != ROW_AXIS) {
        const index_t tap = take_axis(&remaining_taps, tap_counts[axis]);
        offset += locate_tap(axis, tap, position[axis], offsets);
        weight *= IS_RESIZED(axis) ? weights[TABLE_INDEX(axis, tap, position[axis])] : 1;
      }
    }
    const vector_t value = interpolate_lanes(x + offset, position[LAST_AXIS], count, held_taps, offsets, weights);
    sum = add_tap(sum, value, (vector_t)weight, outer_tap == 0);
  }
  return sum;
}

#ifdef EXTRAPOLATION_VALUE
// Returns `value`, with EXTRAPOLATION_VALUE in the lanes that lie outside the input.
INLINE vector_t extrapolate(vector_t value, const index_t *position, global const index_t *restrict offsets) {
  X_VALUE values[LANES];
  VSTORE(LANES, values, value);
  UNROLL for (int axis = 0; axis < RANK; axis++) {
    UNROLL for (int lane = 0; lane < LANES; lane++) {
      const index_t column = position[axis] + (axis == LAST_AXIS ? lane : 0);
      if (IS_RESIZED(axis) && !offsets[TABLE_INDEX(axis, tap_counts[axis], column)]) {
        values[lane] = EXTRAPOLATION_VALUE;
      }
    }
  }
  return VLOAD(LANES, values);
}
#endif

#if !FLOAT_RESULT
#define RESIDUAL_ARG
#endif

kernel WORK_GROUP(GROUP_SIZE) EXPLICITLY_VECTORIZED void resize(INPUT(X, x), TABLE_PARAMETERS, OUTPUT(Y, y),
                                                                EPILOGUE_ARG RESIDUAL_ARG) {
  x += x_offset;
  FOR_EACH_ITEM(item) {
    uindex_t index = item;
    index_t position[RANK];
    UNROLL for (int axis = LAST_AXIS; axis >= 0; axis--) {
      const int tile_size = axis == LAST_AXIS ? LANES : axis == ROW_AXIS ? ROW_COUNT : 1;
      position[axis] = take_axis(&index, CEIL_DIV(sizes[axis], tile_size)) * tile_size;
    }
    const index_t count = sizes[LAST_AXIS] % LANES ? sizes[LAST_AXIS] - position[LAST_AXIS] : LANES;
    lane_tap_t held_taps[MAX(HELD_TAP_COUNT, 1)];
    UNROLL for (int tap = 0; tap < HELD_TAP_COUNT; tap++) {
      held_taps[tap] = load_lane_tap(tap, position[LAST_AXIS], offsets, weights);
    }

#if REUSES_ROWS
    vector_t source_rows[ROW_TAP_COUNT];
    index_t source_offsets[ROW_TAP_COUNT];
#endif
    UNROLL_ON_GPU for (int row = 0; row < ROW_COUNT; row++, position[ROW_AXIS]++) {
      if (sizes[ROW_AXIS] % ROW_COUNT != 0 && position[ROW_AXIS] >= sizes[ROW_AXIS]) {
        break;
      }
      vector_t result = 0;
      TAP_LOOP for (int tap = 0; tap < ROW_TAP_COUNT; tap++) {
        const index_t offset = locate_tap(ROW_AXIS, tap, position[ROW_AXIS], offsets);
#if REUSES_ROWS
        // The previous result had this source row as the same tap, as the next tap, or not at all.
        const int next_tap = MIN(tap + 1, ROW_TAP_COUNT - 1);
        if (row > 0 && offset == source_offsets[next_tap]) {
          source_rows[tap] = source_rows[next_tap];
        } else if (row == 0 || offset != source_offsets[tap]) {
          source_rows[tap] = interpolate_row(x + offset, position, count, held_taps, offsets, weights);
        }
        source_offsets[tap] = offset;
        const vector_t value = source_rows[tap];
#else
        const vector_t value = interpolate_row(x + offset, position, count, held_taps, offsets, weights);
#endif
        const X_VALUE weight = IS_RESIZED(ROW_AXIS) ? weights[TABLE_INDEX(ROW_AXIS, tap, position[ROW_AXIS])] : 1;
        result = add_tap(result, value, (vector_t)weight, tap == 0);
      }
#ifdef EXTRAPOLATION_VALUE
      result = extrapolate(result, position, offsets);
#endif

#if FLOAT_RESULT
      vector_t addend = 0;
#if HAS_RESIDUAL
      LOAD_RUN(addend, Y_VALUE, LANES, RESIDUAL_TYPE,
               residual + residual_offset + locate_position(position, residual_pitches), residual_pitches[LAST_AXIS],
               count, RESIDUAL_LANES);
#endif
      result = CHANNEL_AXIS == LAST_AXIS ? EPILOGUE_ALIGNED(LANES, result, position[CHANNEL_AXIS], addend)
                                         : EPILOGUE_ONE_CHANNEL(LANES, result, position[CHANNEL_AXIS], addend);
#endif
      STORE_RUN(Y_VALUE, LANES, Y_TYPE, y + y_offset + locate_position(position, y_pitches), y_pitches[LAST_AXIS],
                count, Y_LANES, result);
    }
  }
}
