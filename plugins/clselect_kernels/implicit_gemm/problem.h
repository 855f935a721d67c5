// Addressing of the operands of a Problem (problem.py), and the epilogue that stores its accumulators.
//
// In each group, result[row][column] = sum over taps and channels of a[row + tap][channel] * b[column][tap][channel].
// Pitches and offsets are in elements. A *_MAP is an argument of LOCATE. defines.py generates the constants.
// In a transposed convolution, the window and the weights also depend on the group: see phases.h.
//
//   GROUP_COUNT           independent matrix products
//   ROWS, COLUMNS         the M and N extents of one group
//   TAPS, CHANNELS        the K extent is TAPS * CHANNELS
//   GROUP_CHANNELS        the pitch of a group in the per-channel epilogue parameters
//
//   A_TYPE                the element type of A
//   A_GROUP_MAP           group -> offset in A
//   A_ROW_MAP             row -> offset of its window
//   A_TAP_MAP             tap -> offset within a window
//   A_ORIGIN              the offset of the first window, which is negative if it starts in the padding
//   A_AXIS_PITCHES        the pitches of A's depth, height and width
//   A_CHANNEL_PITCH       the pitch of A's channels
//   A_LANES               the width of the widest aligned vector of A's channels
//   PIXEL_CHANNELS        the channels of one pixel of A: CHANNELS, unless the window's width is folded into them
//   PADDED                whether any window reads outside A
//   PADDING_MODE          what it reads there: a mode of padding.h
//
// For each <axis> in D, H and W:
//   SIZE_<axis>           the input size
//   OUT_<axis>            the output size
//   WINDOW_<axis>         the window size
//   STRIDE_<axis>         the stride
//   DILATION_<axis>       the dilation
//   BEFORE_<axis>         the padding at the beginning
//   AFTER_<axis>          the padding at the end, as far as a window reads it
//   A_PITCH_<axis>        the pitch in A
//
// The weights, before any packing, merging of groups or folding:
//   W_COLUMNS, W_TAPS, W_CHANNELS   the shape of one group
//   W_GROUPS                        the number of groups
//   W_MATRIX_PITCHES                the pitches of those three axes
//   W_GROUP_MAP                     group -> offset
//
// For each <tensor> in Y, C and RESIDUAL, and each <direction> in ROW and COLUMN:
//   <tensor>_GROUP_MAP              group -> offset
//   <tensor>_ROW_MAP                row -> offset
//   <tensor>_<direction>_PITCH      the pitch between consecutive rows of a segment, or consecutive columns
//   <tensor>_<direction>_LANES      the width of the widest aligned vector in that direction
//   SEGMENT_ROWS                    the length of the aligned segments of rows that have a constant pitch
#ifndef CLSELECT_KERNELS_PROBLEM_H
#define CLSELECT_KERNELS_PROBLEM_H
#include "../common/products.h"
#include "../common/window_padding.h"
#include "phases.h"

// The leading kernel parameters of every core. The core defines B_TYPE.
#define PROBLEM_ARGS                                                                              \
  global const A_TYPE *restrict a, long a_offset, global const B_TYPE *restrict b, long b_offset, \
      OUTPUT(Y, y), EPILOGUE_ARG C_ARG RESIDUAL_ARG

// The origin of a row's window: its offset in A, and its input coordinates.
typedef struct {
  index_t offset;
  int d, h, w;
} Window;

INLINE Window get_window(uint group, uint row) {
  const int3 shift = get_window_shift(group);
  const Window window = {
      LOCATE(group, A_GROUP_MAP) + LOCATE(row, A_ROW_MAP) + (index_t)A_ORIGIN + get_pixel_offset(shift, A_AXIS_PITCHES),
      row / (OUT_H * OUT_W) % OUT_D * STRIDE_D - BEFORE_D + shift.x,
      row / OUT_W % OUT_H * STRIDE_H - BEFORE_H + shift.y,
      row % OUT_W * STRIDE_W - BEFORE_W + shift.z,
  };
  return window;
}

