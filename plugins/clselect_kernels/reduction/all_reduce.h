// Reduces a value across the work-items that share a task, in a fixed order. Each of them receives the result.
//
// Constants
//   WORK_ITEMS_PER_REDUCTION   the work-items that share a task, a power of two
//   RANK_STRIDE                the distance between their local ids: 1, or the number of tasks in the work-group
//   GROUP_SIZE                 the work-group size, a power of two
//
// Macros
//   ALL_REDUCE(type, COMBINE, value, scratch)
//       Updates the variable `value`, a VEC(type, STATE_LANES). `scratch` is local memory for GROUP_SIZE such values.
//       It may contain barriers, so every work-item of the work-group must execute it.
#ifndef CLSELECT_KERNELS_ALL_REDUCE_H
#define CLSELECT_KERNELS_ALL_REDUCE_H
#include "clselect/vector.h"

#define RANK_SPAN (RANK_STRIDE * WORK_ITEMS_PER_REDUCTION)
#define LOCAL_RADIX 8  // The values that a work-item combines between two barriers.

#if USE_INLINE_PTX && GROUP_SIZE >= 32
#define WARP_SIZE 32

// Returns the word of the work-item whose local id differs in the bit `distance`.
INLINE uint exchange_word(uint word, uint distance) {
  __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(word) : "r"(distance));
  return word;
}

#define REDUCE_WITHIN_WARP(type, COMBINE, value)                                                     \
  UNROLL for (uint distance_ = RANK_STRIDE; distance_ < MIN(RANK_SPAN, WARP_SIZE); distance_ *= 2) { \
    union {                                                                                          \
      VEC(type, STATE_LANES) vector;                                                                 \
      uint words[STATE_LANES * STATE_BITS / 32];                                                     \
    } other_;                                                                                        \
    other_.vector = value;                                                                           \
    UNROLL for (int i_ = 0; i_ < STATE_LANES * STATE_BITS / 32; i_++) {                              \
      other_.words[i_] = exchange_word(other_.words[i_], distance_);                                 \
    }                                                                                                \
    value = COMBINE(value, other_.vector);                                                           \
  }
#else
#define WARP_SIZE 1
#define REDUCE_WITHIN_WARP(type, COMBINE, value)
#endif

#if WORK_ITEMS_PER_REDUCTION > 1
#define ALL_REDUCE(type, COMBINE, value, scratch)                                                                \
  do {                                                                                                           \
    REDUCE_WITHIN_WARP(type, COMBINE, value)                                                                     \
    local VEC(type, STATE_LANES) *values_ = (local VEC(type, STATE_LANES) *)(scratch);                           \
    UNROLL for (uint distance_ = MAX(RANK_STRIDE, WARP_SIZE); distance_ < RANK_SPAN; distance_ *= LOCAL_RADIX) { \
      const uint radix_ = MIN(LOCAL_RADIX, RANK_SPAN / distance_);                                               \
      const uint first_ = (uint)get_local_id(0) & ~((radix_ - 1) * distance_);                                   \
      values_[get_local_id(0)] = value;                                                                          \
      barrier(CLK_LOCAL_MEM_FENCE);                                                                              \
      value = values_[first_];                                                                                   \
      UNROLL for (uint i_ = 1; i_ < LOCAL_RADIX; i_++) {                                                         \
        if (i_ < radix_) {                                                                                       \
          const VEC(type, STATE_LANES) other_ = values_[first_ + i_ * distance_];                                \
          value = COMBINE(value, other_);                                                                        \
        }                                                                                                        \
      }                                                                                                          \
      barrier(CLK_LOCAL_MEM_FENCE);                                                                              \
    }                                                                                                            \
  } while (0)
#else
#define ALL_REDUCE(type, COMBINE, value, scratch)
#endif

#define TASKS_PER_GROUP (GROUP_SIZE / WORK_ITEMS_PER_REDUCTION)

// Returns this work-item's index among those that share its task.
INLINE uint get_rank(void) {
  return (uint)get_local_id(0) / RANK_STRIDE % WORK_ITEMS_PER_REDUCTION;
}

// Returns the index of this work-item's task within the work-group.
INLINE uint get_local_task(void) {
  const uint local_id = get_local_id(0);
  return RANK_STRIDE == 1 ? local_id / WORK_ITEMS_PER_REDUCTION : local_id % RANK_STRIDE;
}

#endif
