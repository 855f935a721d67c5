// Converts the final state of a reduction to results.
//
// Constants
//   LAYER_FUNCTION     the operator and its function, such as REDUCE_MEAN. It selects RESULT_* or COEFFICIENTS_*.
//   REDUCTION_LENGTH   the elements of one reduction
//   QUOTIENT_TYPE      long or ulong: the type in which a mean of integers is divided
//   WRITES_ELEMENTS    whether y has a result for each element of x. Otherwise it has one for each reduction.
//   HAS_STATISTICS     whether the outputs mean and inv_std_dev exist
#ifndef CLSELECT_KERNELS_RESULTS_H
#define CLSELECT_KERNELS_RESULTS_H
#include "clselect/post_ops.h"
#include "state.h"

// ---- Reduce: the result of a state

#define RESULT_REDUCE_SUM(state) state.primary
#define RESULT_REDUCE_PROD(state) state.primary
#define RESULT_REDUCE_L1(state) state.primary
#define RESULT_REDUCE_SUM_SQUARE(state) state.primary
#define RESULT_REDUCE_MAX(state) state.primary
#define RESULT_REDUCE_MIN(state) state.primary
#define RESULT_REDUCE_ARGMAX(state) state.secondary
#define RESULT_REDUCE_ARGMIN(state) state.secondary
#define RESULT_REDUCE_L2(state) sqrt(state.primary)
#define RESULT_REDUCE_LOG_SUM(state) log(state.primary)
#define RESULT_REDUCE_LOG_SUM_EXP(state) (isinf(state.primary) ? state.primary : state.primary + log(state.secondary))
#if INTEGER_SUM
#define RESULT_REDUCE_MEAN(state) (AS(QUOTIENT_TYPE, STATE_LANES, state.primary) / (QUOTIENT_TYPE)MAX(REDUCTION_LENGTH, 1))
#else
#define RESULT_REDUCE_MEAN(state) (state.primary / (STATE_TYPE)REDUCTION_LENGTH)
#endif

// ---- Normalization and Softmax: the coefficients that all elements of a reduction share

#if WRITES_ELEMENTS
// The result for x is `(x - center - offset) * factor`, or `exp(x - center) * factor` for softmax.
typedef struct {
  statistic_t center;
  statistic_t offset;
  statistic_t factor;
} Coefficients;

#define EPSILON ((statistic_t)SCALAR_PARAMETER(REAL_TYPE, ROW_EPSILON))
#define AVERAGE(sum) ((sum) / (STATE_TYPE)REDUCTION_LENGTH)

INLINE statistic_t invert_norm(statistic_t norm, statistic_t epsilon) {
  const statistic_t zero = 0;
  const statistic_t divisor = COMBINE_MAX(epsilon, norm);
  return divisor == zero ? zero : 1 / divisor;
}

#if SECONDARY == SECONDARY_MOMENTS
INLINE statistic_t get_variance(State state) {
  const statistic_t zero = 0;
  const statistic_t variance = AVERAGE(state.secondary - state.deviation * AVERAGE(state.deviation));
  return COMBINE_MAX(zero, variance);
}
#endif

#define COEFFICIENTS_NORMALIZATION_STANDARDIZE(state) \
  {state.primary, AVERAGE(state.deviation), 1 / sqrt(get_variance(state) + EPSILON)}
#define COEFFICIENTS_NORMALIZATION_MEAN_VARIANCE(state) \
  {state.primary, AVERAGE(state.deviation), 1 / (sqrt(get_variance(state)) + EPSILON)}
#define COEFFICIENTS_NORMALIZATION_RMS(state) {zero, zero, 1 / sqrt(AVERAGE(state.primary) + EPSILON)}
#define COEFFICIENTS_NORMALIZATION_L1(state) {zero, zero, invert_norm(state.primary, EPSILON)}
#define COEFFICIENTS_NORMALIZATION_L2(state) {zero, zero, invert_norm(sqrt(state.primary), EPSILON)}
#define COEFFICIENTS_SOFTMAX_SOFTMAX(state) {state.primary, zero, 1 / state.secondary}
#define COEFFICIENTS_SOFTMAX_LOG_SOFTMAX(state) {state.primary, log(state.secondary), zero + 1}
#define COEFFICIENTS_SOFTMAX_HARDMAX(state) {zero, zero, zero}

INLINE Coefficients compute_coefficients(OPERAND_PARAMETERS, State state) {
  const statistic_t zero = 0;
  const Coefficients coefficients = CAT(COEFFICIENTS_, LAYER_FUNCTION)(state);
  return coefficients;
}
#endif

// ---- The outputs that have one element for each reduction

#define STORE_PER_REDUCTION(T, name, value)                                                                        \
  STORE_RUN(T##_VALUE, STATE_LANES, T##_TYPE, name + name##_offset + LOCATE(kept, T##_KEPT), T##_STEP, lane_count, \
            T##_LANES, CONVERT(T##_VALUE, STATE_LANES, value))

// Stores them for `lane_count` reductions from the index `kept`.
INLINE void store_reduction_outputs(OPERAND_PARAMETERS, uindex_t kept, int lane_count, State state) {
#if !WRITES_ELEMENTS
  STORE_PER_REDUCTION(Y, y, CAT(RESULT_, LAYER_FUNCTION)(state));
#elif HAS_STATISTICS
  const Coefficients coefficients = compute_coefficients(OPERAND_ARGUMENTS, state);
  const statistic_t center = coefficients.center;
  STORE_PER_REDUCTION(MEAN, mean, isinf(center) ? center : center + coefficients.offset);
  STORE_PER_REDUCTION(INV_STD_DEV, inv_std_dev, coefficients.factor);
#endif
}

#endif
