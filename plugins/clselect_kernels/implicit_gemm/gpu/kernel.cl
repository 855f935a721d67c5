// Implicit GEMM for any GPU, in OpenCL C 1.2. problem.h describes the operands.
//
// Tiling. A work-group computes TILE_ROWS x TILE_COLUMNS outputs. The reduction runs over vectors of four channels,
// tap by tap, in K tiles of TILE_K channels. While one K tile is multiplied, the next is loaded into registers. It is
// then stored to the other of two stages in local memory.
//
// A work-item has ITEM_ROWS x ITEM_COLUMNS accumulators, as 4 x 4 blocks that are strided over the tile. Consecutive
// work-items therefore read consecutive vectors of local memory, and write consecutive vectors of the output.
//
// Layout. A stage stores A as [channel][row] and B as [channel][column], converted to SUM_TYPE and with the zero
// points subtracted. Packed B is [group][column tile][tap][channel][column].
//
//   TILE_ROWS, TILE_COLUMNS   the outputs per work-group
//   ITEM_ROWS, ITEM_COLUMNS   the outputs per work-item
//   TILE_K                    the channels per K tile
//   LOCAL_PADDING             the elements appended to each line of a stage, against bank conflicts
//   SPLIT_COUNT               the split-K factor
//   K_TILES_PER_SPLIT         the K tiles per split
//   PACKED_B                  whether B is packed; otherwise it is read in place
//   B_TYPE                    the element type of B
//   B_GROUP_MAP               group -> offset in packed B
//   B_ALONG_COLUMNS           whether a vector of B is four columns; otherwise it is four channels
//   B_LANES                   the width of the widest aligned vector of unpacked B in that direction
//   STORE_ALONG_ROWS          whether the output's rows are contiguous (NCHW)
#include "../split_k.h"

typedef VEC(SUM_TYPE, 4) Vector;

#define ROW_ITEMS (TILE_ROWS / ITEM_ROWS)
#define COLUMN_ITEMS (TILE_COLUMNS / ITEM_COLUMNS)
#define WORK_ITEMS (ROW_ITEMS * COLUMN_ITEMS)
#define TAP_VECTORS CEIL_DIV(CHANNELS, 4)
#define K_VECTORS (TAPS * TAP_VECTORS)
#define TILE_K_VECTORS (TILE_K / 4)
#define TILE_COLUMN_VECTORS (TILE_COLUMNS / 4)
#define ROW_TILES CEIL_DIV(ROWS, TILE_ROWS)
#define COLUMN_TILES CEIL_DIV(COLUMNS, TILE_COLUMNS)
#define A_STAGE_VECTORS (TILE_ROWS * TILE_K_VECTORS)
#define B_STAGE_VECTORS (TILE_COLUMNS * TILE_K_VECTORS)

// Returns vector number `k_vector` of the reduction for one row of A. Lanes outside A are zero.
INLINE Vector load_a_vector(global const A_TYPE *a, uint group, Window window, uint k_vector, EPILOGUE_ARG) {
  const uint b_tap = TAPS > 1 ? k_vector / TAP_VECTORS : 0;
  const uint tap = get_window_tap(group, b_tap);
  const uint channel = (k_vector - b_tap * TAP_VECTORS) * 4;
  const int remaining_channels = W_CHANNELS % 4 ? W_CHANNELS - (int)channel : 4;
  Vector values = 0;
  const bool has_full_k_tiles = K_VECTORS % TILE_K_VECTORS == 0 && !VARIABLE_TAP_COUNT;
  if ((has_full_k_tiles || k_vector < get_tap_count(group) * TAP_VECTORS) && is_tap_in_bounds(window, tap)) {
    LOAD_RUN(values, SUM_TYPE, 4, A_TYPE, a + (get_tap_offset(window, tap) + (index_t)channel * A_CHANNEL_PITCH),
             A_CHANNEL_PITCH, remaining_channels, A_LANES);
#if HAS_ZERO_POINTS
    values = (int4)(0, 1, 2, 3) < remaining_channels ? values - X_ZERO : 0;
#endif
  }
  return values;
}

