// Kernels that measure a device's limits.
//
// TYPE, LANES        The vector type of the multiply-adds.
// GROUP_SIZE         The work-group size.
// ACCUMULATOR_COUNT  The number of independent multiply-adds in one iteration, which hides their latency.
// ITERATION_COUNT    The number of iterations of each work-item.
#include "clselect/vector.h"

kernel WORK_GROUP(GROUP_SIZE) void multiply_add(global TYPE *memory) {
  const VEC(TYPE, LANES) factor = memory[0];
  const VEC(TYPE, LANES) addend = memory[1];
  VEC(TYPE, LANES) accumulators[ACCUMULATOR_COUNT];
  UNROLL for (int i = 0; i < ACCUMULATOR_COUNT; i++) {
    accumulators[i] = get_global_id(0) + i;
  }
  UNROLL_BY(16) for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
    UNROLL for (int i = 0; i < ACCUMULATOR_COUNT; i++) {
      accumulators[i] = accumulators[i] * factor + addend;
    }
  }
  VEC(TYPE, LANES) total = 0;
  UNROLL for (int i = 0; i < ACCUMULATOR_COUNT; i++) {
    total += accumulators[i];
  }
  // The condition is false at run time. The store prevents dead-code elimination.
  if (memory[2] != 0) {
    VSTORE(LANES, memory, total);
  }
}

kernel void do_nothing(global TYPE *memory) {}
