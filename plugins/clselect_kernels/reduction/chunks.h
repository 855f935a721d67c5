// The division of the innermost axes into segments and vectors, and of a reduction into chunks. See kernel.cl.
#ifndef CLSELECT_KERNELS_CHUNKS_H
#define CLSELECT_KERNELS_CHUNKS_H
#include "clselect/vector.h"

#define VECTORS_PER_SEGMENT CEIL_DIV(SEGMENT_LENGTH, LANES)
#define TAIL_LANES (SEGMENT_LENGTH % LANES)  // The lanes of a segment's last vector, if that is partial.

// Returns the row-major index of the first element of a vector.
INLINE uindex_t get_first_element(uindex_t vector) {
  if (!TAIL_LANES) {
    return vector * LANES;
  }
  return vector / VECTORS_PER_SEGMENT * SEGMENT_LENGTH + vector % VECTORS_PER_SEGMENT * LANES;
}

INLINE bool is_tail_vector(uindex_t vector) {
  return TAIL_LANES && vector % VECTORS_PER_SEGMENT == VECTORS_PER_SEGMENT - 1;
}

// Returns the number of elements that one reduction has in a chunk.
INLINE index_t get_chunk_length(uindex_t chunk) {
  const uindex_t begin = chunk * CHUNK_STEPS;
  const uindex_t end = MIN(begin + CHUNK_STEPS, STEP_COUNT);
  return REDUCES_ROWS ? get_first_element(end) - get_first_element(begin) : end - begin;
}

#endif
