// Loads from the padded input and stores to the result of a filtering problem (problem.py).
//
// Layout: x, y and the residual have the axes batch, channel, D, H and W, with any pitches. A row has INTERLEAVE
// elements per pixel, and a column is the index of an element in its row. w is dense:
// [output channel][input channel within the group][D][H][W].
//
// A padded coordinate counts from the beginning of the padding, so the first tap of output i is at padded coordinate i.
//
// Functions that return a struct are not INLINE: Oclgrind cannot load them if they are inlined without optimization.
//
// Constants
//   LANES                             the lane count of `real_vector`, whose lanes are adjacent columns
//   IN_A, OUT_A, WINDOW_A, BEFORE_A   for each axis A: the sizes of x, y and the window, and the padding before x
//   T_BATCH_MAP, T_PITCH_<axis>       the offsets of each operand T; T_PITCH_W is the distance between columns
//   INTERLEAVE                        the elements in a pixel
//   GROUPS, INPUTS_PER_GROUP, OUTPUTS_PER_GROUP
//   PADDING_MODE                      see padding.h; PADDING_zeros pads with the row ROW_PAD_VALUE if there is one
//   IS_CORRELATE                      1 for Correlate, which converts its sums; 0 for Conv, which has an epilogue
//   HAS_SHORT_EPILOGUE                whether a store is short enough to unroll
//   BOOL_RESULT, SIGNED_RESULT, RESULT_BITS   describe Y_TYPE
#include "clselect/padding.h"
#include "clselect/tensor.h"

typedef REAL_TYPE real;
typedef VEC(REAL_TYPE, LANES) real_vector;

#define TAP_COUNT (WINDOW_D * WINDOW_H * WINDOW_W)
#define OUT_COLUMNS (OUT_W * INTERLEAVE)
#define PADDED_SIZE(A) (OUT_##A + WINDOW_##A - 1)

#if IS_CORRELATE
#define OUTPUT_ARGS OUTPUT(Y, y), global const real *restrict epilogue
#else
#include "clselect/epilogue.h"
#define OUTPUT_ARGS OUTPUT(Y, y), EPILOGUE_ARG RESIDUAL_ARG
#endif

#if HAS_RESIDUAL
#define OUTPUT_VALUES y, y_offset, epilogue, residual, residual_offset
#else
#define OUTPUT_VALUES y, y_offset, epilogue
#endif

#if ROW_PAD_VALUE >= 0
#define PAD_VALUE epilogue[ROW_PAD_VALUE * TABLE_PITCH]
#else
#define PAD_VALUE 0
#endif

// One plane of an operand: a batch index, a channel and a coordinate on D.
typedef struct {
  uindex_t batch;
  int channel;
  int d;
} Plane;

