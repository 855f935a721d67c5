// Depthwise transposed convolution, with one input and one output channel per group.
//
// Layout. x and y are NCHW or NHWC. `weights` is [tap][channel], with the channels padded to a multiple of LANES.
//
// Tiling. An item is LANES channels by BLOCK_WIDTH outputs of one line. BLOCK_WIDTH is a multiple of the stride, so
// every block has the same pairs of an input and a tap for each output, and the compiler resolves them.
//
//   LANES            the channels per vector
//   BLOCK_WIDTH      the outputs per item along the width
//   CHANNELS_INNER   whether consecutive items have consecutive channels; otherwise they have consecutive blocks
#include "clselect/items.h"
#include "../common/products.h"
#include "coordinates.h"

#define CHANNEL_VECTORS CEIL_DIV(Y_C, LANES)
#define BLOCKS CEIL_DIV(Y_W, BLOCK_WIDTH)
// The inputs that reach a block, relative to its first output divided by the stride. The range may be one too long.
#define FIRST_INPUT ((BEFORE_W - (WINDOW_W - 1) * DILATION_W) / STRIDE_W)
#define LAST_INPUT ((BEFORE_W + BLOCK_WIDTH - 1) / STRIDE_W)

typedef VEC(SUM_TYPE, LANES) Vector;

kernel WORK_GROUP(GROUP_SIZE) void conv_transpose_depthwise(INPUT(X, x), global const W_TYPE *restrict weights,
                                                            OUTPUT(Y, y), EPILOGUE_ARG RESIDUAL_ARG) {
  FOR_EACH_ITEM(item) {
    uindex_t n = item;  // take_axis removes the inner axes.
    const uint inner_vector = take_axis(&n, CHANNELS_INNER ? CHANNEL_VECTORS : 1);
    const int block = take_axis(&n, BLOCKS);
    const int oh = take_axis(&n, Y_H);
    const int od = take_axis(&n, Y_D);
    const uint channel = (inner_vector + take_axis(&n, CHANNELS_INNER ? 1 : CHANNEL_VECTORS)) * LANES;

    Vector sums[BLOCK_WIDTH];
    UNROLL for (int i = 0; i < BLOCK_WIDTH; i++) {
      sums[i] = 0;
    }
    UNROLL_BY(ON_CPU || WINDOW_D * WINDOW_H > 3 ? 1 : WINDOW_D * WINDOW_H)
    for (uint tap_dh = 0; tap_dh < WINDOW_D * WINDOW_H; tap_dh++) {
      const int id = FIND_INPUT(D, od, tap_dh / WINDOW_H);
      const int ih = FIND_INPUT(H, oh, tap_dh % WINDOW_H);
      if (id < 0 || ih < 0) {
        continue;
      }
      Vector taps[WINDOW_W];
      UNROLL for (int tap = 0; tap < WINDOW_W; tap++) {
        const index_t offset = (index_t)(tap_dh * WINDOW_W + tap) * CHANNEL_VECTORS * LANES + channel;
        taps[tap] = READ_ALIGNED(SUM_TYPE, LANES, W_TYPE, weights + offset) - W_ZERO(LANES, channel);
      }
      UNROLL for (int input = FIRST_INPUT; input <= LAST_INPUT; input++) {
        const uint iw = block * (BLOCK_WIDTH / STRIDE_W) + input;
        Vector values = X_ZERO;
        if (iw < X_W) {
          LOAD_CHANNELS(values, LANES, X, x, PIXEL(X, n, id, ih, iw), channel);
        }
        values -= X_ZERO;
        UNROLL for (int tap = 0; tap < WINDOW_W; tap++) {
          const int output = input * STRIDE_W + tap * DILATION_W - BEFORE_W;
          if (output >= 0 && output < BLOCK_WIDTH) {
            sums[output] += values * taps[tap];
          }
        }
      }
    }

    UNROLL for (int i = 0; i < BLOCK_WIDTH; i++) {
      if (Y_W % BLOCK_WIDTH == 0 || block * BLOCK_WIDTH + i < Y_W) {
        FINISH(y, LANES, sums[i], n, channel, od, oh, block * BLOCK_WIDTH + i);
      }
    }
  }
}
