// A copy without transposition. An item is LANES consecutive elements of SOURCE_AXIS, and TARGET_AXIS is empty.
//
// Constants, in addition to those of copy.h
//   LANES                            elements per item; 1 unless SOURCE_AXIS is contiguous in both buffers
//   SOURCE_ALIGNED, TARGET_ALIGNED   1 if that buffer takes aligned vector accesses
#include "copy.h"

// Returns whether the LANES elements from the read position `first` to the position `last` are a vector in the source.
INLINE bool is_source_vector(position_t first, position_t last) {
#ifdef MAP_PADDED_AXES
  last = get_read_position(last);
  if (last.s0 - first.s0 != LANES - 1) {  // The padding reverses, repeats or wraps within the vector.
    return false;
  }
#endif
  return is_in_source(first) && is_in_source(last);
}

kernel WORK_GROUP(GROUP_SIZE) void copy(COPY_PARAMETERS) {
  source += source_offset;
  target += target_offset;

  FOR_EACH_ITEM(item) {
    uindex_t index = item;
    const index_t start = take_axis(&index, CEIL_DIV(SOURCE_AXIS_LENGTH, LANES)) * LANES;
    const position_t base = (position_t)(ORIGIN) + locate_outer_axis(index);
    const position_t first = get_read_position(base + locate_source_axis(start));
    const position_t last = base + locate_source_axis(start + LANES - 1);

    if ((SOURCE_AXIS_LENGTH % LANES == 0 || start + LANES <= SOURCE_AXIS_LENGTH) && is_source_vector(first, last) &&
        is_in_target(last)) {
#if SOURCE_ALIGNED
      const VEC(VALUE, LANES) values = READ_ALIGNED(VALUE, LANES, SOURCE, source + first.s0);
#else
      const VEC(VALUE, LANES) values = READ(VALUE, LANES, SOURCE, source + first.s0);
#endif
#if TARGET_ALIGNED
      WRITE_ALIGNED(TARGET, LANES, target + first.s1, CAST_TO_TARGET(TARGET, LANES, values));
#else
      WRITE(TARGET, LANES, target + first.s1, CAST_TO_TARGET(TARGET, LANES, values));
#endif
    } else {
      // The tail of the axis, or a vector that includes padding.
      for (index_t i = start; i < MIN(start + LANES, SOURCE_AXIS_LENGTH); i++) {
        const position_t position = base + locate_source_axis(i);
        if (is_in_target(position)) {
          STORE_ELEMENT(position, LOAD_OR_FILL(position));
        }
      }
    }
  }
}
