// Applies an Elementwise layer's post-ops, in tiles of ROWS vectors.
//
// The result's axes are ordered as in memory, and viewed as (outer, ROW_COUNT, middle, COLUMN_COUNT). A vector is LANES
// adjacent columns, and the last one of a row may be partial. Each input is read in one of three ways:
//   STRIDED      it has a constant stride along a vector, which is 0 where it is broadcast
//   GATHERED     it has not, so each lane computes its own offset
//   TRANSPOSED   it is contiguous along the rows, so a square tile is read by columns and transposed in registers
// Without a TRANSPOSED input, ROWS and ROW_COUNT are 1.
//
// Constants
//   LANES, ROWS                       the size of a tile
//   COLUMN_COUNT, MIDDLE_COUNT, ROW_COUNT
//   ITEM_COLUMNS                      the columns of one item, a multiple of LANES
//   BLOCK_COLUMNS, BLOCK_ROWS         consecutive items form a block of that size
//   OVERLAPS_LAST_TILES               whether a partial tile moves back to become whole, and repeats some results
//   FOR_EACH_INPUT(macro)             expands `macro(T, name)` for each input operand
//   FOR_EACH_TRANSPOSED_INPUT(macro)  the same for the TRANSPOSED inputs
// Constants of each operand T, and of TABLE, the per-channel rows of the epilogue table
//   <T>_ACCESS    STRIDED, GATHERED or TRANSPOSED
//   <T>_OFFSETS   the index map from a result's position in that order
//   <T>_STEP      the stride along a vector
//   <T>_LANES     the widest aligned vector
#define LOAD_CHANNEL_PARAMETER(result, type, lanes, row) \
  CAT(LOAD_, TABLE_ACCESS)(result, type, type, TYPED_ROW(type, row), TABLE)
#include "clselect/items.h"
#include "clselect/post_ops.h"

// `index` is the position of a row's first result, so a loop over columns computes this index map only once.
#define LOCATE_ROW(T, index) (LOCATE(index, T##_OFFSETS) + column * T##_STEP)

#define LOAD_STRIDED(result, type, stored, base, T)                                                      \
  if (T##_STEP == 0) {                                                                                   \
    result = READ(type, 1, stored, base + LOCATE_ROW(T, index));                                         \
  } else {                                                                                               \
    LOAD_RUN(result, type, LANES, stored, base + LOCATE_ROW(T, index), T##_STEP, lane_count, T##_LANES); \
  }

#define LOAD_GATHERED(result, type, stored, base, T)                                  \
  {                                                                                   \
    type elements[LANES];                                                             \
    UNROLL for (int lane = 0; lane < LANES; lane++) {                                 \
      const uindex_t lane_index = index + column + MIN(lane, lane_count - 1);         \
      elements[lane] = READ(type, 1, stored, base + LOCATE(lane_index, T##_OFFSETS)); \
    }                                                                                 \
    result = VLOAD(LANES, elements);                                                  \
  }

#define LOAD_TRANSPOSED(result, type, stored, base, T) result = T##_tile[tile_row];

// Columns past the end repeat the last one.
#define LOAD_TILE(T, name)                                                                                        \
  VEC(T##_VALUE, LANES) T##_tile[ROWS];                                                                           \
  UNROLL for (int lane = 0; lane < LANES; lane++) {                                                               \
    const index_t offset = LOCATE_ROW(T, tile_index) + MIN(lane, lane_count - 1) * T##_STEP;                      \
    LOAD_RUN(T##_tile[lane], T##_VALUE, LANES, T##_TYPE, name + name##_offset + offset, 1, row_count, T##_LANES); \
  }                                                                                                               \
  TRANSPOSE(T##_VALUE, LANES, T##_tile)

#define DECLARE_INPUT(T, name) INPUT(T, name),
#define LOAD_INPUT(T, name)           \
  VEC(T##_VALUE, LANES) name##_value; \
  CAT(LOAD_, T##_ACCESS)(name##_value, T##_VALUE, T##_TYPE, name + name##_offset, T)

#define KERNEL_PARAMETERS FOR_EACH_INPUT(DECLARE_INPUT) OUTPUT(Y, y), EPILOGUE_ARG
#define PASS_INPUT(T, name) name, name##_offset,

// Computes the first `row_count` rows and `lane_count` columns of the tile at `column`, in the rows from `tile_index`.
INLINE void compute_tile(KERNEL_PARAMETERS, uindex_t tile_index, index_t column, index_t row_count,
                         index_t lane_count) {
  FOR_EACH_TRANSPOSED_INPUT(LOAD_TILE)
  UNROLL for (int tile_row = 0; tile_row < ROWS; tile_row++) {
    if (tile_row < row_count) {
      const uindex_t index = tile_index + (uindex_t)tile_row * MIDDLE_COUNT * COLUMN_COUNT;
      FOR_EACH_INPUT(LOAD_INPUT)
      VEC(Y_VALUE, LANES) result;
      APPLY_ALL_POST_OPS(LANES, result);
      STORE_RUN(Y_VALUE, LANES, Y_TYPE, y + y_offset + LOCATE_ROW(Y, index), Y_STEP, lane_count, Y_LANES, result);
    }
  }
}

kernel WORK_GROUP(GROUP_SIZE) void elementwise(KERNEL_PARAMETERS) {
  FOR_EACH_ITEM(item) {
    uindex_t outer = item;
    index_t start = take_axis(&outer, BLOCK_COLUMNS) * ITEM_COLUMNS;
    index_t row = take_axis(&outer, BLOCK_ROWS) * ROWS;
    start += take_axis(&outer, CEIL_DIV(COLUMN_COUNT, BLOCK_COLUMNS * ITEM_COLUMNS)) * BLOCK_COLUMNS * ITEM_COLUMNS;
    const index_t middle = take_axis(&outer, MIDDLE_COUNT);
    row += take_axis(&outer, CEIL_DIV(ROW_COUNT, BLOCK_ROWS * ROWS)) * BLOCK_ROWS * ROWS;
    if (row >= ROW_COUNT) {
      continue;
    }
    if (OVERLAPS_LAST_TILES) {
      row = MIN(row, ROW_COUNT - ROWS);
    }
    const uindex_t tile_index = ((outer * ROW_COUNT + row) * MIDDLE_COUNT + middle) * COLUMN_COUNT;

    NO_UNROLL for (index_t i = 0; i < ITEM_COLUMNS && start + i < COLUMN_COUNT; i += LANES) {
      const index_t column = OVERLAPS_LAST_TILES ? MIN(start + i, COLUMN_COUNT - LANES) : start + i;
      index_t row_count = ROW_COUNT % ROWS ? ROW_COUNT - row : ROWS;
      index_t lane_count = COLUMN_COUNT % LANES ? COLUMN_COUNT - column : LANES;
      // The call with constant counts compiles without bounds checks.
      if (OVERLAPS_LAST_TILES || (row_count >= ROWS && lane_count >= LANES)) {
        compute_tile(FOR_EACH_INPUT(PASS_INPUT) y, y_offset, epilogue, tile_index, column, ROWS, LANES);
      } else {
        compute_tile(FOR_EACH_INPUT(PASS_INPUT) y, y_offset, epilogue, tile_index, column, row_count, lane_count);
      }
    }
  }
}
