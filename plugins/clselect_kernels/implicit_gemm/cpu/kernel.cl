// Implicit GEMM for CPUs. problem.h describes the operands, and dot_product.h the words of channels.
//
// Tiling. An item is one row block by one tile of columns, and runs on one core:
//
//   for each K block (K_BLOCK_WORDS words of channels, over all taps), whose part of B stays in cache
//     for each tile of TILE_ROWS rows in the row block
//       for each tap and word: broadcast one word of A per row, load TILE_VECTORS vectors of B, and multiply-add
//
// The TILE_ROWS x TILE_VECTORS accumulators stay in registers. A tap outside the input reads `padding` instead of A,
// or with MAPS_PADDING the pixel that it stands for.
//
// Layout of B. With PACKED_B it is [group][column tile][K block][tap][word][column]. With TRANSPOSE_B each K block is
// copied to the stack as [tap][word][column]. Otherwise B is read in place, and its columns are contiguous.
//
//   TILE_ROWS          the rows per register tile
//   TILE_VECTORS       the vectors of LANES columns per register tile
//   K_BLOCK_WORDS      the words of channels per K block
//   ROW_BLOCKS         the number of row blocks
//   COLUMNS_OUTER      whether consecutive items share a column tile; otherwise they share a row block
//   A_WINDOW_PITCH     the offset in A between the windows of consecutive output pixels along the width
//   UPCAST_A           whether A has 16 bits, and is converted to float in the microkernel
//   B_TYPE             the element type of B
//   B_GROUP_MAP        group -> offset in packed B
//   PACKED_B           whether B is packed
//   TRANSPOSE_B        whether each item transposes B, one K block at a time
//   PREFETCH_B         whether the next K block of B is prefetched
//   UNROLL_EPILOGUE    whether the epilogue is short enough to be inlined for each accumulator
//   STORE_ALONG_ROWS   whether the output's rows are contiguous (NCHW), so that accumulators are stored transposed
#include "clselect/items.h"
#include "../problem.h"
#include "dot_product.h"

#define TILE_COLUMNS (TILE_VECTORS * LANES)
#define WORDS (CHANNELS / WORD_CHANNELS)
#define K_BLOCKS CEIL_DIV(WORDS, K_BLOCK_WORDS)
#define B_BLOCK_ELEMENTS (TAPS * K_BLOCK_WORDS * TILE_COLUMNS * WORD_CHANNELS)
#define ROW_TILES CEIL_DIV(ROWS, TILE_ROWS)
#define COLUMN_TILES CEIL_DIV(COLUMNS, TILE_COLUMNS)
#define TILES_PER_ROW_BLOCK CEIL_DIV(ROW_TILES, ROW_BLOCKS)
#define TAPS_DH (TAPS / WINDOW_W)
#define CACHE_LINE_BYTES 64

#define TAP_OFFSET(tap_dh, tap_w) ((long)LOCATE((tap_dh) * WINDOW_W, A_TAP_MAP) + LOCATE(tap_w, A_TAP_MAP))

// A loop over the depth and height of `shape`. `tap_dh` is the position in the window, and `b_tap_dh` that in B.
#define FOR_EACH_TAP_DH(tap_dh, b_tap_dh, shape)                                          \
  NO_UNROLL for (uint b_tap_dh = 0, tap_dh = 0; b_tap_dh < shape.x * shape.y; b_tap_dh++, \
                 tap_dh += shape.y < WINDOW_H && tap_dh % WINDOW_H + 1 == shape.y ? 2 : 1)

// An unrolled loop over the rows `r` and the column vectors `v` of a register tile.
#define FOR_EACH_ACCUMULATOR(r, v)             \
  UNROLL for (int r = 0; r < TILE_ROWS; r++)   \
    UNROLL for (int v = 0; v < TILE_VECTORS; v++)

#if TRANSPOSE_B
typedef const SUM_TYPE *BlockPointer;

// Copies a K block of `b` to `block` as [tap][word][column]. In `b`, each column is contiguous as [word][tap].
// The last vector of a column overlaps the previous elements, of which the column must have enough to fill it.
NOINLINE void transpose_b_block(SUM_TYPE *block, global const B_TYPE *b, int word_count, int column_count) {
  NO_UNROLL for (int column = 0; column < min(column_count, TILE_COLUMNS); column += LANES) {
    NO_UNROLL for (int end = LANES; end < word_count * TAPS + LANES; end += LANES) {
      const int start = min(end, word_count * TAPS) - LANES;
      Vector square[LANES];
      UNROLL for (int i = 0; i < LANES; i++) {
        const int source_column = COLUMNS % LANES ? min(column + i, column_count - 1) : column + i;
        square[i] = READ(SUM_TYPE, LANES, B_TYPE, b + get_matrix_offset(source_column, 0, 0, W_MATRIX_PITCHES) + start);
      }
      TRANSPOSE(SUM_TYPE, LANES, square);
      UNROLL for (int i = 0; i < LANES; i++) {
        const uint k = start + i;
        if (start + i >= 0) {
          VSTORE(LANES, block + (k % TAPS * K_BLOCK_WORDS + k / TAPS) * TILE_COLUMNS + column, square[i]);
        }
      }
    }
  }
}
#else
typedef global const B_TYPE *BlockPointer;
#endif

