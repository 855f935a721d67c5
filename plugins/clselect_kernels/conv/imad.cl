// clDNN's IMAD (integer multiply-add) convolution for 8-bit tensors, in portable OpenCL C.
//
// Layout: x and y are b_fs_yx_fsv4 (NCHW4c), so a 32-bit word holds four channels of one pixel. The packed weights are
// os_is_yx_osv16_isv4: [slice of 16 output channels][input word][tap][16 words]. Each step of the reduction is a
// four-way dot product of two words.
// Tiling: a work-item computes BLOCK_H x BLOCK_W pixels of four output channels, so it stores whole words. Four
// adjacent work-items cover one slice. A work-group covers SLICES slices of GROUP_SIZE / (4 * SLICES) blocks.
//
// Constants
//   BLOCK_H, BLOCK_W       output pixels per work-item
//   SLICES                 slices per work-group
//   GROUP_SIZE             work-items per work-group
//   CHECK_BOUNDS_<D,H,W>   whether any block reads outside the input along that axis
//   PACKED_DOT             the cl_khr_integer_dot_product function for the types of x and w
//   CORRECTIONS_PITCH      the pitch between groups in `corrections`, the zero-point terms that do not depend on x
#include "../common/products.h"

#define IN_CHANNELS_PER_GROUP (X_C / GROUPS)
#define OUT_CHANNELS_PER_GROUP (Y_C / GROUPS)
#define WORDS_PER_GROUP CEIL_DIV(IN_CHANNELS_PER_GROUP, 4)
#define SLICES_PER_GROUP CEIL_DIV(OUT_CHANNELS_PER_GROUP, 16)
#define TAP_COUNT (WINDOW_D * WINDOW_H * WINDOW_W)
#define BLOCK_COUNT_W CEIL_DIV(OUT_W, BLOCK_W)
#define BLOCK_COUNT_H CEIL_DIV(OUT_H, BLOCK_H)
#define BLOCK_COUNT (X_N * OUT_D * BLOCK_COUNT_H * BLOCK_COUNT_W)

// A segment is the part of an input row that is loaded at once. If adjacent windows overlap, it covers a whole window
// row for every output of the block. Otherwise it holds one tap per output.
#define SEGMENT_TAPS (DILATION_W == 1 && STRIDE_W < WINDOW_W && WINDOW_W <= 16 ? WINDOW_W : 1)
#define SEGMENT_OUTPUT_STRIDE (SEGMENT_TAPS > 1 ? STRIDE_W : 1)
#define SEGMENT_LENGTH ((BLOCK_W - 1) * SEGMENT_OUTPUT_STRIDE + SEGMENT_TAPS)

#define PTX_TYPE_char "s32"
#define PTX_TYPE_uchar "u32"

// Returns `accumulator` plus the dot product of the four bytes of x and of w.
INLINE int imad(int accumulator, uint x, uint w) {
#if HAS_DP4A
  __asm__("dp4a." CAT(PTX_TYPE_, X_TYPE) "." CAT(PTX_TYPE_, W_TYPE) " %0, %1, %2, %0;"
          : "+r"(accumulator)
          : "r"(x), "r"(w));
  return accumulator;
#elif HAS_INTEGER_DOT && defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
  return accumulator + (int)PACKED_DOT(x, w);
#else
  const int4 products = convert_int4(AS(X_TYPE, 4, x)) * convert_int4(AS(W_TYPE, 4, w));
  return accumulator + products.x + products.y + products.z + products.w;
#endif
}

// Loads four channels of x. The offset of a view need not be a multiple of 4.
#define LOAD_INPUT_WORD(pointer) (X_ALIGNED >= 4 ? *(global const uint *)(pointer) : as_uint(vload4(0, pointer)))

