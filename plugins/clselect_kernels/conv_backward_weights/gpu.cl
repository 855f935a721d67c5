// The weight gradient for any GPU, in OpenCL C 1.2. problem.h describes the operands.
//
// Tiling. The GEMM has a row for each out channel and a column for each (tap, channel). A work-group computes one split
// of TILE_ROWS x TILE_COLUMNS sums, in K tiles of TILE_K pixels. While one K tile is multiplied, the next is loaded
// into registers. It is then stored to the other of two stages in local memory, as [pixel][row] and [pixel][column].
//
// A work-item has ITEM_SIZE x ITEM_SIZE accumulators, as 4 x 4 blocks that are strided over the tile.
#include "problem.h"

typedef VEC(SUM_TYPE, 4) Vector;

#define COLUMNS (TAPS * GROUP_CHANNELS)
#define ROW_ITEMS (TILE_ROWS / ITEM_SIZE)
#define COLUMN_ITEMS (TILE_COLUMNS / ITEM_SIZE)
#define WORK_ITEMS (ROW_ITEMS * COLUMN_ITEMS)
#define ITEM_VECTORS (ITEM_SIZE / 4)
#define K_TILES CEIL_DIV(PIXELS, TILE_K)

// An unrolled loop over this work-item's elements `i` of a tile of `width` rows or columns. For coalescing, consecutive
// work-items follow the contiguous axis of the operand `T`.
#define FOR_EACH_ELEMENT(i, width) UNROLL for (uint i = 0; i < (width) * TILE_K / WORK_ITEMS; i++)
#define ELEMENT_INDEX(i) ((i) * WORK_ITEMS + local_id)
#define ELEMENT_PIXEL(T, i, width) (T##_PITCH_C == 1 ? ELEMENT_INDEX(i) / (width) : ELEMENT_INDEX(i) % TILE_K)
#define ELEMENT_POSITION(T, i, width) (T##_PITCH_C == 1 ? ELEMENT_INDEX(i) % (width) : ELEMENT_INDEX(i) / TILE_K)

INLINE void load_gradient_tile(SUM_TYPE *values, global const GRAD_Y_TYPE *grad_y, uint first_row, uint k_tile,
                               uint local_id) {
  FOR_EACH_ELEMENT(i, TILE_ROWS) {
    const uint pixel = k_tile * TILE_K + ELEMENT_PIXEL(GRAD_Y, i, TILE_ROWS);
    const uint row = first_row + ELEMENT_POSITION(GRAD_Y, i, TILE_ROWS);
    values[i] = 0;
    if (pixel < PIXELS && row < GROUP_OUT_CHANNELS) {
      values[i] = READ_ALIGNED(SUM_TYPE, 1, GRAD_Y_TYPE,
                               grad_y + (LOCATE(pixel, GRAD_Y_PIXEL_MAP) + (index_t)row * GRAD_Y_PITCH_C));
    }
  }
}

INLINE void load_input_tile(SUM_TYPE *values, global const X_TYPE *x, uint first_column, uint k_tile, uint local_id) {
  FOR_EACH_ELEMENT(i, TILE_COLUMNS) {
    const uint pixel = k_tile * TILE_K + ELEMENT_PIXEL(X, i, TILE_COLUMNS);
    const uint column = first_column + ELEMENT_POSITION(X, i, TILE_COLUMNS);
    const Position origin = get_window_origin(pixel);
    const Position tap = get_tap_position(column / GROUP_CHANNELS);
    values[i] = 0;
    if (pixel < PIXELS && column < COLUMNS && is_tap_in_bounds(origin, tap)) {
      const index_t offset = get_x_offset(origin) + get_x_offset(tap) + (index_t)(column % GROUP_CHANNELS) * X_PITCH_C;
      values[i] = READ_ALIGNED(SUM_TYPE, 1, X_TYPE, x + offset);
    }
  }
}