#if !PACKED_B && !TRANSPOSE_B
// Returns the last `count` elements of B, which are fewer than LANES.
NOINLINE Vector load_b_tail(global const B_TYPE *b, long count) {
  Vector values;
  LOAD_RUN(values, SUM_TYPE, LANES, B_TYPE, b, 1, count, 0);
  return values;
}
#endif

// Returns one vector of columns from a K block of B. When B is read in place, lanes past the last column read the
// elements that follow it, but none past `b_end`. Those lanes are never stored.
INLINE Vector load_b_vector(BlockPointer b, long tap, long word, int vector, global const B_TYPE *b_end) {
#if TRANSPOSE_B
  return VLOAD(LANES, b + (tap * K_BLOCK_WORDS + word) * TILE_COLUMNS + vector * LANES);
#elif PACKED_B && INTEGER_SUM
  return ((global const Vector *)b)[(tap * K_BLOCK_WORDS + word) * TILE_VECTORS + vector];
#elif PACKED_B
  return READ(SUM_TYPE, LANES, B_TYPE, b + ((tap * K_BLOCK_WORDS + word) * TILE_VECTORS + vector) * LANES);
#else
  b += get_matrix_offset(vector * LANES, 0, word, W_MATRIX_PITCHES);
  return COLUMNS % TILE_COLUMNS == 0 || b_end - b >= LANES ? READ(SUM_TYPE, LANES, B_TYPE, b)
                                                           : load_b_tail(b, b_end - b);
#endif
}

// The first tiles of a row block each prefetch one part of the next K block of B.
typedef struct {
  global const B_TYPE *next_block;
  uint part;
} PrefetchState;

// Prefetches one cache line for iteration `k` of the microkernel. An address past the end of B does not fault.
// OpenCL's prefetch() is too slow for this loop.
INLINE void prefetch_b(PrefetchState state, uint k) {
#if PREFETCH_B && USE_CLANG_BUILTINS
  const uint line = state.part * (TAPS * K_BLOCK_WORDS) + k;
  const uint line_elements = CACHE_LINE_BYTES / sizeof(B_TYPE);
#if TRANSPOSE_B
  global const B_TYPE *column = state.next_block + get_matrix_offset(line % TILE_COLUMNS, 0, 0, W_MATRIX_PITCHES);
  __builtin_prefetch(column + line / TILE_COLUMNS * line_elements, 0, 2);
#else
  __builtin_prefetch(state.next_block + line * line_elements, 0, 2);
#endif
#endif
}

// The microkernel: accumulates `word_count` words of one tap. Row r reads them from a_rows[r], a_pitches[r] apart.
INLINE void accumulate_tap(Vector accumulators[TILE_ROWS][TILE_VECTORS], global const A_TYPE *const *a_rows,
                           const index_t *a_pitches, BlockPointer b, uint tap, int word_count,
                           global const B_TYPE *b_end, PrefetchState prefetch_state) {
#if UPCAST_A
  Vector upcast_rows[TILE_ROWS][K_BLOCK_WORDS / LANES];
  NO_UNROLL for (int i = 0; i < word_count / LANES; i++) {
    UNROLL for (int r = 0; r < TILE_ROWS; r++) {
      upcast_rows[r][i] = READ(SUM_TYPE, LANES, A_TYPE, a_rows[r] + i * LANES);
    }
  }
#define A_WORD(r, word) LANE(SUM_TYPE, upcast_rows[r], word)
#else
#define A_WORD(r, word) *(global const Word *)(a_rows[r] + word * a_pitches[r])
#endif
  UNROLL_BY(WORDS <= 4 ? 4 : 2) for (long word = 0; word < word_count; word++) {
    prefetch_b(prefetch_state, tap * K_BLOCK_WORDS + word);
    Vector b_vectors[TILE_VECTORS];
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      b_vectors[v] = load_b_vector(b, tap, word, v, b_end);
    }
    FOR_EACH_ACCUMULATOR(r, v) {
      accumulators[r][v] = add_dot_product(accumulators[r][v], A_WORD(r, word), b_vectors[v]);
    }
  }
}

