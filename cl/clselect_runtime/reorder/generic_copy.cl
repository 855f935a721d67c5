// A CPU copy whose sizes are run-time data, so that one program packs weights of every shape.
//
// Layout
//   Positions are those of copy.h: the source offset, the target offset, and the coordinates on six padded axes.
//   `table` holds ORIGIN, SOURCE_ENDS and TARGET_ENDS, followed by a step and a size for each of `rank` sub-axes. Each
//   has eight integers. The sub-axes are sorted by their target pitch, and there are at least two.
//   The first two sub-axes form a plane, and each work-item copies an equal share of the `plane_count` planes.
//
// Constants, supplied by generic_copy.py
//   SOURCE, TARGET, VALUE, FILL   as in copy.h
#include "conversion.h"

typedef int8 position_t;

#define ORIGIN(table) vload8(0, table)
#define SOURCE_ENDS(table) vload8(1, table)
#define TARGET_ENDS(table) vload8(2, table)
#define STEP(table, sub_axis) vload8(3 + 2 * (sub_axis), table)
#define SIZE(table, sub_axis) (table)[(4 + 2 * (sub_axis)) * 8]

// Returns whether the element at `position` comes from the source. An end of 0 disables the check of its lane.
INLINE bool is_in_source(position_t position, position_t ends) {
  return all(ends == 0 || (position >= 0 && position < ends));
}

// Returns whether the element at `position` exists in the target.
INLINE bool is_in_target(position_t position, position_t ends) {
  return all(ends == 0 || position < ends);
}

kernel WORK_GROUP(1) void copy(global const SOURCE *restrict source, long source_offset,
                               global TARGET *restrict target, long target_offset,
                               global const int *restrict table, int rank, int plane_count) {
  source += source_offset;
  target += target_offset;
  const position_t source_ends = SOURCE_ENDS(table), target_ends = TARGET_ENDS(table);
  const position_t column_step = STEP(table, 0), row_step = STEP(table, 1);
  const int column_count = SIZE(table, 0), row_count = SIZE(table, 1);
  const int first_plane = get_global_id(0) * (long)plane_count / get_global_size(0);
  const int end_plane = (get_global_id(0) + 1) * (long)plane_count / get_global_size(0);

  for (int plane = first_plane; plane < end_plane; plane++) {
    position_t origin = ORIGIN(table);
    for (int sub_axis = 2, index = plane; sub_axis < rank; sub_axis++) {
      origin += index % SIZE(table, sub_axis) * STEP(table, sub_axis);
      index /= SIZE(table, sub_axis);
    }
    for (int row = 0; row < row_count; row++) {
      const position_t first = origin + row * row_step;
      const position_t last = first + (column_count - 1) * column_step;
      if (is_in_source(first, source_ends) && is_in_source(last, source_ends) && is_in_target(last, target_ends)) {
        for (int column = 0; column < column_count; column++) {
          const VALUE value = READ(VALUE, 1, SOURCE, source + (first.s0 + column * column_step.s0));
          WRITE(TARGET, 1, target + (first.s1 + column * column_step.s1), CAST_TO_TARGET(TARGET, 1, value));
        }
        continue;
      }
      for (int column = 0; column < column_count; column++) {
        const position_t position = first + column * column_step;
        if (is_in_target(position, target_ends)) {
          const VALUE value =
              is_in_source(position, source_ends) ? READ(VALUE, 1, SOURCE, source + position.s0) : (VALUE)(FILL);
          WRITE(TARGET, 1, target + position.s1, CAST_TO_TARGET(TARGET, 1, value));
        }
      }
    }
  }
}
