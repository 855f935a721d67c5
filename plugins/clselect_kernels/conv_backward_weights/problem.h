// The operands of the tiled weight-gradient kernels (problem.py), and where their sums go.
//
// If an operand is staged, the constants X_PITCH_* or GRAD_Y_PITCH_* describe the copy. With split-K, each split sums a
// range of the pixels into `partial`, whose layout is [split][out channel][tap][channel]. reduce.cl adds the splits.
//
//   X_GROUP_PITCH, GRAD_Y_GROUP_PITCH   the pitch between groups of channels
//   GRAD_Y_PIXEL_MAP                    pixel -> offset in grad_y
//   GRAD_Y_SEGMENT                      the length of the aligned segments of pixels that have a constant pitch
//   GRAD_Y_PIXEL_PITCH                  that pitch
//   SPLIT_COUNT                         the split-K factor
//   HAS_PARTIAL_SUMS                    whether the sums go to `partial`; otherwise they go to y
#include "gradient.h"

#define PARTIAL_SUM(split, out_channel, channel, tap) \
  partial[(((index_t)(split) * Y_N + (out_channel)) * TAPS + (tap)) * GROUP_CHANNELS + (channel)]

// STORE_SUMS stores the sums of `count` consecutive channels.
#if HAS_PARTIAL_SUMS
#define PROBLEM_ARGS INPUT(X, x), INPUT(GRAD_Y, grad_y), global SUM_TYPE *restrict partial
#define STORE_SUMS(lanes, count, sums, split, out_channel, channel, tap) \
  STORE_RUN(SUM_TYPE, lanes, SUM_TYPE, &PARTIAL_SUM(split, out_channel, channel, tap), 1, count, 0, sums)
#else
#define PROBLEM_ARGS INPUT(X, x), INPUT(GRAD_Y, grad_y), OUTPUT(Y, y), EPILOGUE_ARG RESIDUAL_ARG
#define STORE_SUMS(lanes, count, sums, split, out_channel, channel, tap) \
  STORE_RESULT(lanes, count, sums, out_channel, channel, tap)
#endif

// The first of `count` units of work that belongs to `split`. The splits differ in length by at most one.
#define SPLIT_START(split, count) ((uint)((ulong)(split) * (count) / SPLIT_COUNT))
