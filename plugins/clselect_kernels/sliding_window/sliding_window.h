// Loads, loops and stores for operators whose window slides over each channel separately: depthwise convolution and
// pooling.
//
// Layout: NCHW, NHWC or channel-blocked, in buffers or images.
// Tiling: one item computes a block of BLOCK_H x BLOCK_W output vectors. It reads the block's input rows one at a time,
// each element once. The halo that it shares with adjacent blocks comes from the cache. Along a dilated axis the block
// size is 1. A tap is one position of the window.
//
// Constants, supplied by blocking.py
//   LANES                   lanes per vector
//   VECTORIZE_WIDTH         1: the lanes are adjacent outputs of one channel; 0: adjacent channels of one output
//   BLOCK_H, BLOCK_W        the block's size, in output vectors
//   SEGMENT_TAPS            taps along the window's width that one loop iteration processes
//   INNER_CHANNEL_VECTORS   channel vectors of a pixel that are contiguous in memory
//   LOAD_LANES              elements per load: LANES or, if LANES is 1, adjacent elements of an input row
//   LOAD_WORDS              the same size in 32-bit words if loads are aligned, otherwise 0
//   STORE_LANES             adjacent outputs of one channel per store
//   INPUT_IS_IMAGE          whether x is an image
//   UNROLL_EPILOGUE         whether the loop over the block's stores is unrolled
//   PREFETCH                whether an item prefetches the input and output of the next block
//
// Constants that the including kernel defines
//   PAD_VALUE               the value of an element outside the input, unless MAPS_PADDING
//   PAD_WORD                a 32-bit word of such elements, in the storage type
//   DEPTH_MULTIPLIER        output channels per input channel
//   KEEP_PACKED_WORDS       optional; if 1, an InputVector is the loaded words, without conversion
//
// A kernel has this structure:
//
//   FOR_EACH_ITEM(item) {
//     const Block block = get_block(item);
//     FOR_EACH_INPUT_SEGMENT(kd, row, first_tap) {
//       load_input_segment(inputs, block, kd, row, first_tap, x, x_offset, epilogue);
//       FOR_EACH_OUTPUT_ROW(row, oy, ky) {
//         FOR_EACH_SEGMENT_TAP(first_tap, kx) {
//           // Accumulate inputs[ox * STRIDE_W + kx] into accumulators[oy][ox].
//         }
//       }
//     }
//     FOR_EACH_STORE(block, oy, ox, h, w) {
//       STORE_WITH_EPILOGUE(block, h, w, &accumulators[oy][ox]);
//     }
//   }
#include "clselect/epilogue.h"
#include "clselect/items.h"
#include "../common/window_padding.h"

#if KEEP_PACKED_WORDS
typedef VEC(uint, LOAD_WORDS) InputVector;
#else
typedef VEC(X_VALUE, LANES) InputVector;
#endif
typedef VEC(SUM_TYPE, LANES) Accumulator;
typedef VEC(int, LANES) IntVector;

// The coordinates of a block's first output.
typedef struct {
  int n, c, d, h, w;
} Block;

#define BLOCK_OUTPUT_WIDTH (VECTORIZE_WIDTH ? LANES : BLOCK_W)
#define BLOCK_COUNT_W CEIL_DIV(OUT_W, BLOCK_OUTPUT_WIDTH)
#define BLOCK_COUNT_H CEIL_DIV(OUT_H, BLOCK_H)
#define INPUT_ROW_COUNT ((BLOCK_H - 1) * STRIDE_H + WINDOW_H)
#define SEGMENT_LENGTH ((BLOCK_W - 1) * STRIDE_W + SEGMENT_TAPS)

constant int lane_indices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#define LANE_INDICES VLOAD(LANES, lane_indices)

// ---- Loops