#if HAS_PHASES
#define AXIS_IS_PADDED(axis) PHASES_ARE_PADDED_##axis
#else
#define AXIS_IS_PADDED(axis) \
  (BEFORE_##axis || (OUT_##axis - 1L) * STRIDE_##axis + (WINDOW_##axis - 1L) * DILATION_##axis >= SIZE_##axis)
#endif

// Whether element `tap` of a window that starts at `origin` is inside the input along `axis`.
#define AXIS_IN_BOUNDS(axis, origin, tap) \
  (!AXIS_IS_PADDED(axis) || (uint)(origin) + (tap) * DILATION_##axis < SIZE_##axis)

// The distance along `axis` from that element to the one that it stands for. It is 0 unless MAPS_PADDING.
#define PADDING_SHIFT(axis, origin, tap)                                                                  \
  (MAPS_PADDING && AXIS_IS_PADDED(axis)                                                                   \
       ? get_padding_shift((origin) + (tap) * DILATION_##axis, SIZE_##axis, MAX(BEFORE_##axis, AFTER_##axis)) \
       : 0)

INLINE index_t get_padding_shift(int coordinate, int size, int max_distance) {
  return map_padded_coordinate(coordinate, size, PADDING_MODE, max_distance) - coordinate;
}

// Returns the offset in A of PADDING_SHIFT along the depth and the height, for the WINDOW_W taps number `tap_dh`.
INLINE index_t get_padding_offset_dh(Window window, uint tap_dh) {
  return PADDING_SHIFT(D, window.d, tap_dh / WINDOW_H) * A_PITCH_D +
         PADDING_SHIFT(H, window.h, tap_dh % WINDOW_H) * A_PITCH_H;
}

// Returns the offset in A that `tap` of `window` reads, if is_tap_in_bounds.
INLINE index_t get_tap_offset(Window window, uint tap) {
  return window.offset + LOCATE(tap, A_TAP_MAP) + get_padding_offset_dh(window, tap / WINDOW_W) +
         PADDING_SHIFT(W, window.w, tap % WINDOW_W) * A_PITCH_W;
}

// Returns whether the WINDOW_W taps number `tap_dh` read A along the depth and the height. Mapped padding does.
INLINE bool is_tap_dh_in_bounds(Window window, uint tap_dh) {
  return MAPS_PADDING ||
         (AXIS_IN_BOUNDS(D, window.d, tap_dh / WINDOW_H) & AXIS_IN_BOUNDS(H, window.h, tap_dh % WINDOW_H));
}

// Returns whether `tap` reads A along every axis.
INLINE bool is_tap_in_bounds(Window window, uint tap) {
  return MAPS_PADDING || (is_tap_dh_in_bounds(window, tap / WINDOW_W) & AXIS_IN_BOUNDS(W, window.w, tap % WINDOW_W));
}

// Returns the offset of a weight within its group. The last three arguments are W_MATRIX_PITCHES.
INLINE index_t get_matrix_offset(int column, int tap, int channel, index_t column_pitch, index_t tap_pitch,
                                 index_t channel_pitch) {
  return column * column_pitch + tap * tap_pitch + channel * channel_pitch;
}

// The offset of a weight of the matrix `b_group`, which is a result of get_b_group.
#define WEIGHT_OFFSET(b_group, column, tap, channel)           \
  (LOCATE(GET_CHANNEL_GROUP(b_group, W_GROUPS), W_GROUP_MAP) + \
   get_matrix_offset(column, get_filter_tap(b_group, tap), channel, W_MATRIX_PITCHES))

// The index of a column in the per-channel epilogue parameters.
#define OUTPUT_CHANNEL(group, column) (GET_CHANNEL_GROUP(group, GROUPS_PER_PHASE) * GROUP_CHANNELS + (column))

// The address of an element of the result whose constants have the prefix `tensor`, and whose parameter is `name`.
#define RESULT_POINTER(tensor, name, group, row, column) \
  (name + name##_offset +                                \
   (LOCATE(group, tensor##_GROUP_MAP) + LOCATE(row, tensor##_ROW_MAP) + (index_t)(column) * tensor##_COLUMN_PITCH))

// Loads a segment of an epilogue input into `values`. The parameters are those of STORE_SEGMENT.
#define LOAD_EPILOGUE_INPUT(values, type, tensor, name, direction, lanes, is_aligned, count, ...) \
  LOAD_RUN(values, type, lanes, tensor##_TYPE, RESULT_POINTER(tensor, name, __VA_ARGS__),         \
           tensor##_##direction##_PITCH, count, (is_aligned) * tensor##_##direction##_LANES)

#if HAS_C
#define LOAD_C_SEGMENT(values, ...) LOAD_EPILOGUE_INPUT(values, SUM_TYPE, C, c, __VA_ARGS__)
#else
#define LOAD_C_SEGMENT(values, ...)
#endif

#if HAS_RESIDUAL
#define LOAD_RESIDUAL_SEGMENT(values, ...) LOAD_EPILOGUE_INPUT(values, Y_VALUE, RESIDUAL, residual, __VA_ARGS__)
#else
#define LOAD_RESIDUAL_SEGMENT(values, ...)
#endif

// Applies the epilogue to a vector of `lanes` accumulators, and stores its first `count` lanes.
//
//   direction      COLUMN or ROW: the index that increases with the lane. Rows must be within one segment.
//   channel_mode   how EPILOGUE_WITH maps lanes to output channels
//   is_aligned     whether the index of lane 0 is a multiple of `lanes`
#define STORE_SEGMENT(direction, channel_mode, lanes, is_aligned, count, accumulator, group, row, column)      \
  do {                                                                                                         \
    if (!is_row_in_phase(group, row)) {                                                                        \
      break;                                                                                                   \
    }                                                                                                          \
    VEC(SUM_TYPE, lanes) sum_ = (accumulator);                                                                 \
    VEC(SUM_TYPE, lanes) c_ = 0;                                                                               \
    VEC(Y_VALUE, lanes) result_ = 0;                                                                           \
    LOAD_C_SEGMENT(c_, direction, lanes, is_aligned, count, group, row, column);                               \
    LOAD_RESIDUAL_SEGMENT(result_, direction, lanes, is_aligned, count, group, row, column);                   \
    sum_ = TIMES_ALPHA(sum_);                                                                                  \
    if (HAS_C) {                                                                                               \
      sum_ += TIMES_BETA(c_);                                                                                  \
    }                                                                                                          \
    result_ = EPILOGUE_WITH(channel_mode, lanes, sum_, OUTPUT_CHANNEL(group, column), result_);                \
    STORE_RUN(Y_VALUE, lanes, Y_TYPE, RESULT_POINTER(Y, y, group, row, column), Y_##direction##_PITCH, count,  \
              (is_aligned) * Y_##direction##_LANES, result_);                                                  \
  } while (0)

// Stores consecutive columns, up to the last one. `column` must be a multiple of `lanes`, and less than COLUMNS.
#define STORE_COLUMNS(lanes, accumulator, group, row, column)                                                        \
  STORE_SEGMENT(COLUMN, GROUP_COUNT == 1 || GROUP_CHANNELS % lanes == 0 ? ALIGNED_CHANNELS : ADJACENT_CHANNELS,      \
                lanes, true, COLUMNS % lanes ? COLUMNS - (int)(column) : lanes, accumulator, group, row, column)

// Stores `count` consecutive rows of one column.
#define STORE_ROWS(lanes, is_aligned, count, accumulator, group, row, column) \
  STORE_SEGMENT(ROW, ONE_CHANNEL, lanes, is_aligned, count, accumulator, group, row, column)

#endif
