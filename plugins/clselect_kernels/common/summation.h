// Kahan summation, whose rounding error does not grow with the number of terms. Integer sums are exact.
//
//   KahanSum sum = {0, 0};
//   kahan_add(&sum, term);   // sum.value is the result
#ifndef CLSELECT_KERNELS_SUMMATION_H
#define CLSELECT_KERNELS_SUMMATION_H
#include "clselect/epilogue.h"

typedef struct {
  SUM_TYPE value;
  SUM_TYPE compensation;  // The rounding error of the last addition.
} KahanSum;

INLINE void kahan_add(KahanSum *sum, SUM_TYPE term) {
#if INTEGER_SUM
  sum->value += term;
#else
  const SUM_TYPE corrected_term = term - sum->compensation;
  const SUM_TYPE new_value = sum->value + corrected_term;
  // The compensation of an infinite sum would be inf - inf, which would turn the sum into NaN.
  sum->compensation = isfinite(new_value) ? new_value - sum->value - corrected_term : 0;
  sum->value = new_value;
#endif
}

#endif