// Iterates over the output vectors of a block.
#define FOR_EACH_OUTPUT(oy, ox)               \
  UNROLL for (int oy = 0; oy < BLOCK_H; oy++) \
    UNROLL for (int ox = 0; ox < BLOCK_W; ox++)

// Iterates over the planes, rows and row segments of a block's input. `first_tap` is the segment's first tap.
#define FOR_EACH_INPUT_SEGMENT(kd, row, first_tap)                                       \
  UNROLL_BY(WINDOW_D <= 2 ? 2 : 1)                                                       \
  for (int kd = 0; kd < WINDOW_D; kd++)                                                  \
    UNROLL_BY(BLOCK_H > 1 || INPUT_ROW_COUNT * SEGMENT_TAPS <= 25 ? INPUT_ROW_COUNT : 1) \
    for (int row = 0; row < INPUT_ROW_COUNT; row++)                                      \
      NO_UNROLL for (int first_tap = 0; first_tap < WINDOW_W; first_tap += SEGMENT_TAPS)

// Iterates over the output rows `oy` whose windows contain the input row `row`, as their window row `ky`.
#define FOR_EACH_OUTPUT_ROW(row, oy, ky)                                \
  UNROLL for (int oy = 0, ky = row; oy < BLOCK_H; oy++, ky -= STRIDE_H) \
    if (ky >= 0 && ky < WINDOW_H)

// Iterates over the taps of a segment. `kx` is relative to `first_tap`.
#define FOR_EACH_SEGMENT_TAP(first_tap, kx)        \
  UNROLL for (int kx = 0; kx < SEGMENT_TAPS; kx++) \
    if (WINDOW_W % SEGMENT_TAPS == 0 || first_tap + kx < WINDOW_W)

// ---- Blocks

// Returns the block of an item. Consecutive items are adjacent in memory.
INLINE Block get_block(uindex_t item) {
  const uint channel_vector_count = VECTORIZE_WIDTH ? Y_C : CEIL_DIV(CEIL_DIV(Y_C, X_BLOCK) * X_BLOCK, LANES);
  const int inner_vector = take_axis(&item, INNER_CHANNEL_VECTORS);
  const int block_w = take_axis(&item, BLOCK_COUNT_W);
  const int block_h = take_axis(&item, BLOCK_COUNT_H);
  const int d = take_axis(&item, OUT_D);
  const int outer_vector = take_axis(&item, channel_vector_count / INNER_CHANNEL_VECTORS);
  const int c = (outer_vector * INNER_CHANNEL_VECTORS + inner_vector) * (VECTORIZE_WIDTH ? 1 : LANES);
  const Block block = {item, c, d, block_h * BLOCK_H, block_w * BLOCK_OUTPUT_WIDTH};
  return block;
}

// Returns whether all of a block's channels are the padding of a channel-blocked layout.
INLINE bool is_channel_padding(Block block) {
  return X_BLOCK > LANES && block.c >= Y_C;
}

#if PREFETCH && USE_CLANG_BUILTINS
// Along axis A, the first input coordinate that the window of output `out` reads and the previous window does not.
#define FIRST_NEW_INPUT(A, out) (((out) - 1) * STRIDE_##A + WINDOW_##A - BEFORE_##A)

// Prefetches the outputs of the next block with the same channels, and the inputs that no earlier block has read.
INLINE void prefetch_next_block(uindex_t item, global const X_TYPE *x, global const Y_TYPE *y) {
  const Block next = get_block(min(item + INNER_CHANNEL_VECTORS, (uindex_t)ITEMS - 1));
  x += INDEX(X, next.n, next.c / DEPTH_MULTIPLIER, FIRST_NEW_INPUT(D, next.d), FIRST_NEW_INPUT(H, next.h),
             FIRST_NEW_INPUT(W, next.w));
  y += INDEX(Y, next.n, next.c, next.d, next.h, next.w);
  UNROLL for (int d = 0; d < STRIDE_D; d++) {
    UNROLL for (int h = 0; h < BLOCK_H * STRIDE_H; h++) {
      UNROLL for (int w = 0; w < BLOCK_W * STRIDE_W; w++) {
        __builtin_prefetch(x + PIXEL(X, 0, d, h, w));
      }
    }
  }
  FOR_EACH_OUTPUT(oy, ox) {
    __builtin_prefetch(y + PIXEL(Y, 0, 0, oy, ox));
  }
}
#define PREFETCH_NEXT_BLOCK(item) prefetch_next_block(item, x + x_offset, y + y_offset)
#else
#define PREFETCH_NEXT_BLOCK(item)
#endif

