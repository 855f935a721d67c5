// A GPU copy that transposes through local memory, so that both the loads and the stores coalesce.
//
// Rows index SOURCE_AXIS and columns index TARGET_AXIS. A work-group copies one tile.
//
// Constants, in addition to those of copy.h
//   TILE_ROWS, TILE_COLUMNS   the size of a tile; their product is a multiple of GROUP_SIZE
#include "copy.h"

#define ELEMENTS_PER_WORK_ITEM (TILE_ROWS * TILE_COLUMNS / GROUP_SIZE)

kernel WORK_GROUP(GROUP_SIZE) void copy(COPY_PARAMETERS) {
  source += source_offset;
  target += target_offset;

  local VALUE tile[TILE_COLUMNS][TILE_ROWS + 1];  // The extra element avoids bank conflicts.
  uindex_t index = get_group_id(0);
  const index_t column = take_axis(&index, CEIL_DIV(TARGET_AXIS_LENGTH, TILE_COLUMNS)) * TILE_COLUMNS;
  const index_t row = take_axis(&index, CEIL_DIV(SOURCE_AXIS_LENGTH, TILE_ROWS)) * TILE_ROWS;
  const position_t base = (position_t)(ORIGIN) + locate_outer_axis(index);
  const uint local_id = get_local_id(0) % GROUP_SIZE;  // The remainder tells the compiler the range.

  // Issue all loads before the first use, with adjacent work-items on adjacent rows.
  VALUE values[ELEMENTS_PER_WORK_ITEM];
  UNROLL for (uint k = 0; k < ELEMENTS_PER_WORK_ITEM; k++) {
    const uint i = (local_id + k * GROUP_SIZE) % TILE_ROWS;
    const uint j = (local_id + k * GROUP_SIZE) / TILE_ROWS;
    const position_t position = base + locate_source_axis(row + i) + locate_target_axis(column + j);
    values[k] = row + i < SOURCE_AXIS_LENGTH && column + j < TARGET_AXIS_LENGTH ? LOAD_OR_FILL(position) : 0;
  }
  UNROLL for (uint k = 0; k < ELEMENTS_PER_WORK_ITEM; k++) {
    tile[(local_id + k * GROUP_SIZE) / TILE_ROWS][(local_id + k * GROUP_SIZE) % TILE_ROWS] = values[k];
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  // Store with adjacent work-items on adjacent columns.
  UNROLL for (uint k = 0; k < ELEMENTS_PER_WORK_ITEM; k++) {
    const uint j = (local_id + k * GROUP_SIZE) % TILE_COLUMNS;
    const uint i = (local_id + k * GROUP_SIZE) / TILE_COLUMNS;
    const position_t position = base + locate_source_axis(row + i) + locate_target_axis(column + j);
    if (row + i < SOURCE_AXIS_LENGTH && column + j < TARGET_AXIS_LENGTH && is_in_target(position)) {
      STORE_ELEMENT(position, tile[j][i]);
    }
  }
}
