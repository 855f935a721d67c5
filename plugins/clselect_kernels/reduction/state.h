// The state of a reduction, which takes up to two phases. The second measures the elements relative to the first.
//
//   SECONDARY     primary                                  secondary                  deviation
//   NONE          the combination of TERM(x)
//   INDEX         the extremum                             its first or last index
//   EXPONENTIALS  the maximum                              sum(exp(x - primary))
//   MOMENTS       the mean, with its rounding error        sum((x - primary)^2)       sum(x - primary)
//
// The deviation corrects the mean and the variance, so that a mean far larger than the spread costs no accuracy.
//
// Constants
//   STATE_TYPE, STATE_BITS             the type of the statistics, and its size
//   MASK_TYPE                          the signed integer type of that size
//   STATE_LANES                        the reductions in one state
//   STATE_FIELD_COUNT                  the number of fields that are used
//   COMBINE_PRIMARY, TERM, SECONDARY   one each of the COMBINE_*, TERM_* and SECONDARY_* macros
//   PRIMARY_IDENTITY                   the primary statistic of no elements
//   LAST_INDEX                         whether the last of equal extrema is chosen
//   KEPT_COUNT                         the number of reductions.
#ifndef CLSELECT_KERNELS_STATE_H
#define CLSELECT_KERNELS_STATE_H
#include "clselect/tensor.h"

#define SECONDARY_NONE 0
#define SECONDARY_INDEX 1
#define SECONDARY_EXPONENTIALS 2
#define SECONDARY_MOMENTS 3

#define COMBINE_SUM(a, b) ((a) + (b))
#define COMBINE_PRODUCT(a, b) ((a) * (b))
#define COMBINE_MAX(a, b) ((b) > (a) || (b) != (b) ? (b) : (a))
#define COMBINE_MIN(a, b) ((b) < (a) || (b) != (b) ? (b) : (a))
#define COMBINE_MAX_NUMBER(a, b) ((b) > (a) ? (b) : (a))  // Ignores a NaN in b.

#define TERM_VALUE(x) CONVERT(STATE_TYPE, LANES, x)
#define TERM_SQUARE(x) (TERM_VALUE(x) * TERM_VALUE(x))
#if INTEGER_SUM
#define TERM_MAGNITUDE(x) TERM_VALUE(abs(x))
#else
#define TERM_MAGNITUDE(x) fabs(x)
#endif

#if SECONDARY != SECONDARY_INDEX
#define SECONDARY_TYPE STATE_TYPE
#define COMBINE_SECONDARY COMBINE_SUM
#define SECONDARY_IDENTITY 0
#elif LAST_INDEX
#define SECONDARY_TYPE MASK_TYPE
#define COMBINE_SECONDARY COMBINE_MAX
#define SECONDARY_IDENTITY -1
#else
#define SECONDARY_TYPE MASK_TYPE
#define COMBINE_SECONDARY COMBINE_MIN
#define SECONDARY_IDENTITY INT_MAX
#endif

// A NaN is always the extremum of its reduction.
#define IS_EXTREMUM(value, extremum) ((value) == (extremum) || (value) != (value))

typedef VEC(STATE_TYPE, STATE_LANES) statistic_t;
typedef VEC(STATE_TYPE, LANES) vector_t;

typedef struct {
  statistic_t primary;
  VEC(SECONDARY_TYPE, STATE_LANES) secondary;
  statistic_t deviation;
} State;

// The buffer of states is [slot][field][KEPT_COUNT]. It holds the merged states, and then those of each chunk.
#define MERGED_SLOT 0
#define FIRST_PARTIAL_SLOT 1
#define STATE_FIELD(states, slot, field, kept) \
  ((states) + ((index_t)(slot) * STATE_FIELD_COUNT + (field)) * KEPT_COUNT + (kept))
#define LOAD_STATE_FIELD(result, field) \
  LOAD_RUN(result, STATE_TYPE, STATE_LANES, STATE_TYPE, STATE_FIELD(states, slot, field, kept), 1, lane_count, 0)
#define STORE_STATE_FIELD(field, value) \
  STORE_RUN(STATE_TYPE, STATE_LANES, STATE_TYPE, STATE_FIELD(states, slot, field, kept), 1, lane_count, 0, value)

// Returns the state in one slot, for `lane_count` reductions from the index `kept`.
INLINE State load_state(global const STATE_TYPE *states, index_t slot, index_t kept, int lane_count) {
  State state;
  statistic_t secondary = 0;
  state.deviation = 0;
  LOAD_STATE_FIELD(state.primary, 0);
  if (STATE_FIELD_COUNT > 1) {
    LOAD_STATE_FIELD(secondary, 1);
  }
  if (STATE_FIELD_COUNT > 2) {
    LOAD_STATE_FIELD(state.deviation, 2);
  }
  state.secondary = AS(SECONDARY_TYPE, STATE_LANES, secondary);
  return state;
}

INLINE void store_state(global STATE_TYPE *states, index_t slot, index_t kept, int lane_count, State state) {
  STORE_STATE_FIELD(0, state.primary);
  if (STATE_FIELD_COUNT > 1) {
    STORE_STATE_FIELD(1, AS(STATE_TYPE, STATE_LANES, state.secondary));
  }
  if (STATE_FIELD_COUNT > 2) {
    STORE_STATE_FIELD(2, state.deviation);
  }
}

#endif