// ---- Loads

// Whether `coordinate` is inside the input along axis A. `offset` is its distance from the start of the block's first
// window, and `last_block` is the output coordinate of the last block. The first operand of || is a compile-time
// constant that removes the check where no block can reach the padding.
#define IN_BOUNDS(A, coordinate, offset, last_block)                                              \
  (((offset) >= BEFORE_##A && (long)(last_block) * STRIDE_##A + (offset) - BEFORE_##A < X_##A) || \
   (uint)(coordinate) < X_##A)

// The coordinate to read for the same arguments. With the coordinate -1, IN_BOUNDS is only its compile-time test.
#define READ_COORDINATE(A, coordinate, offset, last_block) \
  (IN_BOUNDS(A, -1, offset, last_block) ? (coordinate) : INPUT_COORDINATE(A, coordinate))

// Each variant of load_input returns the input at offset `pixel` for output channel `c`, or PAD_VALUE if `in_bounds` is
// false. PAD_VALUE may read the argument `epilogue`.
#if INPUT_IS_IMAGE
INLINE InputVector load_input(INPUT(X, x), index_t pixel, int c, bool in_bounds, EPILOGUE_ARG) {
  InputVector value = PAD_VALUE;
  if (in_bounds) {
    LOAD_CHANNELS(value, 4, X, x, pixel, c);
  }
  return value;
}

#elif LOAD_WORDS
// Padding is selected before the conversion, so that all loads of a row can be in flight at once.
INLINE VEC(uint, LOAD_WORDS) load_words(INPUT(X, x), index_t pixel, int c, bool in_bounds, EPILOGUE_ARG) {
  VEC(uint, LOAD_WORDS) words = PAD_WORD;
  if (in_bounds) {
    words = DEREF_ALIGNED(uint, LOAD_WORDS, x + x_offset + (pixel + CHANNEL(X, c / DEPTH_MULTIPLIER)));
  }
  return words;
}

#if KEEP_PACKED_WORDS
#define load_input load_words
#else
INLINE VEC(X_VALUE, LOAD_LANES) load_input(INPUT(X, x), index_t pixel, int c, bool in_bounds, EPILOGUE_ARG) {
  VEC(uint, LOAD_WORDS) words = load_words(x, x_offset, pixel, c, in_bounds, epilogue);
  return FROM_WORDS(X_VALUE, LOAD_LANES, X_TYPE, words);
}
#endif

#else
// Loads each lane from its own offset. Offsets are clamped to the tensor; the caller must not use a clamped lane.
#if ON_CPU
NOINLINE
#else
INLINE
#endif
InputVector gather_lanes(global const X_TYPE *x, IntVector offsets) {
  X_VALUE elements[LANES];
  offsets = clamp(offsets, (IntVector)X_LOW, (IntVector)(X_HIGH - 1));
  UNROLL for (int i = 0; i < LANES; i++) {
    elements[i] = READ(X_VALUE, 1, X_TYPE, x + LANE(int, offsets, i));
  }
  return VLOAD(LANES, elements);
}

// With VECTORIZE_WIDTH, `in_bounds` covers only the depth and height, and the caller masks the lanes afterward.
INLINE InputVector load_input(INPUT(X, x), index_t pixel, int c, bool in_bounds, EPILOGUE_ARG) {
  if (!in_bounds) {
    return PAD_VALUE;
  }
  x += x_offset;
  const index_t offset = pixel + CHANNEL(X, c / DEPTH_MULTIPLIER);
  const index_t stride = VECTORIZE_WIDTH ? STRIDE_W * X_PITCH_W : CHANNEL_STRIDE(X);
  if (LANES == 1) {
    const index_t clamped_offset = VECTORIZE_WIDTH ? clamp(offset, (index_t)X_LOW, (index_t)(X_HIGH - 1)) : offset;
    return READ(X_VALUE, 1, X_TYPE, x + clamped_offset);
  }
  if (!VECTORIZE_WIDTH && DEPTH_MULTIPLIER > 1) {
    const IntVector channels = (c + LANE_INDICES) / DEPTH_MULTIPLIER;
    return gather_lanes(x, pixel + channels / X_BLOCK * X_PITCH_C + channels % X_BLOCK);
  }
  // A vector load may include unused lanes, provided that they are inside the tensor's memory.
  const bool is_full_vector = !VECTORIZE_WIDTH && (X_BLOCK > 1 || X_C % LANES == 0);
  if ((stride == 1 || stride == 2) &&
      ((is_full_vector && stride == 1) || (offset >= X_LOW && offset <= X_HIGH - LANES * stride))) {
    const InputVector value = READ(X_VALUE, LANES, X_TYPE, x + offset);
#if LANES > 1
    if (stride == 2) {
      return (InputVector)(value.even, READ(X_VALUE, LANES, X_TYPE, x + offset + LANES).even);
    }
#endif
    return value;
  }
  return gather_lanes(x, offset + LANE_INDICES * stride);
}
#endif

#define LAST_BLOCK_H ((BLOCK_COUNT_H - 1) * BLOCK_H)
#define INPUT_D(block, kd) \
  READ_COORDINATE(D, block.d * STRIDE_D - BEFORE_D + (kd) * DILATION_D, (kd) * DILATION_D, OUT_D - 1)
#define INPUT_H(block, row) \
  READ_COORDINATE(H, block.h * STRIDE_H - BEFORE_H + (row) * DILATION_H, (row) * DILATION_H, LAST_BLOCK_H)

// The element of `channel` that coordinate `w` stands for, in the input row at offset `row_start`.
#define LOAD_MAPPED(row_start, channel, w) \
  LOAD(X, x, (row_start) + CHANNEL(X, (channel) / DEPTH_MULTIPLIER) + (index_t)INPUT_COORDINATE(W, w) * X_PITCH_W)

#if VECTORIZE_WIDTH && MAPS_PADDING
#define MAX_BLENDED_PADDING 4

// Returns `value` with each lane in the padding replaced by the element that it stands for. `offset` is the distance
// of the tap from the start of the window.
INLINE InputVector map_padding_lanes(InputVector value, Block block, index_t row_start, int offset, INPUT(X, x)) {
  const int first_w = block.w * STRIDE_W - BEFORE_W + offset;
  IntVector lane_w = first_w + LANE_INDICES * STRIDE_W;
#if BEFORE_W <= MAX_BLENDED_PADDING && AFTER_W <= MAX_BLENDED_PADDING
  // Blend in each padding element that this tap reads for some output. The condition is a compile-time constant.
  UNROLL for (int i = 0; i < BEFORE_W + AFTER_W; i++) {
    const int w = i < BEFORE_W ? i - BEFORE_W : i - BEFORE_W + X_W;
    const int window_start = w + BEFORE_W - offset;
    if (window_start >= 0 && window_start % STRIDE_W == 0 && window_start / STRIDE_W < OUT_W) {
      value = MASK_FOR(X_VALUE, LANES, lane_w == w) ? (InputVector)(LOAD_MAPPED(row_start, block.c, w)) : value;
    }
  }
  return value;
#else
  if (first_w >= 0 && first_w + (LANES - 1L) * STRIDE_W < X_W) {
    return value;
  }
  NO_UNROLL for (int i = 0; i < LANES; i++) {
    LANE(int, lane_w, i) = INPUT_COORDINATE(W, LANE(int, lane_w, i));
  }
  return gather_lanes(x + x_offset, row_start + CHANNEL(X, block.c / DEPTH_MULTIPLIER) + lane_w * X_PITCH_W);
#endif
}
#endif

// Returns whether row `row` of plane `kd` of a block's input is read from the tensor, and is not PAD_VALUE.
INLINE bool is_row_in_bounds(Block block, int kd, int row) {
  return MAPS_PADDING || (IN_BOUNDS(D, INPUT_D(block, kd), kd * DILATION_D, OUT_D - 1) &&
                          IN_BOUNDS(H, INPUT_H(block, row), row * DILATION_H, LAST_BLOCK_H));
}

// Sets inputs[i], for i < SEGMENT_LENGTH, to element first_tap + i of one of the block's input rows.
INLINE void load_input_segment(InputVector *inputs, Block block, int kd, int row, int first_tap, INPUT(X, x),
                               EPILOGUE_ARG) {
  const int start_w = block.w * STRIDE_W - BEFORE_W;
  const int last_block_w = (BLOCK_COUNT_W - 1) * BLOCK_OUTPUT_WIDTH;
  const bool row_in_bounds = is_row_in_bounds(block, kd, row);
  const index_t origin = PIXEL(X, block.n, INPUT_D(block, kd), INPUT_H(block, row), start_w);
  const index_t row_start = origin - (index_t)start_w * X_PITCH_W;
#if LOAD_LANES > LANES
  // Load aligned vectors along the width, the first of which starts `misalignment` elements before the segment.
  const int misalignment = (LOAD_LANES - BEFORE_W % LOAD_LANES) % LOAD_LANES;
  UNROLL for (int i = -misalignment; i < SEGMENT_LENGTH; i += LOAD_LANES) {
    const bool in_bounds = row_in_bounds & IN_BOUNDS(W, start_w + i, i, last_block_w);
    VEC(X_VALUE, LOAD_LANES) loaded = load_input(x, x_offset, origin + i, block.c, in_bounds, epilogue);
    UNROLL for (int lane = MAX(-i, 0); lane < MIN(LOAD_LANES, SEGMENT_LENGTH - i); lane++) {
      inputs[i + lane] = LANE(X_VALUE, loaded, lane);
      if (MAPS_PADDING && !in_bounds) {
        inputs[i + lane] = LOAD_MAPPED(row_start, block.c, start_w + i + lane);
      }
    }
  }
#else
  if (ON_CPU && !row_in_bounds) {
    UNROLL for (int i = 0; i < SEGMENT_LENGTH; i++) {
      inputs[i] = PAD_VALUE;
    }
    return;
  }
  UNROLL for (int i = 0; i < SEGMENT_LENGTH; i++) {
    const int offset = (first_tap + i) * DILATION_W;
#if MAPS_PADDING && !VECTORIZE_WIDTH
    const index_t w = READ_COORDINATE(W, start_w + offset, offset, last_block_w);
    inputs[i] = load_input(x, x_offset, row_start + w * X_PITCH_W, block.c, true, epilogue);
#else
    const bool in_bounds = row_in_bounds & (VECTORIZE_WIDTH || IN_BOUNDS(W, start_w + offset, offset, last_block_w));
    inputs[i] = load_input(x, x_offset, origin + offset * X_PITCH_W, block.c, in_bounds, epilogue);
#endif
#if VECTORIZE_WIDTH
    if (!IN_BOUNDS(W, -1, offset, OUT_W - 1)) {  // Some lane of some block is padding.
#if MAPS_PADDING
      inputs[i] = map_padding_lanes(inputs[i], block, row_start, offset, x, x_offset);
#else
      const VEC(uint, LANES) lane_w = AS(uint, LANES, start_w + offset + LANE_INDICES * STRIDE_W);
      inputs[i] = MASK_FOR(X_VALUE, LANES, lane_w < X_W) ? inputs[i] : (InputVector)(PAD_VALUE);
#endif
    }
#endif
  }
#endif
}

// ---- Stores

#if UNROLL_EPILOGUE
#define EPILOGUE_LOOP_HINT UNROLL
#else
#define EPILOGUE_LOOP_HINT NO_UNROLL
#endif

// Iterates over the block's stores that are inside the output. (oy, ox) is relative to the block; (h, w) is absolute.
#define FOR_EACH_STORE(block, oy, ox, h, w)                                                             \
  EPILOGUE_LOOP_HINT for (int oy = 0, h = block.h; oy < BLOCK_H; oy++, h++)                             \
    EPILOGUE_LOOP_HINT for (int ox = 0, w = block.w; ox < BLOCK_W; ox += STORE_LANES, w += STORE_LANES) \
      if ((OUT_H % BLOCK_H == 0 || h < OUT_H) && (OUT_W % BLOCK_W == 0 || w < OUT_W))

// STORE_OUTPUT(T, name, block, h, w, values) performs one store of FOR_EACH_STORE from the private pointer `values`.
// STORE_WITH_EPILOGUE(block, h, w, accumulators) applies the epilogue first, and stores to y.
#if STORE_LANES > 1
#define OUTPUT_POINTER(T, name, block, h, w) (name + name##_offset + INDEX(T, block.n, block.c, block.d, h, w))
#define VALID_OUTPUT_COUNT(w) (OUT_W % STORE_LANES ? OUT_W - w : STORE_LANES)
#define STORE_ALIGNED_LANES (ON_CPU ? 0 : STORE_LANES)
#define AS_STORE_VECTOR(type, values) VLOAD(STORE_LANES, (type *)(values))

#define STORE_OUTPUT(T, name, block, h, w, values)                                               \
  STORE_RUN(T##_VALUE, STORE_LANES, T##_TYPE, OUTPUT_POINTER(T, name, block, h, w), T##_PITCH_W, \
            VALID_OUTPUT_COUNT(w), STORE_ALIGNED_LANES, AS_STORE_VECTOR(T##_VALUE, values))

#if HAS_RESIDUAL
#define LOAD_RESIDUAL_ALONG_WIDTH(result, block, h, w)                                                   \
  LOAD_RUN(result, Y_VALUE, STORE_LANES, RESIDUAL_TYPE, OUTPUT_POINTER(RESIDUAL, residual, block, h, w), \
           RESIDUAL_PITCH_W, VALID_OUTPUT_COUNT(w), STORE_ALIGNED_LANES)
#else
#define LOAD_RESIDUAL_ALONG_WIDTH(result, block, h, w)
#endif

#define STORE_WITH_EPILOGUE(block, h, w, accumulators)                                                      \
  do {                                                                                                      \
    VEC(Y_VALUE, STORE_LANES) output_ = 0;                                                                  \
    LOAD_RESIDUAL_ALONG_WIDTH(output_, block, h, w);                                                        \
    output_ = EPILOGUE_ONE_CHANNEL(STORE_LANES, AS_STORE_VECTOR(SUM_TYPE, accumulators), block.c, output_); \
    STORE_OUTPUT(Y, y, block, h, w, &output_);                                                              \
  } while (0)
#else
#define STORE_OUTPUT(T, name, block, h, w, values) \
  STORE_CHANNELS(T, name, LANES, PIXEL(T, block.n, block.d, h, w), block.c, *(values))
#define STORE_WITH_EPILOGUE(block, h, w, accumulators) \
  FINISH(y, LANES, *(accumulators), block.n, block.c, block.d, h, w)
#endif
