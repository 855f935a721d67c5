// Reduces x over some axes. Reduce stores the statistics; Normalization and Softmax apply them to each element.
//
// Layout: any strided views. The kept and the reduced axes are each ordered as in the memory of x, and indexed in
// row-major order. Vectors run along the innermost axes, within segments in which every operand has a constant stride.
//
//   REDUCES_ROWS: the innermost axis is reduced         otherwise: it is kept
//
//             step 0  step 1  step 2                              task 0  task 1  task 2
//     task 0  [....]  [....]  [..]                        step 0  [....]  [....]  [..]
//     task 1  [....]  [....]  [..]                        step 1  [....]  [....]  [..]
//
// Tiling: the steps of a task are divided into chunks. WORK_ITEMS_PER_REDUCTION work-items take interleaved steps of a
// chunk and hold them in private memory, so with one chunk each element is read once. With NEEDS_MERGE, `reduce_chunks`
// stores partial states, merge.cl combines them, and `apply_states` reads x again.
//
// Constants, in addition to those of the headers
//   LANES, SEGMENT_LENGTH         the elements of a step, and of a segment
//   TASK_COUNT, STEP_COUNT        the number of tasks, and of steps in each
//   CHUNK_COUNT, CHUNK_STEPS      the chunks of a task, and the steps in each
//   STEPS_PER_WORK_ITEM           CHUNK_STEPS / WORK_ITEMS_PER_REDUCTION
//   <T>_KEPT, <T>_REDUCED         an operand's index maps over the kept and over the reduced axes
//   <T>_STEP, <T>_LANES           its stride within a segment, and its widest aligned vector
//   IS_SOFTMAX                    whether the results are normalized exponentials
//   OPERAND_PARAMETERS            declares the operands, and the epilogue table if HAS_EPILOGUE
//   OPERAND_ARGUMENTS             passes them on
#include "clselect/items.h"
#include "all_reduce.h"
#include "chunks.h"
#include "results.h"
#include "staging.h"
#if HAS_EPILOGUE
#include "clselect/epilogue.h"
#endif
#if SECONDARY == SECONDARY_EXPONENTIALS
#include "clselect/math.h"
#endif

#if NEEDS_MERGE
#define STATES_PARAMETER , global STATE_TYPE *states
#define STATES_ARGUMENT , states
#else
#define STATES_PARAMETER
#define STATES_ARGUMENT
#endif

#define HOLDS_VALUES (SECONDARY != SECONDARY_NONE || (WRITES_ELEMENTS && !NEEDS_MERGE))

typedef VEC(MASK_TYPE, LANES) mask_t;
typedef VEC(SECONDARY_TYPE, LANES) secondary_vector_t;

// ---- Tasks and steps. One that is out of range repeats the last one, so that every load is unconditional.

typedef struct {
  uindex_t kept;  // The index of the first reduction.
  uindex_t chunk;
  bool is_valid;
  bool is_tail;
} Task;

typedef struct {
  uindex_t reduced;  // The index of the first element within the reduction.
  bool is_valid;
  bool is_tail;
} Step;

INLINE Task get_task(uindex_t item) {
  Task task;
  task.is_valid = item < (uindex_t)TASK_COUNT * CHUNK_COUNT;
  item = task.is_valid ? item : (uindex_t)TASK_COUNT * CHUNK_COUNT - 1;
  const uindex_t index = CHUNK_COUNT > 1 ? item % TASK_COUNT : item;
  task.chunk = CHUNK_COUNT > 1 ? item / TASK_COUNT : 0;
  task.kept = REDUCES_ROWS ? index : get_first_element(index);
  task.is_tail = !REDUCES_ROWS && is_tail_vector(index);
  return task;
}

INLINE Step get_step(Task task, uint iteration) {
  Step step;
  uindex_t index = task.chunk * CHUNK_STEPS + iteration * WORK_ITEMS_PER_REDUCTION + get_rank();
  const uindex_t max_end = (uindex_t)(CHUNK_COUNT - 1) * CHUNK_STEPS + (iteration + 1) * WORK_ITEMS_PER_REDUCTION;
  step.is_valid = max_end <= STEP_COUNT || index < STEP_COUNT;  // The first test is constant in an unrolled loop.
  index = step.is_valid ? index : STEP_COUNT - 1;
  step.reduced = REDUCES_ROWS ? get_first_element(index) : index;
  step.is_tail = REDUCES_ROWS ? is_tail_vector(index) : task.is_tail;
  return step;
}