// Returns vector number `index` of the B tile of `k_tile`.
INLINE Vector load_b_vector(global const B_TYPE *b, uint group, uint first_column, uint k_tile, uint index,
                            EPILOGUE_ARG) {
  const uint column = first_column + (B_ALONG_COLUMNS ? index % TILE_COLUMN_VECTORS * 4 : index / TILE_K_VECTORS);
  const uint channel = k_tile * TILE_K + (B_ALONG_COLUMNS ? index / TILE_COLUMN_VECTORS : index % TILE_K_VECTORS * 4);
  Vector values = 0;
#if PACKED_B
  const index_t panel_offset = LOCATE(get_b_group(group), B_GROUP_MAP) + (index_t)first_column * K_VECTORS * 4;
  if (K_VECTORS % TILE_K_VECTORS == 0 || channel < K_VECTORS * 4) {
    values = READ_ALIGNED(SUM_TYPE, 4, B_TYPE, b + (panel_offset + k_tile * TILE_K * TILE_COLUMNS + index * 4));
  }
#else
  const int remaining_columns = COLUMNS % TILE_COLUMNS ? COLUMNS - (int)column : 4;
  const int remaining_channels = W_CHANNELS % TILE_K ? W_CHANNELS - (int)channel : 4;
  if (remaining_columns > 0 && remaining_channels > 0) {
    LOAD_RUN(values, SUM_TYPE, 4, B_TYPE, b + WEIGHT_OFFSET(group, column, 0, channel),
             get_matrix_offset(B_ALONG_COLUMNS, 0, !B_ALONG_COLUMNS, W_MATRIX_PITCHES),
             B_ALONG_COLUMNS ? remaining_columns : remaining_channels, B_LANES);
  }
#endif
  return values - (B_ALONG_COLUMNS ? (Vector)(W_ZERO(4, OUTPUT_CHANNEL(group, column)))
                                   : (Vector)(W_ZERO(1, OUTPUT_CHANNEL(group, column))));
}

// An unrolled loop over this work-item's share of `count` vectors. `i` numbers them within the work-item, and `index`
// within the stage.
#define FOR_EACH_COPY(i, index, count)                                                                   \
  UNROLL for (uint i = 0, index = local_id; i < CEIL_DIV(count, WORK_ITEMS); i++, index += WORK_ITEMS)   \
    if (count % WORK_ITEMS == 0 || index < count)

// The coordinates of vector `index` of the A tile. For coalescing, `index` follows A's contiguous axis.
#define A_COPY_ROW(index) (A_CHANNEL_PITCH == 1 ? (index) / TILE_K_VECTORS : (index) % TILE_ROWS)
#define A_COPY_K_VECTOR(index) (A_CHANNEL_PITCH == 1 ? (index) % TILE_K_VECTORS : (index) / TILE_ROWS)

// Loads this work-item's share of `k_tile` into next_a and next_b.
#define LOAD_K_TILE(k_tile)                                                                                        \
  FOR_EACH_COPY(i, index, A_STAGE_VECTORS) {                                                                       \
    next_a[i] = load_a_vector(a, group, windows[i], (k_tile) * TILE_K_VECTORS + A_COPY_K_VECTOR(index), epilogue); \
  }                                                                                                                \
  FOR_EACH_COPY(i, index, B_STAGE_VECTORS) {                                                                       \
    next_b[i] = load_b_vector(b, group, first_column, k_tile, index, epilogue);                                    \
  }

// Stores four channels of one row or column to four lines of a stage.
#define STORE_TRANSPOSED(stage, k_vector, position, values) \
  do {                                                      \
    stage[k_vector * 4][position] = values.x;               \
    stage[k_vector * 4 + 1][position] = values.y;           \
    stage[k_vector * 4 + 2][position] = values.z;           \
    stage[k_vector * 4 + 3][position] = values.w;           \
  } while (0)