kernel WORK_GROUP(WORK_ITEMS) EXPLICITLY_VECTORIZED void weight_gradient_gpu(PROBLEM_ARGS) {
  local SUM_TYPE gradient_stages[2][TILE_K][TILE_ROWS + LOCAL_PADDING] __attribute__((aligned(32)));
  local SUM_TYPE input_stages[2][TILE_K][TILE_COLUMNS + LOCAL_PADDING] __attribute__((aligned(32)));

  // Locate the work-group's tile, and the work-item in it.
  uindex_t split = get_group_id(0);  // take_axis removes the inner axes.
  const uint first_column = take_axis(&split, CEIL_DIV(COLUMNS, TILE_COLUMNS)) * TILE_COLUMNS;
  const uint first_row = take_axis(&split, CEIL_DIV(GROUP_OUT_CHANNELS, TILE_ROWS)) * TILE_ROWS;
  const index_t group = take_axis(&split, GROUPS);
  const uint local_id = get_local_id(0) % WORK_ITEMS;
  const uint item_column = local_id % COLUMN_ITEMS;
  const uint item_row = local_id / COLUMN_ITEMS;
  x += x_offset + group * X_GROUP_PITCH;
  grad_y += grad_y_offset + group * GRAD_Y_GROUP_PITCH;

  // Prologue.
  Vector accumulators[ITEM_SIZE][ITEM_VECTORS];
  UNROLL for (int i = 0; i < ITEM_SIZE * ITEM_VECTORS; i++) {
    accumulators[i / ITEM_VECTORS][i % ITEM_VECTORS] = 0;
  }
  SUM_TYPE next_gradient[TILE_ROWS * TILE_K / WORK_ITEMS];
  SUM_TYPE next_input[TILE_COLUMNS * TILE_K / WORK_ITEMS];
  const uint first_k_tile = SPLIT_START(split, K_TILES);
  const uint end_k_tile = SPLIT_START(split + 1, K_TILES);
  load_gradient_tile(next_gradient, grad_y, first_row, first_k_tile, local_id);
  load_input_tile(next_input, x, first_column, first_k_tile, local_id);

  // Main loop.
  NO_UNROLL for (uint k_tile = first_k_tile; k_tile < end_k_tile; k_tile++) {
    const uint stage = k_tile % 2;
    FOR_EACH_ELEMENT(i, TILE_ROWS) {
      const uint row = ELEMENT_POSITION(GRAD_Y, i, TILE_ROWS);
      gradient_stages[stage][ELEMENT_PIXEL(GRAD_Y, i, TILE_ROWS)][row] = next_gradient[i];
    }
    FOR_EACH_ELEMENT(i, TILE_COLUMNS) {
      input_stages[stage][ELEMENT_PIXEL(X, i, TILE_COLUMNS)][ELEMENT_POSITION(X, i, TILE_COLUMNS)] = next_input[i];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    load_gradient_tile(next_gradient, grad_y, first_row, k_tile + 1, local_id);
    load_input_tile(next_input, x, first_column, k_tile + 1, local_id);
    UNROLL_ON_GPU for (int k = 0; k < TILE_K; k++) {
      Vector rows[ITEM_VECTORS];
      Vector columns[ITEM_VECTORS];
      UNROLL for (int v = 0; v < ITEM_VECTORS; v++) {
        rows[v] = ((local Vector *)gradient_stages[stage][k])[v * ROW_ITEMS + item_row];
        columns[v] = ((local Vector *)input_stages[stage][k])[v * COLUMN_ITEMS + item_column];
      }
      UNROLL for (int r = 0; r < ITEM_SIZE; r++) {
        UNROLL for (int v = 0; v < ITEM_VECTORS; v++) {
          accumulators[r][v] += LANE(SUM_TYPE, rows[r / 4], r % 4) * columns[v];
        }
      }
    }
  }

  // Epilogue.
  UNROLL_ON_GPU for (int r = 0; r < ITEM_SIZE; r++) {
    const uint row = first_row + (r / 4 * ROW_ITEMS + item_row) * 4 + r % 4;
    UNROLL_ON_GPU for (int c = 0; c < ITEM_SIZE; c++) {
      const uint column = first_column + (c / 4 * COLUMN_ITEMS + item_column) * 4 + c % 4;
      if (row < GROUP_OUT_CHANNELS && column < COLUMNS) {
        STORE_SUMS(1, 1, LANE(SUM_TYPE, accumulators[r][c / 4], c % 4), split, group * GROUP_OUT_CHANNELS + row,
                   column % GROUP_CHANNELS, column / GROUP_CHANNELS);
      }
    }
  }
}