// The main loop: adds all products of a block to `accumulators`. (d, h, w) is the input coordinate of its first tap.
// If `sum_inputs` is true, it also adds each window's inputs to `input_sums`, for the weights' zero-point correction.
INLINE void accumulate_block(int4 accumulators[BLOCK_H][BLOCK_W], int input_sums[BLOCK_H][BLOCK_W], bool sum_inputs,
                             global const X_TYPE *x, global const uint4 *weights, uint pad_word, int d, int h, int w) {
  UNROLL_BY(TAP_COUNT == 1 && !ON_CPU ? 4 : 1)
  for (int word = 0; word < WORDS_PER_GROUP; word++) {
    // 1 in each byte that is a real channel, and 0 in the padding channels of the last word.
    const uint channel_mask = IN_CHANNELS_PER_GROUP % 4 && word == WORDS_PER_GROUP - 1
                                  ? 0x01010101u >> 8 * (4 - IN_CHANNELS_PER_GROUP % 4) % 32
                                  : 0x01010101u;
    NO_UNROLL for (int kd = 0; kd < WINDOW_D; kd++) {
      UNROLL_BY(TAP_COUNT <= 9 && !ON_CPU ? 3 : 1)
      for (int ky = 0; ky < WINDOW_H; ky++) {
        NO_UNROLL for (int first_tap = 0; first_tap < WINDOW_W; first_tap += SEGMENT_TAPS) {
          // Load the segment's weights for this work-item's four output channels.
          uint4 tap_weights[SEGMENT_TAPS];
          UNROLL for (int kx = 0; kx < SEGMENT_TAPS; kx++) {
            tap_weights[kx] = weights[(word * TAP_COUNT + (kd * WINDOW_H + ky) * WINDOW_W + first_tap + kx) * 4];
          }
          UNROLL for (int oy = 0; oy < BLOCK_H; oy++) {
            // Load the input segment of this output row.
            const int input_d = d + kd * DILATION_D;
            const int input_h = h + oy * STRIDE_H + ky * DILATION_H;
            global const X_TYPE *segment =
                x + (word * X_PITCH_C + PIXEL(X, 0, input_d, input_h, w + first_tap * DILATION_W));
            uint inputs[SEGMENT_LENGTH];
            UNROLL for (int i = 0; i < SEGMENT_LENGTH; i++) {
              const int offset_w = i * (STRIDE_W / SEGMENT_OUTPUT_STRIDE);
              const bool in_bounds = (!CHECK_BOUNDS_D || (uint)input_d < X_D) &
                                     (!CHECK_BOUNDS_H || (uint)input_h < X_H) &
                                     (!CHECK_BOUNDS_W || (uint)(w + first_tap * DILATION_W + offset_w) < X_W);
              inputs[i] = in_bounds ? LOAD_INPUT_WORD(segment + offset_w * X_PITCH_W) : pad_word;
            }
            // Multiply and accumulate.
            UNROLL for (int kx = 0; kx < SEGMENT_TAPS; kx++) {
              UNROLL for (int ox = 0; ox < BLOCK_W; ox++) {
                const uint input = inputs[ox * SEGMENT_OUTPUT_STRIDE + kx];
                UNROLL for (int i = 0; i < 4; i++) {
                  LANE(int, accumulators[oy][ox], i) =
                      imad(LANE(int, accumulators[oy][ox], i), input, LANE(uint, tap_weights[kx], i));
                }
                if (sum_inputs) {
                  input_sums[oy][ox] = imad(input_sums[oy][ox], input, channel_mask);
                }
              }
            }
          }
        }
      }
    }
  }
}

kernel WORK_GROUP(GROUP_SIZE) EXPLICITLY_VECTORIZED void imad_convolution(
    INPUT(X, x), global const uint4 *restrict weights, global const int *restrict corrections, OUTPUT(Y, y),
    EPILOGUE_ARG RESIDUAL_ARG) {
  // Decompose the work-item's index into four output channels and a block of pixels.
  const uint local_id = get_local_id(0);
  uindex_t group_index = get_group_id(0);
  const uint slice = take_axis(&group_index, CEIL_DIV(SLICES_PER_GROUP, SLICES)) * SLICES + local_id / 4 % SLICES;
  const uint group = take_axis(&group_index, GROUPS);
  const uint group_channel = slice * 16 + local_id % 4 * 4;
  const uint channel = group * OUT_CHANNELS_PER_GROUP + group_channel;
  uindex_t block_index = group_index * (GROUP_SIZE / (4 * SLICES)) + local_id / (4 * SLICES);
  if (block_index >= BLOCK_COUNT || group_channel >= OUT_CHANNELS_PER_GROUP) {
    return;
  }
  const int ow = take_axis(&block_index, BLOCK_COUNT_W) * BLOCK_W;
  const int oh = take_axis(&block_index, BLOCK_COUNT_H) * BLOCK_H;
  const int od = take_axis(&block_index, OUT_D);
  const uindex_t n = block_index;

  int4 accumulators[BLOCK_H][BLOCK_W];
  int input_sums[BLOCK_H][BLOCK_W];
  UNROLL for (int oy = 0; oy < BLOCK_H; oy++) {
    UNROLL for (int ox = 0; ox < BLOCK_W; ox++) {
      accumulators[oy][ox] =
          HAS_ZERO_POINTS ? DEREF_ALIGNED(int, 4, corrections + group * CORRECTIONS_PITCH + group_channel) : 0;
      input_sums[oy][ox] = 0;
    }
  }

  // Zero points are run-time values. On a GPU the main loop is instantiated twice, so that symmetric weights do not pay
  // for the input sums.
  const int4 weight_zero = W_ZERO(4, channel);
#define ACCUMULATE_BLOCK(sum_inputs)                                                                              \
  accumulate_block(accumulators, input_sums, sum_inputs,                                                          \
                   x + x_offset + INDEX(X, n, group * IN_CHANNELS_PER_GROUP, 0, 0, 0),                            \
                   weights + (group * SLICES_PER_GROUP + slice) * WORDS_PER_GROUP * TAP_COUNT * 4 + local_id % 4, \
                   X_ZERO_WORD, od * STRIDE_D - BEFORE_D, oh * STRIDE_H - BEFORE_H, ow * STRIDE_W - BEFORE_W)
  if (HAS_ZERO_POINTS && (ON_CPU || any(weight_zero != 0))) {
    ACCUMULATE_BLOCK(true);
  } else {
    ACCUMULATE_BLOCK(false);
  }

  // Epilogue.
  UNROLL_ON_GPU for (int oy = 0; oy < BLOCK_H; oy++) {
    UNROLL_ON_GPU for (int ox = 0; ox < BLOCK_W; ox++) {
      if ((OUT_H % BLOCK_H == 0 || oh + oy < OUT_H) && (OUT_W % BLOCK_W == 0 || ow + ox < OUT_W)) {
        FINISH(y, 4, accumulators[oy][ox] - weight_zero * input_sums[oy][ox], n, channel, od, oh + oy, ow + ox);
      }
    }
  }
}
