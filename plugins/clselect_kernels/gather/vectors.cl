// Gathers the bit patterns of elements, in vectors of results.
//
// The result, in its memory order, is divided into segments, within which every operand has a constant stride. An item
// copies VECTOR_COUNT vectors of one segment. If the indices are constant within a segment, it reads them once, and
// otherwise once for each lane.
//
// Constants
//   WORD                   the unsigned type that is copied: one element, or several adjacent ones
//   WORD_SHIFT             log2 of the elements in a WORD; all pitches and lengths below count WORDs
//   LANES                  the WORDs in a vector
//   VECTOR_COUNT           the vectors of one item
//   INTERLEAVED            1 if adjacent items copy adjacent vectors, which coalesces a GPU's accesses
//   SEGMENT_LENGTH         the WORDs in a segment
//   <T>_MAP, <T>_STEP      an operand's index map, and its stride within a segment
//   <T>_LANES              its widest aligned vector
//   TUPLE_LENGTH           the number of indexed axes
//   TUPLE_PITCH            the distance between the indices of one tuple
//   INDEXED_SIZES, INDEXED_PITCHES   the size and the pitch of each indexed axis of x
#include "clselect/items.h"
#include "clselect/tensor.h"

#define ITEMS_PER_SEGMENT CEIL_DIV(SEGMENT_LENGTH, LANES * VECTOR_COUNT)
#define VECTOR_DISTANCE (INTERLEAVED ? ITEMS_PER_SEGMENT * LANES : LANES)
#define ITEM_DISTANCE (INTERLEAVED ? LANES : VECTOR_COUNT * LANES)

// Returns the offset in x of the tuple at `indices`. Each index is clamped, so the offset is always within x.
INLINE index_t read_indexed_offset(global const INDICES_TYPE *indices) {
  const index_t sizes[] = {INDEXED_SIZES};
  const index_t pitches[] = {INDEXED_PITCHES};
  index_t offset = 0;
  UNROLL for (int axis = 0; axis < TUPLE_LENGTH; axis++) {
    const long size = sizes[axis];
    const index_t index = clamp((long)indices[axis * TUPLE_PITCH], -size, size - 1);
    offset += (index < 0 ? index + sizes[axis] : index) * pitches[axis];
  }
  return offset;
}

kernel WORK_GROUP(GROUP_SIZE) void gather(global const WORD *restrict x, long x_offset, INPUT(INDICES, indices),
                                          global WORD *restrict y, long y_offset) {
  FOR_EACH_ITEM(item) {
    uindex_t segment = item;
    const index_t first = take_axis(&segment, ITEMS_PER_SEGMENT) * ITEM_DISTANCE;
    global const INDICES_TYPE *tuples = indices + indices_offset + LOCATE(segment, INDICES_MAP);
    global const WORD *source = x + (x_offset >> WORD_SHIFT) + LOCATE(segment, X_MAP);
    global WORD *target = y + (y_offset >> WORD_SHIFT) + LOCATE(segment, Y_MAP);
    if (INDICES_STEP == 0) {
      source += read_indexed_offset(tuples);
    }

    // All loads precede the first store, so that their latencies overlap.
    VEC(WORD, LANES) values[VECTOR_COUNT];
    UNROLL for (int vector = 0; vector < VECTOR_COUNT; vector++) {
      const index_t start = first + vector * VECTOR_DISTANCE;
      const index_t count = SEGMENT_LENGTH % LANES ? SEGMENT_LENGTH - start : LANES;
      values[vector] = 0;
      if (start >= SEGMENT_LENGTH) {
        continue;
      }
#if INDICES_STEP == 0
      LOAD_RUN(values[vector], WORD, LANES, WORD, source + start * X_STEP, X_STEP, count, X_LANES);
#else
      WORD words[LANES];
      UNROLL for (int lane = 0; lane < LANES; lane++) {
        const index_t position = start + (lane < count ? lane : 0);
        words[lane] = source[position * X_STEP + read_indexed_offset(tuples + position * INDICES_STEP)];
      }
      values[vector] = VLOAD(LANES, words);
#endif
    }
    UNROLL for (int vector = 0; vector < VECTOR_COUNT; vector++) {
      const index_t start = first + vector * VECTOR_DISTANCE;
      const index_t count = SEGMENT_LENGTH % LANES ? SEGMENT_LENGTH - start : LANES;
      if (start < SEGMENT_LENGTH) {
        STORE_RUN(WORD, LANES, WORD, target + start * Y_STEP, Y_STEP, count, Y_LANES, values[vector]);
      }
    }
  }
}
