// Indexing and bounds checks for the kernels that copy one buffer to another, with conversion and padding.
//
// Layout
//   The elements are indexed by sub-axes (sub_axes.py), each with a constant pitch in both buffers. They form three
//   groups, and each group is indexed as one axis:
//     SOURCE_AXIS   sub-axes that are adjacent in the source; the only inner group of a copy without transposition
//     TARGET_AXIS   sub-axes that are adjacent in the target
//     OUTER_AXIS    all other sub-axes
//   A position_t holds an element's source offset (s0), its target offset (s1), and its source coordinates on up to
//   six padded axes (s2 to s7). Its position is ORIGIN plus the displacements of its indices in the three groups.
//
// Constants, supplied by strategies.py
//   SOURCE, TARGET   the storage types
//   VALUE            the intermediate type of the conversion
//   FILL             the padding value; if undefined, the first element of the kernel argument `fill`
//   ORIGIN           the position of the first target element
//   SOURCE_ENDS      on each padded axis, coordinates outside [0, end) are padding; 0 disables the check
//   TARGET_ENDS      on each padded axis, coordinates from `end` on are not written; 0 disables the check
//   MAP_PADDED_AXES  a MAP_AXIS statement for each axis whose padding repeats the source; undefined if there is none
//   <GROUP>_LENGTH   the product of the group's sizes
//   <GROUP>_RANK     the number of sub-axes in the group
//   <GROUP>_SIZES    the size of each sub-axis, innermost first
//   <GROUP>_STEPS    the displacement of one step on each sub-axis, as eight integers
#ifndef CLSELECT_COPY_H
#define CLSELECT_COPY_H
#include "clselect/items.h"
#include "clselect/padding.h"
#include "conversion.h"

typedef VEC(INDEX_TYPE, 8) position_t;

// Defines `position_t locate_<name>(uindex_t index)`, which returns the displacement of an index in GROUP.
#define DEFINE_LOCATE(name, GROUP)                                                                          \
  constant index_t name##_sizes[] = {GROUP##_SIZES};                                                        \
  constant index_t name##_steps[] = {GROUP##_STEPS};                                                        \
  INLINE position_t locate_##name(uindex_t index) {                                                         \
    position_t displacement = 0;                                                                            \
    UNROLL for (int sub_axis = 0; sub_axis < GROUP##_RANK; sub_axis++) {                                    \
      constant index_t *step = name##_steps + sub_axis * 8;                                                 \
      const uindex_t size = sub_axis + 1 < GROUP##_RANK ? name##_sizes[sub_axis] : 0;                       \
      displacement += take_axis_offset(&index, size, 1) *                                                   \
                      (position_t)(step[0], step[1], step[2], step[3], step[4], step[5], step[6], step[7]); \
    }                                                                                                       \
    return displacement;                                                                                    \
  }
DEFINE_LOCATE(source_axis, SOURCE_AXIS)
DEFINE_LOCATE(target_axis, TARGET_AXIS)
DEFINE_LOCATE(outer_axis, OUTER_AXIS)

#define IS_BELOW(coordinate, end) (!(end) || (coordinate) < (end))
#define IS_WITHIN(coordinate, end) (!(end) || (uindex_t)(coordinate) < (uindex_t)(end))
#define ON_ALL_PADDED_AXES(test, position, ends)                                             \
  (test(position.s2, ends.s2) && test(position.s3, ends.s3) && test(position.s4, ends.s4) && \
   test(position.s5, ends.s5) && test(position.s6, ends.s6) && test(position.s7, ends.s7))

// Returns whether the element at `position` comes from the source, and is not padding.
INLINE bool is_in_source(position_t position) {
  const position_t ends = (position_t)(SOURCE_ENDS);
  return ON_ALL_PADDED_AXES(IS_WITHIN, position, ends);
}

// Returns whether the element at `position` exists in the target.
INLINE bool is_in_target(position_t position) {
  const position_t ends = (position_t)(TARGET_ENDS);
  return ON_ALL_PADDED_AXES(IS_BELOW, position, ends);
}

// Moves `position` along the padded axis in `lane`, to the source element that its padding repeats.
#define MAP_AXIS(lane, size, mode, max_distance, pitch)                                   \
  do {                                                                                    \
    const index_t mapped = map_padded_coordinate(position.lane, size, mode, max_distance); \
    position.s0 += (mapped - position.lane) * (pitch);                                    \
    position.lane = mapped;                                                               \
  } while (0)

// Returns the position to read for the element at `position`. Only padding with FILL remains outside the source.
INLINE position_t get_read_position(position_t position) {
#ifdef MAP_PADDED_AXES
  MAP_PADDED_AXES
#endif
  return position;
}

// Whether the block with the corners `first` and `last` needs no bounds checks.
#define IS_INTERIOR(first, last) (is_in_source(first) && is_in_source(last) && is_in_target(last))

// The parameters of every copy kernel. The macros below use them, after the kernel has added the offsets.
#ifdef FILL
#define FILL_PARAMETER
#else
#define FILL_PARAMETER , global const TARGET *restrict fill
#define FILL READ(VALUE, 1, TARGET, fill)
#endif
#define COPY_PARAMETERS                                     \
  global const SOURCE *restrict source, long source_offset, \
  global TARGET *restrict target, long target_offset FILL_PARAMETER

#define LOAD_OR_FILL(position)                                                                                 \
  (is_in_source(get_read_position(position)) ? READ(VALUE, 1, SOURCE, source + get_read_position(position).s0) \
                                             : (VALUE)(FILL))
#define STORE_ELEMENT(position, value) WRITE(TARGET, 1, target + (position).s1, CAST_TO_TARGET(TARGET, 1, value))

#endif
