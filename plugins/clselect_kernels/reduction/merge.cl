// Merges the partial states that `reduce_chunks` of kernel.cl stored, in a fixed order and in the same two phases.
//
// Layout: a task is one reduction of the layer. It has a partial state for each chunk and each of DEFERRED_LENGTH
// adjacent kept indices. The merged state goes to all of those indices.
// Tiling: WORK_ITEMS_PER_REDUCTION work-items take interleaved partial states. Each sums blocks of BLOCK_LENGTH states
// and then the blocks, which bounds the rounding error.
#include "clselect/items.h"
#include "all_reduce.h"
#include "chunks.h"
#include "results.h"

#define PARTIAL_COUNT ((uindex_t)CHUNK_COUNT * DEFERRED_LENGTH)
#define BLOCK_SPAN (BLOCK_LENGTH * WORK_ITEMS_PER_REDUCTION)

// Sets the variable `total` to the combination of `term`, an expression of the State `partial` and its `length`.
#define MERGE_FIELD(total, type, COMBINE, identity, term)                              \
  total = (type)(identity);                                                            \
  for (uindex_t block = 0; block < PARTIAL_COUNT; block += BLOCK_SPAN) {               \
    type block_total = (type)(identity);                                               \
    UNROLL_BY(4) for (uint i = 0; i < BLOCK_LENGTH; i++) {                             \
      const uindex_t index = block + i * WORK_ITEMS_PER_REDUCTION + get_rank();        \
      const uindex_t chunk = MIN(index, PARTIAL_COUNT - 1) / DEFERRED_LENGTH;          \
      const uindex_t column = kept + index % DEFERRED_LENGTH;                          \
      const State partial = load_state(states, FIRST_PARTIAL_SLOT + chunk, column, 1); \
      const STATE_TYPE length = get_chunk_length(chunk);                               \
      const type value = index < PARTIAL_COUNT ? (term) : (type)(identity);            \
      block_total = COMBINE(block_total, value);                                       \
    }                                                                                  \
    total = COMBINE(total, block_total);                                               \
  }                                                                                    \
  ALL_REDUCE(type, COMBINE, total, scratch)

INLINE State merge_partial_states(global const STATE_TYPE *states, uindex_t kept, local statistic_t *scratch) {
  State state = {0, 0, 0};
#if SECONDARY == SECONDARY_MOMENTS
  // Moving the center of a chunk by `distance` adds distance * length to its deviation.
#define DISTANCE (partial.primary - state.primary)
  MERGE_FIELD(state.primary, STATE_TYPE, COMBINE_SUM, 0, partial.primary * (length / REDUCTION_LENGTH));
  MERGE_FIELD(state.deviation, STATE_TYPE, COMBINE_SUM, 0, partial.deviation + DISTANCE * length);
  MERGE_FIELD(state.secondary, STATE_TYPE, COMBINE_SUM, 0,
              partial.secondary + DISTANCE * (2 * partial.deviation + DISTANCE * length));
#else
  MERGE_FIELD(state.primary, STATE_TYPE, COMBINE_PRIMARY, PRIMARY_IDENTITY, partial.primary);
#endif
#if SECONDARY == SECONDARY_EXPONENTIALS
  MERGE_FIELD(state.secondary, STATE_TYPE, COMBINE_SUM, 0, partial.secondary * exp(partial.primary - state.primary));
#elif SECONDARY == SECONDARY_INDEX
  MERGE_FIELD(state.secondary, MASK_TYPE, COMBINE_SECONDARY, SECONDARY_IDENTITY,
              IS_EXTREMUM(partial.primary, state.primary) ? partial.secondary : SECONDARY_IDENTITY);
#endif
  return state;
}

INLINE void merge_task(OPERAND_PARAMETERS, global STATE_TYPE *states, uindex_t task, local statistic_t *scratch) {
  const uindex_t kept = MIN(task, TASK_COUNT - 1) * DEFERRED_LENGTH;
  const State state = merge_partial_states(states, kept, scratch);
  if (task < TASK_COUNT && get_rank() == 0) {
    store_reduction_outputs(OPERAND_ARGUMENTS, kept, 1, state);
  }
  if (WRITES_ELEMENTS && task < TASK_COUNT) {
    for (uint i = get_rank(); i < DEFERRED_LENGTH; i += WORK_ITEMS_PER_REDUCTION) {
      store_state(states, MERGED_SLOT, kept + i, 1, state);
    }
  }
}

kernel WORK_GROUP(GROUP_SIZE) void merge_states(OPERAND_PARAMETERS, global STATE_TYPE *states) {
#if ON_CPU
  FOR_EACH_ITEM(task) {
    merge_task(OPERAND_ARGUMENTS, states, task, 0);
  }
#else
  local statistic_t scratch[GROUP_SIZE];
  merge_task(OPERAND_ARGUMENTS, states, (uindex_t)get_group_id(0) * TASKS_PER_GROUP + get_local_task(), scratch);
#endif
}