#define LOCATE_ROW(T, plane, h)                                                    \
  (LOCATE((plane).batch, T##_BATCH_MAP) + (index_t)(plane).channel * T##_PITCH_C + \
   (index_t)(plane).d * T##_PITCH_D + (index_t)(h) * T##_PITCH_H)

// ---- Loading

// Returns the input coordinate for a padded coordinate, or -1 if the element is constant padding or is never used.
INLINE int map_coordinate(int padded_coordinate, int size, int pad_begin, int padded_size) {
  const int max_distance = MAX(pad_begin, padded_size - size - pad_begin);
  const index_t coordinate = map_padded_coordinate(padded_coordinate - pad_begin, size, PADDING_MODE, max_distance);
  return padded_coordinate < padded_size && coordinate >= 0 && coordinate < size ? coordinate : -1;
}
#define MAP_COORDINATE(A, padded_coordinate) map_coordinate(padded_coordinate, IN_##A, BEFORE_##A, PADDED_SIZE(A))

typedef struct {
  global const X_TYPE *elements;  // Invalid if `is_padding`.
  bool is_padding;
} InputRow;

// Returns a row of x. `plane.d` and `h` are padded coordinates.
static inline InputRow get_input_row(global const X_TYPE *x, Plane plane, int h) {
  plane.d = MAP_COORDINATE(D, plane.d);
  h = MAP_COORDINATE(H, h);
  InputRow row;
  row.is_padding = plane.d < 0 || h < 0;
  row.elements = x + (row.is_padding ? 0 : LOCATE_ROW(X, plane, h));
  return row;
}

// Returns the element at a padded column.
INLINE real load_element(InputRow row, uint column, real pad_value) {
  const int w = MAP_COORDINATE(W, column / INTERLEAVE);
  if (row.is_padding || w < 0) {
    return pad_value;
  }
  return READ(REAL_TYPE, 1, X_TYPE, row.elements + (index_t)(w * INTERLEAVE + (int)(column % INTERLEAVE)) * X_PITCH_W);
}

// The padded columns at which a vector lies inside a row of x.
#define MIN_INTERIOR_COLUMN (BEFORE_W * INTERLEAVE)
#define MAX_INTERIOR_COLUMN ((BEFORE_W + IN_W) * INTERLEAVE - LANES)

INLINE real_vector load_interior_vector(InputRow row, int column) {
  global const X_TYPE *elements = row.elements + (index_t)(column - MIN_INTERIOR_COLUMN) * X_PITCH_W;
  real_vector values;
  LOAD_RUN(values, REAL_TYPE, LANES, X_TYPE, elements, X_PITCH_W, LANES, 0);
  return values;
}

// Returns the elements from a padded column on. Columns beyond the padding have unspecified values.
INLINE real_vector load_vector(InputRow row, int column, real pad_value) {
  if (!row.is_padding && column >= MIN_INTERIOR_COLUMN && column <= MAX_INTERIOR_COLUMN) {
    return load_interior_vector(row, column);
  }
  if (row.is_padding || column >= PADDED_SIZE(W) * INTERLEAVE) {
    return pad_value;
  }
  real elements[LANES];
  NO_UNROLL for (int lane = 0; lane < LANES; lane++) {
    elements[lane] = load_element(row, column + lane, pad_value);
  }
  return VLOAD(LANES, elements);
}

// ---- Storing

#if FLOAT_RESULT
#define RESULT_TYPE REAL_TYPE
#else
#define RESULT_TYPE Y_VALUE
#endif
typedef VEC(RESULT_TYPE, LANES) result_vector;

// Returns `sums` in the range of Y_TYPE. An integer is rounded to even and saturated, and NaN becomes 0.
INLINE result_vector convert_sums(real_vector sums) {
#if FLOAT_RESULT
  return sums;
#elif BOOL_RESULT
  return CONVERT(Y_VALUE, LANES, fabs(sums) <= (real_vector)0.5f ? (real_vector)0 : (real_vector)1);
#elif SMALL_RESULT
  const real_vector low = SIGNED_RESULT ? -(1 << (RESULT_BITS - 1)) : 0;
  const real_vector high = (1 << (RESULT_BITS - SIGNED_RESULT)) - 1;
  if (SIGNED_RESULT) {
    sums = sums == sums ? sums : (real_vector)0;
  }
  sums = sums > low ? sums : low;
  sums = sums < high ? sums : high;
  if (sizeof(real) > sizeof(float)) {
    sums = rint(sums);
  }
  // Adding 1.5 * 2^23, whose bits are 0x4B400000, rounds to even and leaves the integer in the low bits.
  return AS(int, LANES, CONVERT(float, LANES, sums) + 12582912.0f) - 0x4B400000;
#else
  // The bounds are tested here, because drivers disagree on saturating conversions of values near them.
  const Y_VALUE high = ULONG_MAX >> (64 - RESULT_BITS + SIGNED_RESULT);
  const real_vector limit = (real)(high / 2 + 1) * 2;  // high + 1
  const real_vector low = SIGNED_RESULT ? -limit : (real_vector)0;
  sums = sums == sums ? rint(sums) : (real_vector)0;
  sums = sums > low ? sums : low;
  const result_vector results = CONVERT(Y_VALUE, LANES, sums < limit ? sums : (real_vector)0);
  return CONVERT(Y_VALUE, LANES, sums < limit) != (result_vector)0 ? results : (result_vector)high;
#endif
}

// Applies the epilogue to `sums`, and stores the first min(count, LANES) results from `column` on.
INLINE void store_vector(OUTPUT_ARGS, Plane plane, int h, int column, int count, real_vector sums) {
#if IS_CORRELATE
  const result_vector results = convert_sums(sums);
#else
  result_vector results = 0;
#if HAS_RESIDUAL
  const index_t residual_index = LOCATE_ROW(RESIDUAL, plane, h) + (index_t)column * RESIDUAL_PITCH_W;
  LOAD_RUN(results, REAL_TYPE, LANES, RESIDUAL_TYPE, residual + residual_offset + residual_index, RESIDUAL_PITCH_W,
           count, 0);
#endif
  results = EPILOGUE_ONE_CHANNEL(LANES, sums, plane.channel, results);
#endif
  const index_t index = LOCATE_ROW(Y, plane, h) + (index_t)column * Y_PITCH_W;
  STORE_RUN(RESULT_TYPE, LANES, Y_TYPE, y + y_offset + index, Y_PITCH_W, count, 0, results);
}
