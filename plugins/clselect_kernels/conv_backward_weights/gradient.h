// The geometry of a weight gradient, and the store of its results. All of the operator's kernels include it.
//
//   y[out channel][channel][tap] = sum over the pixels of grad_y[pixel][out channel] * x[pixel + tap][channel]
//
// A pixel is a row-major index over the batch and the spatial axes of grad_y. `channel` counts within a group.
#ifndef CLSELECT_KERNELS_GRADIENT_H
#define CLSELECT_KERNELS_GRADIENT_H
#include "clselect/epilogue.h"

#define TAPS (WINDOW_D * WINDOW_H * WINDOW_W)
#define PIXELS ((uindex_t)X_N * OUT_D * OUT_H * OUT_W)
#define GROUP_CHANNELS Y_C
#define GROUP_OUT_CHANNELS (Y_N / GROUPS)

// A position in x, which may be in the padding.
typedef struct {
  int n, d, h, w;
} Position;

// Returns the position of tap 0 in the window of `pixel`.
INLINE Position get_window_origin(uindex_t pixel) {
  const int w = take_axis(&pixel, OUT_W) * STRIDE_W - BEFORE_W;
  const int h = take_axis(&pixel, OUT_H) * STRIDE_H - BEFORE_H;
  const int d = take_axis(&pixel, OUT_D) * STRIDE_D - BEFORE_D;
  const Position origin = {pixel, d, h, w};
  return origin;
}

// Returns the position of `tap` relative to tap 0.
INLINE Position get_tap_position(uint tap) {
  const Position position = {0, tap / (WINDOW_H * WINDOW_W) % WINDOW_D * DILATION_D,
                             tap / WINDOW_W % WINDOW_H * DILATION_H, tap % WINDOW_W * DILATION_W};
  return position;
}

// A negative coordinate wraps around, so one unsigned comparison checks both bounds.
#define AXIS_IN_BOUNDS(axis, origin, tap)                                                                       \
  ((!BEFORE_##axis && (OUT_##axis - 1L) * STRIDE_##axis + (WINDOW_##axis - 1L) * DILATION_##axis < X_##axis) || \
   (uint)(origin) + (tap) < X_##axis)

INLINE bool is_tap_in_bounds(Position origin, Position tap) {
  return AXIS_IN_BOUNDS(D, origin.d, tap.d) & AXIS_IN_BOUNDS(H, origin.h, tap.h) & AXIS_IN_BOUNDS(W, origin.w, tap.w);
}

INLINE index_t get_x_offset(Position position) {
  return PIXEL(X, position.n, position.d, position.h, position.w);
}

#define RESULT_OFFSET(T, out_channel, channel, tap) \
  INDEX(T, out_channel, channel, (tap) / (WINDOW_H * WINDOW_W), (tap) / WINDOW_W % WINDOW_H, (tap) % WINDOW_W)

#if HAS_RESIDUAL
#define LOAD_RESIDUAL_RUN(values, lanes, count, out_channel, channel, tap)                         \
  LOAD_RUN(values, Y_VALUE, lanes, RESIDUAL_TYPE,                                                  \
           residual + residual_offset + RESULT_OFFSET(RESIDUAL, out_channel, channel, tap), RESIDUAL_PITCH_C, count, 0)
#else
#define LOAD_RESIDUAL_RUN(values, lanes, count, out_channel, channel, tap)
#endif

// Applies the epilogue to the sums of `count` consecutive channels, and stores them.
#define STORE_RESULT(lanes, count, sums, out_channel, channel, tap)                                                 \
  do {                                                                                                              \
    VEC(Y_VALUE, lanes) result_ = 0;                                                                                \
    LOAD_RESIDUAL_RUN(result_, lanes, count, out_channel, channel, tap);                                            \
    result_ = EPILOGUE_ONE_CHANNEL(lanes, sums, out_channel, result_);                                              \
    STORE_RUN(Y_VALUE, lanes, Y_TYPE, y + y_offset + RESULT_OFFSET(Y, out_channel, channel, tap), Y_PITCH_C, count, \
              0, result_);                                                                                          \
  } while (0)

#endif