kernel WORK_GROUP(WORK_ITEMS) EXPLICITLY_VECTORIZED void implicit_gemm_gpu(PROBLEM_ARGS PARTIAL_ARG) {
  local SUM_TYPE a_stages[2][TILE_K][TILE_ROWS + LOCAL_PADDING] __attribute__((aligned(sizeof(Vector))));
  local SUM_TYPE b_stages[2][TILE_K][TILE_COLUMNS + LOCAL_PADDING] __attribute__((aligned(sizeof(Vector))));
  a += a_offset;
  b += b_offset;

  // Locate the work-group's tile.
  uindex_t split = get_group_id(0);  // take_axis removes the inner axes.
  const uint first_column = take_axis(&split, COLUMN_TILES) * TILE_COLUMNS;
  const uint first_row = take_axis(&split, ROW_TILES) * TILE_ROWS;
  const uint group = take_axis(&split, GROUP_COUNT);

  // Locate the work-item in the tile. A warp is 8 work-items along the output's contiguous axis by 4 along the other.
  const uint local_id = get_local_id(0) % WORK_ITEMS;
  const uint contiguous_items = STORE_ALONG_ROWS ? ROW_ITEMS : COLUMN_ITEMS;
  const uint strided_items = WORK_ITEMS / contiguous_items;
  const uint warp_width = MIN(contiguous_items, 8);
  const uint contiguous_index = local_id % warp_width + local_id / (warp_width * strided_items) * warp_width;
  const uint strided_index = local_id / warp_width % strided_items;
  const uint item_row = STORE_ALONG_ROWS ? contiguous_index : strided_index;
  const uint item_column = STORE_ALONG_ROWS ? strided_index : contiguous_index;

  // Prologue.
  Window windows[CEIL_DIV(A_STAGE_VECTORS, WORK_ITEMS)];
  FOR_EACH_COPY(i, index, A_STAGE_VECTORS) {
    windows[i] = get_window(group, min(first_row + A_COPY_ROW(index), ROWS - 1u));
  }
  Vector accumulators[ITEM_ROWS][ITEM_COLUMNS / 4];
  Vector next_a[CEIL_DIV(A_STAGE_VECTORS, WORK_ITEMS)];
  Vector next_b[CEIL_DIV(B_STAGE_VECTORS, WORK_ITEMS)];
  UNROLL for (int r = 0; r < ITEM_ROWS; r++) {
    UNROLL for (int v = 0; v < ITEM_COLUMNS / 4; v++) {
      accumulators[r][v] = 0;
    }
  }
  const uint first_k_tile = SPLIT_COUNT > 1 ? split * K_TILES_PER_SPLIT : 0;
  const uint end_k_tile =
      min(first_k_tile + K_TILES_PER_SPLIT, CEIL_DIV(get_tap_count(group) * TAP_VECTORS, TILE_K_VECTORS));
  LOAD_K_TILE(first_k_tile);

  // Main loop.
  NO_UNROLL for (uint k_tile = first_k_tile; k_tile < end_k_tile; k_tile++) {
    const uint stage = k_tile % 2;
    FOR_EACH_COPY(i, index, A_STAGE_VECTORS) {
      STORE_TRANSPOSED(a_stages[stage], A_COPY_K_VECTOR(index), A_COPY_ROW(index), next_a[i]);
    }
    FOR_EACH_COPY(i, index, B_STAGE_VECTORS) {
      if (B_ALONG_COLUMNS) {
        ((local Vector *)b_stages[stage][index / TILE_COLUMN_VECTORS])[index % TILE_COLUMN_VECTORS] = next_b[i];
      } else {
        STORE_TRANSPOSED(b_stages[stage], index % TILE_K_VECTORS, index / TILE_K_VECTORS, next_b[i]);
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    LOAD_K_TILE(min(k_tile + 1, end_k_tile - 1));
    UNROLL_ON_GPU for (int k = 0; k < TILE_K; k++) {
      Vector a_fragment[ITEM_ROWS / 4];
      Vector b_fragment[ITEM_COLUMNS / 4];
      UNROLL for (int i = 0; i < ITEM_ROWS / 4; i++) {
        a_fragment[i] = ((local Vector *)a_stages[stage][k])[i * ROW_ITEMS + item_row];
      }
      UNROLL for (int v = 0; v < ITEM_COLUMNS / 4; v++) {
        b_fragment[v] = ((local Vector *)b_stages[stage][k])[v * COLUMN_ITEMS + item_column];
      }
      UNROLL for (int r = 0; r < ITEM_ROWS; r++) {
        UNROLL for (int v = 0; v < ITEM_COLUMNS / 4; v++) {
          accumulators[r][v] =
              MULTIPLY_ADD(accumulators[r][v], LANE(SUM_TYPE, a_fragment[r / 4], r % 4), b_fragment[v]);
        }
      }
    }
  }

  // Epilogue. Each 4 x 4 block is stored as four vectors `j` along the output's contiguous axis.
  UNROLL_ON_GPU for (int i = 0; i < ITEM_ROWS / 4; i++) {
    UNROLL_ON_GPU for (int v = 0; v < ITEM_COLUMNS / 4; v++) {
      const uint row = first_row + (i * ROW_ITEMS + item_row) * 4;
      const uint column = first_column + (v * COLUMN_ITEMS + item_column) * 4;
      UNROLL_ON_GPU for (int j = 0; j < 4; j++) {
        if ((ROWS % TILE_ROWS && row + (STORE_ALONG_ROWS ? 0 : j) >= ROWS) ||
            (COLUMNS % TILE_COLUMNS && column + (STORE_ALONG_ROWS ? j : 0) >= COLUMNS)) {
          continue;
        }
#if STORE_ALONG_ROWS
        const Vector rows = (Vector)(LANE(SUM_TYPE, accumulators[i * 4][v], j),
                                     LANE(SUM_TYPE, accumulators[i * 4 + 1][v], j),
                                     LANE(SUM_TYPE, accumulators[i * 4 + 2][v], j),
                                     LANE(SUM_TYPE, accumulators[i * 4 + 3][v], j));
        STORE_ROWS(4, true, 4, rows, group, row, column + j);
#else
        STORE_SPLIT_RESULT(accumulators[i * 4 + j][v], split, group, row + j, column);
#endif
      }
    }
  }
}
