// Reductions across the work-items of a work-group, through local memory. The order of operations is fixed, so results
// are reproducible. All of them contain barriers: every work-item of the work-group must execute them.
//
// A work-group may run several independent reductions. `rank` is a work-item's index within its own reduction.
//
// Constants, supplied by the kernel's dispatch data
//   WORK_ITEMS_PER_REDUCTION   a power of two; if it is 1, the tree reductions compile to nothing
//
// Macros
//   TREE_REDUCE(rank, distance, publish, combine)
//       Reduces any per-work-item state, such as a vector or a (value, index) pair. Rank 0 receives the result.
//       The statement `publish` stores this work-item's state in its own element of local memory. The statement
//       `combine` merges in the state that rank + distance published. The macro declares `uint distance`.
//   SUM_PARTIAL_ROWS(totals, partials, column_count, local_id, group_size)
//       Sets totals[column] to the sum over all ranks of partials[rank][column]; both are in local memory. One
//       work-item sums each column serially, which takes two barriers however many columns there are.
#ifndef CLSELECT_KERNELS_WORK_GROUP_REDUCTION_H
#define CLSELECT_KERNELS_WORK_GROUP_REDUCTION_H
#include "clselect/vector.h"

// Each step halves the active ranks: the upper half publishes and the lower half combines. A rank publishes at most
// once, so one barrier per step is sufficient.
#define TREE_REDUCE(rank, distance, publish, combine)                           \
  for (uint distance = WORK_ITEMS_PER_REDUCTION / 2; distance; distance /= 2) { \
    if ((rank) >= distance && (rank) < 2 * distance) {                          \
      publish;                                                                  \
    }                                                                           \
    barrier(CLK_LOCAL_MEM_FENCE);                                               \
    if ((rank) < distance) {                                                    \
      combine;                                                                  \
    }                                                                           \
  }

#define SUM_PARTIAL_ROWS(totals, partials, column_count, local_id, group_size)           \
  do {                                                                                   \
    barrier(CLK_LOCAL_MEM_FENCE);                                                        \
    for (uint column_ = (local_id); column_ < (column_count); column_ += (group_size)) { \
      SUM_TYPE total_ = 0;                                                               \
      UNROLL_ON_GPU for (int rank_ = 0; rank_ < WORK_ITEMS_PER_REDUCTION; rank_++) {     \
        total_ += (partials)[rank_][column_];                                            \
      }                                                                                  \
      (totals)[column_] = total_;                                                        \
    }                                                                                    \
    barrier(CLK_LOCAL_MEM_FENCE);                                                        \
  } while (0)

#endif
