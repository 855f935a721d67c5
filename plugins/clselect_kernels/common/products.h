// The multiply-add of convolution and GEMM for every number format, and GEMM's alpha and beta.
//
// Constants, supplied by the selector
//   HAS_ZERO_POINTS    whether the layer has affine quantization
//   FRACTION_BITS      the position of the binary point, for fixed-point layers
//   HAS_C, HAS_ALPHA   whether a GEMM adds beta * c, and whether it scales by alpha; 0 for other operators
//
// Macros. All but MULTIPLY_ADD and C_ARG read the kernel argument `epilogue`.
//   X_ZERO                            the input's zero point, or 0
//   X_ZERO_WORD                       the input's zero point in each byte of a 32-bit word, or 0
//   W_ZERO(lanes, channel)            the weights' zero points for `lanes` output channels from `channel`, or 0
//   MULTIPLY_ADD(accumulator, a, b)   returns accumulator + a * b, for scalars or vectors
//   C_ARG                             ", c, c_offset" in a kernel's parameter list if HAS_C, otherwise empty
//   TIMES_ALPHA(accumulator)          returns alpha * accumulator
//   TIMES_BETA(c)                     returns beta * c
#ifndef CLSELECT_KERNELS_PRODUCTS_H
#define CLSELECT_KERNELS_PRODUCTS_H
#include "clselect/epilogue.h"

#if HAS_ZERO_POINTS
#define X_ZERO (*TABLE_ROW(ROW_X_ZERO))
#define W_ZERO(lanes, channel) VLOAD(lanes, TABLE_ROW(ROW_W_ZERO) + (channel))
#else
#define X_ZERO 0
#define W_ZERO(lanes, channel) 0
#endif
#define X_ZERO_WORD (HAS_ZERO_POINTS ? *TABLE_ROW(ROW_X_ZERO_BYTES) : 0)

#if QUANTIZATION_IS(fixed_point)
// Each product is rounded, and each addition saturates at twice the operands' bit width. `0 * (accumulator) + bound`
// broadcasts a bound to the accumulator's vector type.
#define ROUNDED_PRODUCT(a, b) (((a) * (b) + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS)
#define MULTIPLY_ADD(accumulator, a, b)                                                                           \
  (sizeof(X_TYPE) == 1                                                                                            \
       ? clamp((accumulator) + ROUNDED_PRODUCT(a, b), 0 * (accumulator) + SHRT_MIN, 0 * (accumulator) + SHRT_MAX) \
       : add_sat(accumulator, ROUNDED_PRODUCT(a, b)))
#else
#define MULTIPLY_ADD(accumulator, a, b) ((accumulator) + (a) * (b))
#endif

#ifndef HAS_C
#define HAS_C 0
#define HAS_ALPHA 0
#endif
#if HAS_C
#define C_ARG , INPUT(C, c)
#else
#define C_ARG
#endif
#define TIMES_ALPHA(accumulator) (HAS_ALPHA ? *TABLE_ROW(ROW_ALPHA) * (accumulator) : (accumulator))
#define TIMES_BETA(c) (INTEGER_SUM ? (c) : *TABLE_ROW(ROW_BETA) * (c))

#endif
