// Definitions that all pooling kernels share: the comparison of max pooling, the divisor of average pooling, and the
// indices output. A tap is one position of the window, numbered in row-major order.
//
// Constants, supplied by the selector
//   IS_MAX              1 for max pooling, 0 for average pooling
//   HAS_INDICES         whether max pooling also stores the index of each maximum
//   PLANE_INDICES       1 if an index is a position in the input plane, 0 if it is a tap
//   COUNT_INCLUDE_PAD   whether padding counts toward the average
//
// In the macros, A is an axis (D, H or W) and `out` is an output coordinate on that axis.
#include "clselect/epilogue.h"

#if HAS_INDICES
#define INDICES_ARG , OUTPUT(INDICES, indices)
#else
#define INDICES_ARG
#endif
#define POOL_ARGS INPUT(X, x), OUTPUT(Y, y), EPILOGUE_ARG RESIDUAL_ARG INDICES_ARG
#define TAP_COUNT (WINDOW_D * WINDOW_H * WINDOW_W)

// ---- The reduction

// IDENTITY is the reduction's identity element, which also serves as the padding value.
// ACCUMULATE(lanes, accumulator, value) reduces the variable `value` into the variable `accumulator`.
#if !IS_MAX
#define IDENTITY 0
#define ACCUMULATE(lanes, accumulator, value) ((accumulator) += (value))
#elif INTEGER_SUM
#define IDENTITY INT_MIN
#define ACCUMULATE(lanes, accumulator, value) ((accumulator) = max(accumulator, value))
#else
#define IDENTITY (-INFINITY)
#define ACCUMULATE(lanes, accumulator, value) KEEP_LARGER(SUM_TYPE, lanes, accumulator, value)
#endif

// Whether `value` replaces an earlier `maximum`: it is greater, or it is the first NaN.
#define IS_NEW_MAXIMUM(value, maximum) (!((value) <= (maximum)) && (maximum) == (maximum))

// ---- Window bounds

// The input coordinate of the window's first tap. It is negative in the padding.
#define WINDOW_START(A, out) ((int)((out) * (uint)STRIDE_##A - BEFORE_##A))

// The number of taps whose input coordinate is below `end`.
#define COUNT_TAPS_BELOW(A, out, end) \
  ((end) <= WINDOW_START(A, out)      \
       ? 0                            \
       : (int)min(((uint)(end) - WINDOW_START(A, out) - 1) / DILATION_##A + 1, (uint)WINDOW_##A))

// The same number, as a compile-time constant if every window ends below `end`.
#define ALL_WINDOWS_END_BELOW(A, end) \
  ((OUT_##A - 1L) * STRIDE_##A + (WINDOW_##A - 1L) * DILATION_##A - BEFORE_##A < (end))
#define TAP_END(A, out, end) (ALL_WINDOWS_END_BELOW(A, end) ? WINDOW_##A : COUNT_TAPS_BELOW(A, out, end))

// Valid taps are inside the input. Padded taps are inside the input or its padding; a ceil-mode window can exceed both.
#define FIRST_VALID_TAP(A, out) (BEFORE_##A ? COUNT_TAPS_BELOW(A, out, 0) : 0)
#define VALID_TAP_COUNT(A, out) (TAP_END(A, out, X_##A) - FIRST_VALID_TAP(A, out))
#define PADDED_TAP_COUNT(A, out) TAP_END(A, out, X_##A + AFTER_##A)

INLINE int count_valid_taps(int d, int h, int w) {
  return VALID_TAP_COUNT(D, d) * VALID_TAP_COUNT(H, h) * VALID_TAP_COUNT(W, w);
}

INLINE int count_padded_taps(int d, int h, int w) {
  return PADDED_TAP_COUNT(D, d) * PADDED_TAP_COUNT(H, h) * PADDED_TAP_COUNT(W, w);
}

// Returns the first window row inside the input, counting the rows of all planes.
INLINE int get_first_valid_row(int d, int h) {
  return FIRST_VALID_TAP(D, d) * WINDOW_H + FIRST_VALID_TAP(H, h);
}

// Returns the first tap inside the input, which is the argmax of a window that contains only -inf.
INLINE int get_first_valid_tap(int d, int h, int w) {
  return get_first_valid_row(d, h) * WINDOW_W + FIRST_VALID_TAP(W, w);
}

// ---- Outputs

// The index to store for a tap of the window at output (d, h, w). Any argument may be a vector.
#if PLANE_INDICES
#define TAP_COORDINATE(A, out, k) ((out) * STRIDE_##A - BEFORE_##A + (k) * DILATION_##A)
#define TAP_TO_INDEX(tap, d, h, w)                              \
  ((TAP_COORDINATE(D, d, (tap) / (WINDOW_H * WINDOW_W)) * X_H + \
    TAP_COORDINATE(H, h, (tap) / WINDOW_W % WINDOW_H)) * X_W +  \
   TAP_COORDINATE(W, w, (tap) % WINDOW_W))
#else
#define TAP_TO_INDEX(tap, d, h, w) (tap)
#endif

// Returns sum / count. An integer quotient is rounded to nearest, with ties away from zero.
#if INTEGER_SUM
#define DIVIDE(lanes, sum, count) \
  ((sum + (sum < 0 ? -(VEC(int, lanes))(count / 2) : (VEC(int, lanes))(count / 2))) / count)
#else
#define DIVIDE(lanes, sum, count) (sum * (1 / count))
#endif

// Replaces the variable `sum` with the average. The tap counts have the type SUM_TYPE, or the type of `sum`.
#if COUNT_INCLUDE_PAD
#define COMPUTE_AVERAGE(lanes, sum, valid_count, padded_count)                                                  \
  do {                                                                                                          \
    const VEC(SUM_TYPE, lanes) pad_count_ = (padded_count) - (valid_count);                                     \
    sum = DIVIDE(lanes, (pad_count_ > 0 ? sum + pad_count_ * *TABLE_ROW(ROW_PAD_VALUE) : sum), (padded_count)); \
  } while (0)
#else
#define COMPUTE_AVERAGE(lanes, sum, valid_count, padded_count) sum = DIVIDE(lanes, sum, (valid_count))
#endif