// Accumulates one K block into the tile that starts at `row`.
// Taps that are padding for the whole tile are skipped, except for integers, whose padding is the zero point.
INLINE void accumulate_k_block(Vector accumulators[TILE_ROWS][TILE_VECTORS], uint group, uint row,
                               global const A_TYPE *a, global const A_TYPE *padding, BlockPointer b, int word_count,
                               global const B_TYPE *b_end, PrefetchState prefetch_state) {
  const Window first_window = get_window(group, row);
  global const A_TYPE *a_rows[TILE_ROWS];
  index_t a_pitches[TILE_ROWS];
  const uint3 window_shape = get_window_shape(group);

  // Fast path: the tile is within one output line, and reads no padding along the width. Its rows are then at
  // constant offsets from one pointer, and need no bounds checks of their own.
  if (TAPS > 1 && row % OUT_W + TILE_ROWS <= OUT_W && AXIS_IN_BOUNDS(W, first_window.w, 0) &&
      AXIS_IN_BOUNDS(W, first_window.w + (TILE_ROWS - 1) * STRIDE_W, WINDOW_W - 1) &&
      (!INTEGER_SUM || (is_tap_dh_in_bounds(first_window, 0) && is_tap_dh_in_bounds(first_window, TAPS_DH - 1)))) {
    FOR_EACH_TAP_DH(tap_dh, b_tap_dh, window_shape) {
      if (!INTEGER_SUM && !is_tap_dh_in_bounds(first_window, tap_dh)) {
        continue;
      }
      NO_UNROLL for (uint tap_w = 0; tap_w < window_shape.z; tap_w++) {
        UNROLL for (int r = 0; r < TILE_ROWS; r++) {
          a_rows[r] = a + (long)first_window.offset + r * (long)A_WINDOW_PITCH + TAP_OFFSET(tap_dh, tap_w) +
                      get_padding_offset_dh(first_window, tap_dh);
          a_pitches[r] = A_CHANNEL_PITCH * WORD_CHANNELS;
        }
        accumulate_tap(accumulators, a_rows, a_pitches, b, b_tap_dh * window_shape.z + tap_w, word_count, b_end,
                       prefetch_state);
      }
    }
    return;
  }

  // General path: each row has its own window.
  Window windows[TILE_ROWS];
  UNROLL for (int r = 0; r < TILE_ROWS; r++) {
    windows[r] = get_window(group, ROWS % TILE_ROWS ? min(row + r, ROWS - 1u) : row + r);
  }
  FOR_EACH_TAP_DH(tap_dh, b_tap_dh, window_shape) {
    // A row that is out of bounds in depth or height gets the origin SIZE_W, so that one check per tap suffices.
    int w_origins[TILE_ROWS];
    index_t offsets_dh[TILE_ROWS];
    bool has_work = INTEGER_SUM;
    UNROLL for (int r = 0; r < TILE_ROWS; r++) {
      offsets_dh[r] = get_padding_offset_dh(windows[r], tap_dh);
      has_work |= is_tap_dh_in_bounds(windows[r], tap_dh);
      w_origins[r] = is_tap_dh_in_bounds(windows[r], tap_dh) ? windows[r].w : SIZE_W;
    }
    if (!has_work) {
      continue;
    }
    NO_UNROLL for (uint tap_w = 0; tap_w < window_shape.z; tap_w++) {
      UNROLL for (int r = 0; r < TILE_ROWS; r++) {
        const bool in_bounds = !PADDED || MAPS_PADDING || (uint)w_origins[r] + tap_w * DILATION_W < SIZE_W;
        const index_t padding_offset = offsets_dh[r] + PADDING_SHIFT(W, windows[r].w, tap_w) * A_PITCH_W;
        a_rows[r] = in_bounds ? a + (long)(windows[r].offset + padding_offset) + TAP_OFFSET(tap_dh, tap_w) : padding;
        a_pitches[r] = in_bounds || A_CHANNEL_PITCH == 1 ? A_CHANNEL_PITCH * WORD_CHANNELS : 0;
      }
      accumulate_tap(accumulators, a_rows, a_pitches, b, b_tap_dh * window_shape.z + tap_w, word_count, b_end,
                     prefetch_state);
    }
  }
}

