// A GPU copy that transposes a block in registers, so that every store is an aligned vector.
//
// Rows index SOURCE_AXIS and columns index TARGET_AXIS. An item is a block of SOURCE_LANES rows and TARGET_LANES
// columns. Both axes are multiples of the block, and every position exists in the target.
//
// Constants, in addition to those of copy.h
//   SOURCE_LANES       elements per load
//   TARGET_LANES       elements per store
//   ADJACENT_VECTORS   consecutive work-items whose stores are adjacent in the target
#include "copy.h"

kernel WORK_GROUP(GROUP_SIZE) void copy(COPY_PARAMETERS) {
  source += source_offset;
  target += target_offset;

  FOR_EACH_ITEM(item) {
    uindex_t index = item;
    const index_t vector_index = take_axis(&index, ADJACENT_VECTORS);
    const index_t row = take_axis(&index, SOURCE_AXIS_LENGTH / SOURCE_LANES) * SOURCE_LANES;
    const index_t segment_index = take_axis(&index, TARGET_AXIS_LENGTH / TARGET_LANES / ADJACENT_VECTORS);
    const index_t column = (segment_index * ADJACENT_VECTORS + vector_index) * TARGET_LANES;
    const position_t base = (position_t)(ORIGIN) + locate_outer_axis(index);

    // Load one vector per column.
    VEC(VALUE, SOURCE_LANES) block[TARGET_LANES];
    UNROLL for (int j = 0; j < TARGET_LANES; j++) {
      const position_t position = get_read_position(base + locate_source_axis(row) + locate_target_axis(column + j));
      block[j] = (VALUE)(FILL);
      if (is_in_source(position)) {
        block[j] = READ_ALIGNED(VALUE, SOURCE_LANES, SOURCE, source + position.s0);
      }
    }

    // Store one vector per row.
    UNROLL for (int i = 0; i < SOURCE_LANES; i++) {
      VEC(VALUE, TARGET_LANES) transposed;
      UNROLL for (int j = 0; j < TARGET_LANES; j++) {
        LANE(VALUE, transposed, j) = LANE(VALUE, block[j], i);
      }
      WRITE_ALIGNED(TARGET, TARGET_LANES, target + base.s1 + locate_source_axis(row + i).s1 + column,
                    CAST_TO_TARGET(TARGET, TARGET_LANES, transposed));
    }
  }
}
