// Depthwise convolution, and grouped convolution whose groups fit in one vector.
//
// Layout: the packed weights are [tap][input channel within the group][output channel], of type MATH_TYPE.
// Tiling: the output blocks of sliding_window.h. With several channels per group, each input channel of a group is
// broadcast to that group's lanes, one channel at a time.
//
// Constants, in addition to those of sliding_window.h
//   CHANNELS_PER_GROUP   input channels per group; if above 1, also the output channels per group
//   WEIGHT_PITCH         the padded number of output channels in the packed weights
//   MATH_TYPE            the type of products and partial sums: SUM_TYPE, or float if an integer sum stays below 2^24
//   MATH_TYPE_IS_FLOAT   whether MATH_TYPE is float
#include "../common/products.h"

#define DEPTH_MULTIPLIER (Y_C / X_C)
#define PAD_VALUE X_ZERO
#define PAD_WORD X_ZERO_WORD
#include "../sliding_window/sliding_window.h"

typedef VEC(MATH_TYPE, LANES) MathVector;

// Returns input - X_ZERO, converted to MATH_TYPE.
INLINE MathVector subtract_zero_point(InputVector input, EPILOGUE_ARG) {
#if INTEGER_SUM && MATH_TYPE_IS_FLOAT && !ON_CPU
  // A GPU converts int to float slowly. Instead, add the integer to the mantissa of 1.5 * 2^23, and subtract that.
  return AS(float, LANES, input + 0x4B400000) - (12582912.0f + X_ZERO);
#else
  return CONVERT(MATH_TYPE, LANES, input - X_ZERO);
#endif
}

// Returns a vector in which every lane holds channel `group_channel` of that lane's group.
INLINE MathVector broadcast_within_groups(MathVector value, int group_channel) {
  MathVector result;
  UNROLL for (int i = 0; i < LANES; i++) {
    LANE(MATH_TYPE, result, i) = LANE(MATH_TYPE, value, i / CHANNELS_PER_GROUP * CHANNELS_PER_GROUP + group_channel);
  }
  return CHANNELS_PER_GROUP > 1 ? result : value;
}

kernel WORK_GROUP(GROUP_SIZE) void depthwise(INPUT(X, x), global const MATH_TYPE *restrict weights, OUTPUT(Y, y),
                                             EPILOGUE_ARG RESIDUAL_ARG) {
  FOR_EACH_ITEM(item) {
    const Block block = get_block(item);
    if (is_channel_padding(block)) {
      continue;
    }
    PREFETCH_NEXT_BLOCK(item);
    const MathVector weight_zero = CONVERT(
        MATH_TYPE, LANES, VECTORIZE_WIDTH ? (IntVector)(W_ZERO(1, block.c)) : (IntVector)(W_ZERO(LANES, block.c)));
    MathVector partial_sums[BLOCK_H][BLOCK_W];
    FOR_EACH_OUTPUT(oy, ox) {
      partial_sums[oy][ox] = 0;
    }

    // Main loop: load one input row segment, and accumulate it into every output whose window contains it.
    FOR_EACH_INPUT_SEGMENT(kd, row, first_tap) {
      if (ON_CPU && !is_row_in_bounds(block, kd, row)) {
        continue;
      }
      InputVector inputs[SEGMENT_LENGTH];
      load_input_segment(inputs, block, kd, row, first_tap, x, x_offset, epilogue);
      UNROLL for (int group_channel = 0; group_channel < CHANNELS_PER_GROUP; group_channel++) {
        MathVector values[SEGMENT_LENGTH];
        UNROLL for (int i = 0; i < SEGMENT_LENGTH; i++) {
          values[i] = broadcast_within_groups(subtract_zero_point(inputs[i], epilogue), group_channel);
        }
        FOR_EACH_OUTPUT_ROW(row, oy, ky) {
          FOR_EACH_SEGMENT_TAP(first_tap, kx) {
            const int tap = (kd * WINDOW_H + ky) * WINDOW_W + first_tap + kx;
            global const MATH_TYPE *tap_weights =
                weights + block.c + (tap * CHANNELS_PER_GROUP + group_channel) * WEIGHT_PITCH;
            MathVector weight =
                VECTORIZE_WIDTH ? (MathVector)*tap_weights : DEREF_ALIGNED(MATH_TYPE, LANES, tap_weights);
            if (HAS_ZERO_POINTS) {
              weight -= weight_zero;
            }
            UNROLL for (int ox = 0; ox < BLOCK_W; ox++) {
              partial_sums[oy][ox] += values[ox * STRIDE_W + kx] * weight;
            }
          }
        }
      }
    }

    // Epilogue.
    Accumulator accumulators[BLOCK_H][BLOCK_W];
    FOR_EACH_OUTPUT(oy, ox) {
      accumulators[oy][ox] = CONVERT(SUM_TYPE, LANES, partial_sums[oy][ox]);
    }
    FOR_EACH_STORE(block, oy, ox, h, w) {
      STORE_WITH_EPILOGUE(block, h, w, &accumulators[oy][ox]);
    }
  }
}
