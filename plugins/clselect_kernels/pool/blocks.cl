// Max and average pooling in blocks of outputs.
//
// Layout: any, in buffers or images.
// Tiling: the output blocks of sliding_window.h. Without indices the reduction is separable: each input row is reduced
// along the width once, and the result is shared by all output rows whose windows contain that row.
//
// Constants, in addition to those of pooling.h and sliding_window.h
//   X_TYPE_IS_SIGNED   whether the input is int8
#include "pooling.h"

// A 32-bit word filled with the lowest value of each storage type.
#define LOWEST_WORD_float 0xFF800000u
#define LOWEST_WORD_half 0xFC00FC00u
#define LOWEST_WORD_bfloat 0xFF80FF80u
#define LOWEST_WORD_char 0x80808080u
#define LOWEST_WORD_uchar 0u
// A double spans two words, and a load has one or two doubles.
#if LOAD_WORDS == 4
#define LOWEST_WORD_double as_uint4((double2)(-INFINITY))
#else
#define LOWEST_WORD_double as_uint2((double)(-INFINITY))
#endif

#define DEPTH_MULTIPLIER 1
#define PAD_VALUE IDENTITY
#define PAD_WORD (IS_MAX ? CAT(LOWEST_WORD_, X_TYPE) : 0)
#include "../sliding_window/sliding_window.h"

// Declares the IntVector `name`, with AXIS_MACRO(W, w) for the output coordinate w of each lane. The value does not
// depend on the output row, so the compiler computes it once per column of the block.
#define DECLARE_PER_LANE(name, AXIS_MACRO, block, ox)                \
  IntVector name = AXIS_MACRO(W, block.w + ox);                      \
  UNROLL for (int i = 1; i < LANES && VECTORIZE_WIDTH; i++) {        \
    LANE(int, name, i) = AXIS_MACRO(W, min(block.w + i, OUT_W - 1)); \
  }

// Multiplies the per-lane tap counts along the width by those along the depth and height. The result is at least 1.
#define WINDOW_TAP_COUNT(width_count, AXIS_MACRO, block, oy) \
  CONVERT(SUM_TYPE, LANES, max(width_count * (AXIS_MACRO(D, block.d) * AXIS_MACRO(H, block.h + oy)), (IntVector)1))

kernel WORK_GROUP(GROUP_SIZE) void pool_blocks(POOL_ARGS) {
  FOR_EACH_ITEM(item) {
    const Block block = get_block(item);
    if (is_channel_padding(block)) {
      continue;
    }
    PREFETCH_NEXT_BLOCK(item);
    Accumulator accumulators[BLOCK_H][BLOCK_W];
    FOR_EACH_OUTPUT(oy, ox) {
      accumulators[oy][ox] = IDENTITY;
    }
#if HAS_INDICES
    IntVector argmax[BLOCK_H][BLOCK_W];
    FOR_EACH_OUTPUT(oy, ox) {
      DECLARE_PER_LANE(first_valid_kx, FIRST_VALID_TAP, block, ox);
      argmax[oy][ox] = get_first_valid_row(block.d, block.h + oy) * WINDOW_W + first_valid_kx;
      // PAD_WORD holds the lowest 8-bit value, which exceeds IDENTITY. Start there, so that padding is never selected.
      if (INTEGER_SUM) {
        accumulators[oy][ox] = (X_TYPE_IS_SIGNED ? -128 : 0);
      }
    }
#endif

    // Main loop.
    FOR_EACH_INPUT_SEGMENT(kd, row, first_tap) {
      InputVector inputs[SEGMENT_LENGTH];
      load_input_segment(inputs, block, kd, row, first_tap, x, x_offset, epilogue);
      UNROLL for (int ox = 0; ox < BLOCK_W; ox++) {
#if HAS_INDICES
        FOR_EACH_OUTPUT_ROW(row, oy, ky) {
          FOR_EACH_SEGMENT_TAP(first_tap, kx) {
            const InputVector input = inputs[ox * STRIDE_W + kx];
            const IntVector is_new = MASK_FOR(int, LANES, IS_NEW_MAXIMUM(input, accumulators[oy][ox]));
            accumulators[oy][ox] = MASK_FOR(SUM_TYPE, LANES, is_new) ? input : accumulators[oy][ox];
            argmax[oy][ox] = is_new ? (IntVector)((kd * WINDOW_H + ky) * WINDOW_W + first_tap + kx) : argmax[oy][ox];
          }
        }
#else
        Accumulator row_result = inputs[ox * STRIDE_W];
        FOR_EACH_SEGMENT_TAP(first_tap, kx) {
          if (kx != 0) {
            ACCUMULATE(LANES, row_result, inputs[ox * STRIDE_W + kx]);
          }
        }
        FOR_EACH_OUTPUT_ROW(row, oy, ky) {
          if (kd + ky + first_tap == 0) {
            accumulators[oy][ox] = row_result;
          } else {
            ACCUMULATE(LANES, accumulators[oy][ox], row_result);
          }
        }
#endif
      }
    }

    // Convert taps to indices, or sums to averages.
#if HAS_INDICES
    FOR_EACH_OUTPUT(oy, ox) {
      argmax[oy][ox] =
          TAP_TO_INDEX(argmax[oy][ox], block.d, block.h + oy, block.w + ox + LANE_INDICES * VECTORIZE_WIDTH);
    }
#elif !IS_MAX
    // A CPU has a fast path with a constant divisor, for blocks whose first and last windows contain no padding.
    if (ON_CPU && count_valid_taps(block.d, block.h, block.w) == TAP_COUNT &&
        count_valid_taps(block.d, min(block.h + BLOCK_H, OUT_H) - 1, min(block.w + BLOCK_OUTPUT_WIDTH, OUT_W) - 1) ==
            TAP_COUNT) {
      FOR_EACH_OUTPUT(oy, ox) {
        accumulators[oy][ox] = DIVIDE(LANES, accumulators[oy][ox], (SUM_TYPE)TAP_COUNT);
      }
    } else {
      FOR_EACH_OUTPUT(oy, ox) {
        DECLARE_PER_LANE(valid_width, VALID_TAP_COUNT, block, ox);
        DECLARE_PER_LANE(padded_width, PADDED_TAP_COUNT, block, ox);
        COMPUTE_AVERAGE(LANES, accumulators[oy][ox], WINDOW_TAP_COUNT(valid_width, VALID_TAP_COUNT, block, oy),
                        WINDOW_TAP_COUNT(padded_width, PADDED_TAP_COUNT, block, oy));
      }
    }
#endif

    FOR_EACH_STORE(block, oy, ox, h, w) {
      STORE_WITH_EPILOGUE(block, h, w, &accumulators[oy][ox]);
#if HAS_INDICES
      STORE_OUTPUT(INDICES, indices, block, h, w, &argmax[oy][ox]);
#endif
    }
  }
}
