// The loop over independent items, for a kernel that is launched by clselect.launch_items.
//
// Macros
//   FOR_EACH_ITEM(item) { ... }   runs the body for each item of this work-item; declares `uindex_t item`
//
// Constants, supplied by launch_items
//   ITEMS        the total number of items
//   ITEM_RUN   consecutive items that one work-item processes; 1 on a GPU
//   GROUP_SIZE   the work-group size; 1 on a CPU
//
// Example
//   kernel WORK_GROUP(GROUP_SIZE) void fill(global float *y) {
//     FOR_EACH_ITEM(item) {
//       y[item] = 0;
//     }
//   }
#ifndef CLSELECT_ITEMS_H
#define CLSELECT_ITEMS_H
#include "clselect/vector.h"

#define FOR_EACH_ITEM(item)                                                   \
  NO_UNROLL for (uindex_t item = get_global_id(0) * ITEM_RUN, iteration_ = 0; \
                 iteration_ < ITEM_RUN && item < ITEMS; item++, iteration_++)

#endif
