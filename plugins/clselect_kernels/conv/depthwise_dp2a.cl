// 8-bit depthwise convolution with NVIDIA's dp2a instruction, a two-way dot product of 16-bit and 8-bit integers.
//
// Layout: the packed weights are 32-bit words, [window row][tap pair][channel]. Each word holds two horizontally
// adjacent weights, minus their zero point, as 16-bit integers. One more row of words follows, with each channel's
// zero-point correction: -X_ZERO * (the sum of that channel's packed weights).
// Tiling: the output blocks of sliding_window.h, with 4 lanes. An input vector stays packed in one word. The bytes of
// two adjacent inputs are interleaved, so that one dp2a processes two taps of one channel.
//
// Constants, in addition to those of sliding_window.h
//   PACK_WEIGHTS   1 builds the kernel that packs the weights; otherwise the convolution is built
//   WEIGHT_PITCH   the padded number of channels in the packed weights
//   X_PTX_TYPE     "s32" for an int8 input, "u32" for a uint8 input
#include "clselect/items.h"
#include "../common/products.h"

#define TAP_PAIRS_PER_ROW CEIL_DIV(WINDOW_W, 2)
#define CORRECTIONS_OFFSET (WINDOW_D * WINDOW_H * TAP_PAIRS_PER_ROW * WEIGHT_PITCH)

#if PACK_WEIGHTS
kernel WORK_GROUP(GROUP_SIZE) void pack_tap_pairs(global const W_TYPE *w, global int *packed, EPILOGUE_ARG) {
  FOR_EACH_ITEM(c) {
    int weight_sum = 0;
    for (int row = 0; row < WINDOW_D * WINDOW_H; row++) {
      for (int kx = 0; kx < WINDOW_W; kx += 2) {
        global const W_TYPE *pair = w + c * W_PITCH_N + row * WINDOW_W + kx;
        const int first = pair[0] - W_ZERO(1, c);
        const int second = kx + 1 < WINDOW_W ? pair[1] - W_ZERO(1, c) : 0;
        packed[(row * TAP_PAIRS_PER_ROW + kx / 2) * WEIGHT_PITCH + c] = as_int((short2)(first, second));
        weight_sum += first + second;
      }
    }
    packed[CORRECTIONS_OFFSET + c] = -X_ZERO * weight_sum;
  }
}

#else
#define DEPTH_MULTIPLIER 1
#define KEEP_PACKED_WORDS 1
#define PAD_VALUE X_ZERO_WORD
#define PAD_WORD X_ZERO_WORD
#include "../sliding_window/sliding_window.h"

// prmt selectors that interleave the words a and b: to (a0, b0, a1, b1), and to (a2, b2, a3, b3).
#define INTERLEAVE_LOW_BYTES 0x5140
#define INTERLEAVE_HIGH_BYTES 0x7362

// Adds to `accumulator` the dot product of two 16-bit weights and the "lo" or "hi" two bytes of `bytes`.
#define DP2A(accumulator, mode, weight_pair, bytes) \
  __asm__("dp2a." mode ".s32." X_PTX_TYPE " %0, %1, %2, %0;" : "+r"(accumulator) : "r"(weight_pair), "r"(bytes))

kernel WORK_GROUP(GROUP_SIZE) void depthwise_dp2a(INPUT(X, x), global const int *restrict weights, OUTPUT(Y, y),
                                                  EPILOGUE_ARG RESIDUAL_ARG) {
  FOR_EACH_ITEM(item) {
    const Block block = get_block(item);
    if (is_channel_padding(block)) {
      continue;
    }
    Accumulator accumulators[BLOCK_H][BLOCK_W];
    FOR_EACH_OUTPUT(oy, ox) {
      accumulators[oy][ox] = DEREF_ALIGNED(int, 4, weights + CORRECTIONS_OFFSET + block.c);
    }

    // Main loop. The validate hook guarantees that a window row is a single segment.
    FOR_EACH_INPUT_SEGMENT(kd, row, first_tap) {
      InputVector inputs[SEGMENT_LENGTH];
      load_input_segment(inputs, block, kd, row, first_tap, x, x_offset, epilogue);
      FOR_EACH_OUTPUT_ROW(row, oy, ky) {
        UNROLL for (int pair = 0; pair < TAP_PAIRS_PER_ROW; pair++) {
          int4 weight_pairs = DEREF_ALIGNED(
              int, 4, weights + block.c + ((kd * WINDOW_H + ky) * TAP_PAIRS_PER_ROW + pair) * WEIGHT_PITCH);
          UNROLL for (int ox = 0; ox < BLOCK_W; ox++) {
            UNROLL for (int lane = 0; lane < 4; lane++) {
              const int i = ox * STRIDE_W + 2 * pair;
              const uint bytes = permute_bytes(inputs[i], inputs[MIN(i + 1, SEGMENT_LENGTH - 1)],
                                               lane < 2 ? INTERLEAVE_LOW_BYTES : INTERLEAVE_HIGH_BYTES);
              if (lane % 2) {
                DP2A(LANE(int, accumulators[oy][ox], lane), "hi", LANE(int, weight_pairs, lane), bytes);
              } else {
                DP2A(LANE(int, accumulators[oy][ox], lane), "lo", LANE(int, weight_pairs, lane), bytes);
              }
            }
          }
        }
      }
    }

    FOR_EACH_STORE(block, oy, ox, h, w) {
      STORE_WITH_EPILOGUE(block, h, w, &accumulators[oy][ox]);
    }
  }
}
#endif
