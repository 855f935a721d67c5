// Copies a work-group's rows between global and local memory. Short dense rows whose length is odd, such as attention
// scores over 49 keys, are not aligned individually, but together they form one aligned tile.
//
// Constants
//   STAGING_LANES   the vector width of the copies, which divides the tile and the tensor; 0 disables staging
#ifndef CLSELECT_KERNELS_STAGING_H
#define CLSELECT_KERNELS_STAGING_H
#include "clselect/tensor.h"
#include "all_reduce.h"

#if STAGING_LANES
#define TILE_VECTORS (TASKS_PER_GROUP * STEP_COUNT / STAGING_LANES)
#define TILE_ITERATIONS CEIL_DIV(TILE_VECTORS, GROUP_SIZE)
#define TENSOR_VECTORS ((uindex_t)TASK_COUNT * STEP_COUNT / STAGING_LANES)

typedef VEC(X_VALUE, STAGING_LANES) staged_vector_t;

// Returns the address of an element of this work-item's row.
INLINE local X_VALUE *get_staged_element(local X_VALUE *tile, uint index) {
  return tile + get_local_task() * STEP_COUNT + index;
}

// Fills the whole array `tile`. Beyond the work-group's rows it repeats their last vector.
INLINE void load_tile(INPUT(X, x), local staged_vector_t *tile) {
  const uindex_t first = (uindex_t)get_group_id(0) * TILE_VECTORS;
  const uindex_t last = MIN(first + TILE_VECTORS, TENSOR_VECTORS) - 1;
  UNROLL for (uint i = 0; i < TILE_ITERATIONS; i++) {
    const uint index = i * GROUP_SIZE + get_local_id(0);
    tile[index] = READ_ALIGNED(X_VALUE, STAGING_LANES, X_TYPE, x + x_offset + MIN(first + index, last) * STAGING_LANES);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void store_tile(OUTPUT(Y, y), local const staged_vector_t *tile) {
#if WRITES_ELEMENTS
  const uindex_t first = (uindex_t)get_group_id(0) * TILE_VECTORS;
  barrier(CLK_LOCAL_MEM_FENCE);
  UNROLL for (uint i = 0; i < TILE_ITERATIONS; i++) {
    const uint index = i * GROUP_SIZE + get_local_id(0);
    if (index < TILE_VECTORS && first + index < TENSOR_VECTORS) {
      WRITE_ALIGNED(Y_TYPE, STAGING_LANES, y + y_offset + (first + index) * STAGING_LANES, tile[index]);
    }
  }
#endif
}
#endif

#endif