#if INTEGER_SUM
// Returns the sum of the elements of A in `window`, including padding: sum(x) in zero_points.cl.
static int compute_row_sum(global const A_TYPE *a, global const A_TYPE *padding, uint group, Window window) {
  const int ones = WORD_CHANNELS == 4 ? 0x01010101 : 0x00010001;
  Vector lane_sums = 0;
  int sum = 0;
  for (int b_tap = 0; b_tap < get_tap_count(group); b_tap++) {
    const uint tap = get_window_tap(group, b_tap);
    global const A_TYPE *pixel = is_tap_in_bounds(window, tap) ? a + get_tap_offset(window, tap) : padding;
    for (int i = 0; i < WORDS / LANES; i++) {
      lane_sums = add_dot_product(lane_sums, VLOAD(LANES, (global const int *)pixel + i * LANES), ones);
    }
    for (int channel = WORDS / LANES * LANES * WORD_CHANNELS; channel < CHANNELS; channel++) {
      sum += pixel[channel];
    }
  }
  UNROLL for (int lane = 0; lane < LANES; lane++) {
    sum += LANE(int, lane_sums, lane);
  }
  return sum;
}
#endif

kernel WORK_GROUP(GROUP_SIZE) void implicit_gemm_cpu(PROBLEM_ARGS, global const int *corrections,
                                                     global const A_TYPE *padding) {
  a += a_offset;
#if TRANSPOSE_B
  SUM_TYPE b_block[B_BLOCK_ELEMENTS] __attribute__((aligned(CACHE_LINE_BYTES)));
  // Lanes past the last column are never stored, but uninitialized denormals in them would slow the multiply-adds.
  if (COLUMNS % TILE_COLUMNS) {
    for (int i = 0; i < B_BLOCK_ELEMENTS; i++) {
      b_block[i] = 0;
    }
  }
#endif
  FOR_EACH_ITEM(item) {
    uindex_t group = item;  // take_axis removes the inner axes.
    const uint inner_index = take_axis(&group, COLUMNS_OUTER ? ROW_BLOCKS : COLUMN_TILES);
    const uint outer_index = take_axis(&group, COLUMNS_OUTER ? COLUMN_TILES : ROW_BLOCKS);
    const uint column = (COLUMNS_OUTER ? outer_index : inner_index) * TILE_COLUMNS;
    const ulong row_block = COLUMNS_OUTER ? inner_index : outer_index;
    const uint first_row = row_block * ROW_TILES / ROW_BLOCKS * TILE_ROWS;
    const uint end_row = min((uint)((row_block + 1) * ROW_TILES / ROW_BLOCKS * TILE_ROWS), (uint)ROWS);
    const int remaining_columns = COLUMNS % TILE_COLUMNS ? COLUMNS - column : TILE_COLUMNS;
    // The accumulators of the whole row block, between K blocks and before a transposed store.
    Vector block_sums[K_BLOCKS > 1 || STORE_ALONG_ROWS ? TILES_PER_ROW_BLOCK * TILE_ROWS + LANES : 1][TILE_VECTORS];
#if INTEGER_SUM
    Vector b_zero_points[TILE_VECTORS];
    Vector zero_point_bits = 0;
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      b_zero_points[v] = W_ZERO(LANES, OUTPUT_CHANNEL(group, column + v * LANES)) + B_SIGN_FLIP_OFFSET;
      zero_point_bits |= b_zero_points[v];
    }
    const bool needs_row_sums = any(zero_point_bits != 0);
#endif

    NO_UNROLL for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
      // Locate this K block of B, and the next one.
      const int word_count =
          WORDS % K_BLOCK_WORDS ? min(WORDS - k_block * K_BLOCK_WORDS, K_BLOCK_WORDS) : K_BLOCK_WORDS;
      const index_t channel = k_block * K_BLOCK_WORDS * WORD_CHANNELS;
#if TRANSPOSE_B
      transpose_b_block(b_block, b + b_offset + WEIGHT_OFFSET(group, column, 0, channel), word_count,
                        remaining_columns);
#elif PACKED_B
      BlockPointer b_block =
          b + LOCATE(get_b_group(group), B_GROUP_MAP) +
          (long)(column / TILE_COLUMNS * K_BLOCKS + k_block) * B_BLOCK_ELEMENTS;
#else
      BlockPointer b_block = b + b_offset + WEIGHT_OFFSET(group, column, 0, channel);
#endif
#if PACKED_B
      global const B_TYPE *next_b_block = b_block + B_BLOCK_ELEMENTS;
#else
      global const B_TYPE *next_b_block =
          b + b_offset + (k_block + 1 < K_BLOCKS ? WEIGHT_OFFSET(group, column, 0, channel + word_count)
                                                 : WEIGHT_OFFSET(group, column + TILE_COLUMNS, 0, 0));
#endif

      NO_UNROLL for (uint row = first_row; row < end_row; row += TILE_ROWS) {
        // Multiply, then add the sums of the previous K blocks.
        Vector accumulators[TILE_ROWS][TILE_VECTORS];
        FOR_EACH_ACCUMULATOR(r, v) {
          accumulators[r][v] = 0;
        }
        const uint prefetch_parts = CEIL_DIV(TILE_COLUMNS * WORD_CHANNELS * sizeof(B_TYPE), CACHE_LINE_BYTES);
        const PrefetchState prefetch_state = {next_b_block, min((row - first_row) / TILE_ROWS, prefetch_parts - 1)};
        accumulate_k_block(accumulators, group, row, a + channel * A_CHANNEL_PITCH, padding + channel, b_block,
                           word_count, b + b_offset + W_HIGH, prefetch_state);
        if (K_BLOCKS > 1 && k_block) {
          FOR_EACH_ACCUMULATOR(r, v) {
            accumulators[r][v] += block_sums[row - first_row + r][v];
          }
        }

#if INTEGER_SUM
        // After the last K block, apply the zero-point terms of zero_points.cl.
        if (k_block == K_BLOCKS - 1 && HAS_ZERO_POINTS) {
          FOR_EACH_ACCUMULATOR(r, v) {
            accumulators[r][v] += VLOAD(LANES, corrections + group * CORRECTIONS_PITCH + column + v * LANES);
          }
        }
        if (k_block == K_BLOCKS - 1 && needs_row_sums) {
          int row_sums[TILE_ROWS];
          NO_UNROLL for (int r = 0; r < TILE_ROWS; r++) {
            row_sums[r] = compute_row_sum(a, padding, group, get_window(group, min(row + r, ROWS - 1u)));
          }
          FOR_EACH_ACCUMULATOR(r, v) {
            accumulators[r][v] -= b_zero_points[v] * row_sums[r];
          }
        }
#endif

        // Save the accumulators for later, or run the epilogue: unrolled for a full tile, else as a loop.
        if (STORE_ALONG_ROWS || k_block < K_BLOCKS - 1) {
          FOR_EACH_ACCUMULATOR(r, v) {
            block_sums[row - first_row + r][v] = accumulators[r][v];
          }
        } else if (UNROLL_EPILOGUE && row + TILE_ROWS <= ROWS && remaining_columns >= TILE_COLUMNS) {
          FOR_EACH_ACCUMULATOR(r, v) {
            STORE_SEGMENT(COLUMN, ADJACENT_CHANNELS, LANES, false, LANES, accumulators[r][v], group, row + r,
                          column + v * LANES);
          }
        } else {
          // Indexing `accumulators` in a rolled loop would keep them out of registers, so index a copy.
          Vector tile[TILE_ROWS * TILE_VECTORS];
          FOR_EACH_ACCUMULATOR(r, v) {
            tile[r * TILE_VECTORS + v] = accumulators[r][v];
          }
          NO_UNROLL for (int r = 0; r < min((int)(ROWS - row), TILE_ROWS); r++) {
            NO_UNROLL for (int v = 0; v < TILE_VECTORS && v * LANES < remaining_columns; v++) {
              STORE_COLUMNS(LANES, tile[r * TILE_VECTORS + v], group, row + r, column + v * LANES);
            }
          }
        }
      }
    }

#if STORE_ALONG_ROWS
    // Transpose LANES x LANES squares of the row block, and store each column as a vector of rows.
    NO_UNROLL for (int v = 0; v < TILE_VECTORS && v * LANES < remaining_columns; v++) {
      NO_UNROLL for (uint row = first_row, row_count; row < end_row; row += row_count) {
        row_count = min(min(end_row - row, SEGMENT_ROWS - row % SEGMENT_ROWS), (uint)LANES);
        // A tail is extended backwards to a full vector, if those rows are in the same row block and segment.
        const bool is_full = row + row_count >= first_row + LANES && (row + row_count - 1) % SEGMENT_ROWS >= LANES - 1;
        const uint start_row = is_full ? row + row_count - LANES : row;
        Vector square[LANES];
        UNROLL for (int i = 0; i < LANES; i++) {
          square[i] = block_sums[start_row - first_row + i][v];
        }
        TRANSPOSE(SUM_TYPE, LANES, square);
        NO_UNROLL for (int i = 0; i < min(remaining_columns - v * LANES, LANES); i++) {
          STORE_ROWS(LANES, false, is_full ? LANES : (int)row_count, square[i], group, start_row,
                     column + v * LANES + i);
        }
      }
    }
#endif
  }
}
