// A padding copy for CPUs, for a SOURCE_AXIS that is contiguous in both buffers and is padded. An item is one row.
//
//   target row:  | ROW_BEGIN padding elements | ROW_LENGTH source elements | padding up to SOURCE_AXIS_LENGTH |
//
// Constants, in addition to those of copy.h
//   ROW_BEGIN, ROW_LENGTH  the range of the row that comes from the source
//   LANES                  the elements in a vector, at most ROW_LENGTH
#include "copy.h"

kernel WORK_GROUP(GROUP_SIZE) void copy(COPY_PARAMETERS) {
  source += source_offset;
  target += target_offset;

  FOR_EACH_ITEM(row) {
    const position_t base = (position_t)(ORIGIN) + locate_outer_axis(row);
    const position_t first = get_read_position(base + locate_source_axis(ROW_BEGIN));
    const bool has_source = is_in_source(first);  // Otherwise the row lies in the padding of an outer axis.

    // The last vector overlaps the one before it, so that no tail remains.
    for (index_t start = 0; start < ROW_LENGTH; start += LANES) {
      const index_t i = MIN(start, ROW_LENGTH - LANES);
      VEC(VALUE, LANES) values = (VALUE)(FILL);
      if (has_source) {
        values = READ(VALUE, LANES, SOURCE, source + first.s0 + i);
      }
      WRITE(TARGET, LANES, target + first.s1 + i, CAST_TO_TARGET(TARGET, LANES, values));
    }

    for (index_t count = 0; count < SOURCE_AXIS_LENGTH - ROW_LENGTH; count++) {
      const position_t position = base + locate_source_axis(count < ROW_BEGIN ? count : count + ROW_LENGTH);
      STORE_ELEMENT(position, LOAD_OR_FILL(position));
    }
  }
}
