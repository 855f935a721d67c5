// The padding modes, which map a coordinate outside an axis to the element that it stands for.
//
//   mode                 an axis (a b c), padded by 2
//   PADDING_zeros        0 0 | a b c | 0 0    the coordinate is not mapped
//   PADDING_reflect      c b | a b c | b a
//   PADDING_replicate    a a | a b c | c c
//   PADDING_circular     b c | a b c | a b
//   PADDING_symmetric    b a | a b c | c b
//
// Padding that is wider than the axis continues periodically, as in numpy.pad.
//
// Functions
//   index_t map_padded_coordinate(coordinate, size, mode, max_distance)
#ifndef CLSELECT_PADDING_H
#define CLSELECT_PADDING_H
#include "clselect/vector.h"

#define PADDING_zeros 0
#define PADDING_reflect 1
#define PADDING_replicate 2
#define PADDING_circular 3
#define PADDING_symmetric 4

// Returns the coordinate in [0, size) that `coordinate` stands for; with PADDING_zeros, `coordinate` itself.
//
// The other arguments should be constants. `max_distance` is the width of the padding: if it is below `size`, no
// division is needed. A coordinate beyond it still gives a result in [0, size), but an unspecified one.
INLINE index_t map_padded_coordinate(index_t coordinate, index_t size, int mode, index_t max_distance) {
  if (mode == PADDING_zeros) {
    return coordinate;
  }
  const index_t last = size - 1;
  if (mode == PADDING_replicate || size == 1) {
    return clamp(coordinate, (index_t)0, last);
  }

  // Unsigned arithmetic keeps a period of up to 2 * size from overflowing.
  const uindex_t repeats_edge = mode == PADDING_symmetric;
  const uindex_t period = mode == PADDING_circular ? size : 2 * (last + repeats_edge);
  uindex_t phase = coordinate;
  if (mode == PADDING_circular) {
    if (max_distance < size) {
      phase = coordinate < 0 ? phase + period : coordinate < size ? phase : phase - period;
      return min(phase, (uindex_t)last);
    }
    return coordinate < 0 ? last - ~phase % period : phase % period;
  }

  // Mirror about the beginning of the axis, then about its end.
  phase = max(coordinate, (index_t)(-phase - repeats_edge));  // Oclgrind cannot load the abs that ?: compiles to.
  if (max_distance < size) {
    return min(min(phase, period - repeats_edge - phase), (uindex_t)last);
  }
  phase %= period;
  return min(phase, period - repeats_edge - phase);
}

#endif
