// A CPU copy that transposes square tiles.
//
// Rows index SOURCE_AXIS and columns index TARGET_AXIS. An item is a tile, which is transposed in registers one block
// of LANES x LANES elements at a time.
//
// Constants, in addition to those of copy.h
//   TILE_SIZE    rows and columns per tile
//   LANES        rows and columns per block: 4, 8 or 16
//   CONTIGUOUS   1 if SOURCE_AXIS has pitch 1 in the source and TARGET_AXIS has pitch 1 in the target
#include "copy.h"

#define BLOCKS_PER_SIDE (TILE_SIZE / LANES)

kernel WORK_GROUP(GROUP_SIZE) void copy(COPY_PARAMETERS) {
  source += source_offset;
  target += target_offset;

  FOR_EACH_ITEM(item) {
    uindex_t index = item;
    const index_t column = take_axis(&index, CEIL_DIV(TARGET_AXIS_LENGTH, TILE_SIZE)) * TILE_SIZE;
    const index_t row = take_axis(&index, CEIL_DIV(SOURCE_AXIS_LENGTH, TILE_SIZE)) * TILE_SIZE;
    const position_t base = (position_t)(ORIGIN) + locate_outer_axis(index);
    const position_t first = base + locate_source_axis(row) + locate_target_axis(column);

    if (CONTIGUOUS && row + TILE_SIZE <= SOURCE_AXIS_LENGTH && column + TILE_SIZE <= TARGET_AXIS_LENGTH &&
        IS_INTERIOR(first, base + locate_source_axis(row + (TILE_SIZE - 1)) +
                               locate_target_axis(column + (TILE_SIZE - 1)))) {
      NO_UNROLL for (int block_index = 0; block_index < BLOCKS_PER_SIDE * BLOCKS_PER_SIDE; block_index++) {
        const index_t top = row + block_index / BLOCKS_PER_SIDE * LANES;
        const index_t left = column + block_index % BLOCKS_PER_SIDE * LANES;
        VEC(VALUE, LANES) block[LANES];
        UNROLL for (int i = 0; i < LANES; i++) {
          block[i] = READ(VALUE, LANES, SOURCE,
                          source + base.s0 + locate_source_axis(top).s0 + locate_target_axis(left + i).s0);
        }
        TRANSPOSE(VALUE, LANES, block);
        UNROLL for (int i = 0; i < LANES; i++) {
          WRITE(TARGET, LANES, target + base.s1 + locate_source_axis(top + i).s1 + locate_target_axis(left).s1,
                CAST_TO_TARGET(TARGET, LANES, block[i]));
        }
      }
    } else {
      // A strided or partial tile, or one that includes padding.
      for (index_t i = row; i < MIN(row + TILE_SIZE, SOURCE_AXIS_LENGTH); i++) {
        for (index_t j = column; j < MIN(column + TILE_SIZE, TARGET_AXIS_LENGTH); j++) {
          const position_t position = base + locate_source_axis(i) + locate_target_axis(j);
          if (is_in_target(position)) {
            STORE_ELEMENT(position, LOAD_OR_FILL(position));
          }
        }
      }
    }
  }
}