#define FOR_EACH_STEP(iteration) UNROLL_ON_GPU for (uint iteration = 0; iteration < STEPS_PER_WORK_ITEM; iteration++)

// Statistics accumulate in two levels, within blocks of steps and then across them, which bounds the rounding error.
#define BLOCK_STEPS 32
#define FOR_EACH_BLOCK(block) \
  UNROLL_ON_GPU for (uint block = 0; STEP_COUNT > 0 && block < STEPS_PER_WORK_ITEM; block += BLOCK_STEPS)
#define FOR_EACH_STEP_IN_BLOCK(iteration, block) \
  UNROLL_ON_GPU for (uint iteration = block; iteration < MIN(block + BLOCK_STEPS, STEPS_PER_WORK_ITEM); iteration++)

// ---- Memory access for the variables `task` and `step`

#define ADDRESS(T, name) (name + name##_offset + (LOCATE(task.kept, T##_KEPT) + LOCATE(step.reduced, T##_REDUCED)))

#define LOAD_STEP(result, T, name)                                                                 \
  if (T##_STEP == 0) {                                                                             \
    result = READ(X_VALUE, 1, T##_TYPE, ADDRESS(T, name));                                         \
  } else if (step.is_tail) {                                                                       \
    LOAD_RUN(result, X_VALUE, LANES, T##_TYPE, ADDRESS(T, name), T##_STEP, TAIL_LANES, T##_LANES); \
  } else {                                                                                         \
    LOAD_RUN(result, X_VALUE, LANES, T##_TYPE, ADDRESS(T, name), T##_STEP, LANES, T##_LANES);      \
  }

INLINE VEC(X_VALUE, LANES) load_x(OPERAND_PARAMETERS, Task task, Step step, local X_VALUE *tile) {
  VEC(X_VALUE, LANES) value;
#if STAGING_LANES
  value = *get_staged_element(tile, step.reduced);
#else
  LOAD_STEP(value, X, x)
#endif
  return value;
}

// ---- Statistics

constant MASK_TYPE LANE_INDICES[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

// Sets the lanes of the variable `value` that are no part of the reduction to `identity`.
#define MASK_LANES(value, identity)                                             \
  if (!step.is_valid) {                                                         \
    value = identity;                                                           \
  } else if (REDUCES_ROWS && step.is_tail) {                                    \
    value = VLOAD(LANES, LANE_INDICES) < (mask_t)TAIL_LANES ? value : identity; \
  }

// Defines <name><lanes>, which combines the lanes of a vector.
#define DEFINE_FOLD(name, type, COMBINE, lanes, half_lanes)    \
  INLINE type CAT(name, lanes)(VEC(type, lanes) value) {       \
    return CAT(name, half_lanes)(COMBINE(value.lo, value.hi)); \
  }
#define DEFINE_FOLDS(name, type, COMBINE) \
  INLINE type CAT(name, 1)(type value) {  \
    return value;                         \
  }                                       \
  DEFINE_FOLD(name, type, COMBINE, 2, 1)  \
  DEFINE_FOLD(name, type, COMBINE, 4, 2)  \
  DEFINE_FOLD(name, type, COMBINE, 8, 4)  \
  DEFINE_FOLD(name, type, COMBINE, 16, 8)
DEFINE_FOLDS(fold_primary, STATE_TYPE, COMBINE_PRIMARY)
DEFINE_FOLDS(fold_secondary, SECONDARY_TYPE, COMBINE_SECONDARY)

#if REDUCES_ROWS
#define FOLD(name, value) CAT(name, LANES)(value)
#else
#define FOLD(name, value) (value)
#endif

// Returns the index of each lane's element within its reduction.
INLINE mask_t get_reduced_indices(Step step) {
  const mask_t first = (MASK_TYPE)step.reduced;
  return REDUCES_ROWS ? first + VLOAD(LANES, LANE_INDICES) : first;
}

// Loads this work-item's steps into `values`, and returns the chunk's primary statistic.
INLINE statistic_t reduce_primary(OPERAND_PARAMETERS, Task task, vector_t *values, local X_VALUE *tile,
                                  local statistic_t *scratch) {
  const vector_t identity = (STATE_TYPE)(PRIMARY_IDENTITY);
  vector_t total = identity;
  FOR_EACH_BLOCK(block) {
    vector_t block_total = identity;
    FOR_EACH_STEP_IN_BLOCK(i, block) {
      const Step step = get_step(task, i);
      const VEC(X_VALUE, LANES) value = load_x(OPERAND_ARGUMENTS, task, step, tile);
      if (HOLDS_VALUES) {
        values[i] = TERM_VALUE(value);
      }
      vector_t term = TERM(value);
      MASK_LANES(term, identity)
      block_total = COMBINE_PRIMARY(block_total, term);
    }
    total = block ? COMBINE_PRIMARY(total, block_total) : block_total;
  }
  statistic_t primary = FOLD(fold_primary, total);
  ALL_REDUCE(STATE_TYPE, COMBINE_PRIMARY, primary, scratch);
  return SECONDARY == SECONDARY_MOMENTS ? primary / (STATE_TYPE)get_chunk_length(task.chunk) : primary;
}

#if SECONDARY != SECONDARY_NONE
// Returns a step's term of the secondary statistic, or for MOMENTS its deviation.
INLINE secondary_vector_t compute_secondary_term(Step step, vector_t value, vector_t primary) {
#if SECONDARY == SECONDARY_INDEX
  return IS_EXTREMUM(value, primary) ? get_reduced_indices(step) : (secondary_vector_t)SECONDARY_IDENTITY;
#elif SECONDARY == SECONDARY_EXPONENTIALS
  return EXP(STATE_TYPE, LANES, value - primary);
#else
  return value - primary;
#endif
}
#endif

// Returns the chunk's state. Softmax replaces `values` by their exponentials.
INLINE State reduce_secondary(Task task, vector_t *values, statistic_t primary, local statistic_t *scratch) {
  State state = {primary, (VEC(SECONDARY_TYPE, STATE_LANES))0, (statistic_t)0};
#if SECONDARY != SECONDARY_NONE
  const secondary_vector_t identity = (SECONDARY_TYPE)SECONDARY_IDENTITY;
  secondary_vector_t total = identity;
  vector_t deviation = 0;
  FOR_EACH_BLOCK(block) {
    secondary_vector_t block_total = identity;
    FOR_EACH_STEP_IN_BLOCK(i, block) {
      const Step step = get_step(task, i);
      secondary_vector_t term = compute_secondary_term(step, values[i], (vector_t)primary);
#if IS_SOFTMAX
      values[i] = term;
#endif
      MASK_LANES(term, identity)
#if SECONDARY == SECONDARY_MOMENTS
      deviation += term;
      block_total += term * term;
#else
      block_total = COMBINE_SECONDARY(block_total, term);
#endif
    }
    total = block ? COMBINE_SECONDARY(total, block_total) : block_total;
  }
  state.secondary = FOLD(fold_secondary, total);
  ALL_REDUCE(SECONDARY_TYPE, COMBINE_SECONDARY, state.secondary, scratch);
  if (SECONDARY == SECONDARY_MOMENTS) {
    state.deviation = FOLD(fold_primary, deviation);
    ALL_REDUCE(STATE_TYPE, COMBINE_SUM, state.deviation, scratch);
  }
#endif
  return state;
}

// ---- Results for each element

#if WRITES_ELEMENTS
// Applies the scale, the shift and the epilogue of a Normalization.
INLINE vector_t apply_affine_and_epilogue(OPERAND_PARAMETERS, Task task, Step step, vector_t value) {
  vector_t operand = 0;
#if HAS_SCALE
  LOAD_STEP(operand, SCALE, scale)
  value *= operand;
#endif
#if HAS_SHIFT
  LOAD_STEP(operand, SHIFT, shift)
  value += operand;
#endif
#if HAS_RESIDUAL
  LOAD_STEP(operand, RESIDUAL, residual)
#endif
#if HAS_EPILOGUE
  const index_t channel = LOCATE(task.kept, CHANNEL_KEPT) + LOCATE(step.reduced, CHANNEL_REDUCED);
  value = EPILOGUE_WITH(CHANNEL_STEP ? ADJACENT_CHANNELS : ONE_CHANNEL, LANES, value, channel, operand);
#endif
  return value;
}

INLINE void store_y(OPERAND_PARAMETERS, Task task, Step step, vector_t value, local X_VALUE *tile) {
  if (!task.is_valid || !step.is_valid) {
    return;
  }
#if STAGING_LANES
  *get_staged_element(tile, step.reduced) = value;
#else
  if (step.is_tail) {
    STORE_RUN(Y_VALUE, LANES, Y_TYPE, ADDRESS(Y, y), Y_STEP, TAIL_LANES, Y_LANES, value);
  } else {
    STORE_RUN(Y_VALUE, LANES, Y_TYPE, ADDRESS(Y, y), Y_STEP, LANES, Y_LANES, value);
  }
#endif
}

// Writes the results for `values`, which for softmax are the exponentials.
INLINE void write_elements(OPERAND_PARAMETERS, Task task, const vector_t *values, State state, local X_VALUE *tile) {
  const Coefficients coefficients = compute_coefficients(OPERAND_ARGUMENTS, state);
  FOR_EACH_STEP(i) {
    const Step step = get_step(task, i);
#if SECONDARY == SECONDARY_INDEX
    const vector_t value = get_reduced_indices(step) == (mask_t)state.secondary ? (vector_t)1 : (vector_t)0;
#elif IS_SOFTMAX
    const vector_t value = values[i] * coefficients.factor;
#else
    const vector_t value = (values[i] - coefficients.center - coefficients.offset) * coefficients.factor;
#endif
    store_y(OPERAND_ARGUMENTS, task, step, apply_affine_and_epilogue(OPERAND_ARGUMENTS, task, step, value), tile);
  }
}
#endif

// ---- Entry points

INLINE int get_state_lane_count(Task task) {
  return task.is_tail ? TAIL_LANES : STATE_LANES;
}

INLINE void reduce_chunk(OPERAND_PARAMETERS STATES_PARAMETER, Task task, local X_VALUE *tile,
                         local statistic_t *scratch) {
  vector_t values[HOLDS_VALUES ? STEPS_PER_WORK_ITEM : 1];
  const statistic_t primary = reduce_primary(OPERAND_ARGUMENTS, task, values, tile, scratch);
  const State state = reduce_secondary(task, values, primary, scratch);
  if (task.is_valid && get_rank() == 0) {
#if NEEDS_MERGE
    store_state(states, FIRST_PARTIAL_SLOT + task.chunk, task.kept, get_state_lane_count(task), state);
#else
    store_reduction_outputs(OPERAND_ARGUMENTS, task.kept, get_state_lane_count(task), state);
#endif
  }
#if WRITES_ELEMENTS && !NEEDS_MERGE
  write_elements(OPERAND_ARGUMENTS, task, values, state, tile);
#endif
}

kernel WORK_GROUP(GROUP_SIZE) void reduce_chunks(OPERAND_PARAMETERS STATES_PARAMETER) {
#if ON_CPU
  FOR_EACH_ITEM(item) {
    reduce_chunk(OPERAND_ARGUMENTS STATES_ARGUMENT, get_task(item), 0, 0);
  }
#else
  local statistic_t scratch[GROUP_SIZE];
  const Task task = get_task((uindex_t)get_group_id(0) * TASKS_PER_GROUP + get_local_task());
#if STAGING_LANES
  local staged_vector_t tile[TILE_ITERATIONS * GROUP_SIZE];
  load_tile(x, x_offset, tile);
  reduce_chunk(OPERAND_ARGUMENTS, task, (local X_VALUE *)tile, scratch);
  store_tile(y, y_offset, tile);
#else
  reduce_chunk(OPERAND_ARGUMENTS STATES_ARGUMENT, task, 0, scratch);
#endif
#endif
}

#if WRITES_ELEMENTS && NEEDS_MERGE
INLINE void apply_state(OPERAND_PARAMETERS STATES_PARAMETER, Task task) {
  const State state = load_state(states, MERGED_SLOT, task.kept, get_state_lane_count(task));
  vector_t values[STEPS_PER_WORK_ITEM];
  FOR_EACH_STEP(i) {
    values[i] = load_x(OPERAND_ARGUMENTS, task, get_step(task, i), 0);
#if IS_SOFTMAX
    values[i] = EXP(STATE_TYPE, LANES, values[i] - state.primary);
#endif
  }
  write_elements(OPERAND_ARGUMENTS, task, values, state, 0);
}

kernel WORK_GROUP(GROUP_SIZE) void apply_states(OPERAND_PARAMETERS STATES_PARAMETER) {
#if ON_CPU
  FOR_EACH_ITEM(item) {
    apply_state(OPERAND_ARGUMENTS, states, get_task(item));
  }
#else
  // In reverse order, the first work-groups find the elements that `reduce_chunks` read last in the cache.
  const uindex_t group = get_num_groups(0) - 1 - get_group_id(0);
  apply_state(OPERAND_ARGUMENTS, states, get_task(group * TASKS_PER_GROUP + get_local_task()));
#endif
}
#endif
