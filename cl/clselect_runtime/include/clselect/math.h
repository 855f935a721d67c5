// Elementary functions on vectors. In float they are branch-free polynomials, which compile inline and vectorize on
// every CPU runtime; in double they are OpenCL's built-ins. All propagate NaN and reach their limits at infinities.
//
// Macros; `type` is float or double, and the argument and the result are VEC(type, lanes)
//   EXP(type, lanes, x)          e^x, within 3 ulp; a subnormal result may be 0. On a GPU it is the built-in.
//   EXPM1(type, lanes, x)        e^x - 1, within 3 ulp
//   SIGMOID(type, lanes, x)      1 / (1 + e^-x), within 6 ulp
//   TANH(type, lanes, x)         within 6 ulp
//   ERF(type, lanes, x)          within 6 ulp
//   NORMAL_CDF(type, lanes, x)   the standard normal distribution function, with an absolute error below 1e-7
//   LITERAL(type, number)        the floating-point literal `number` in `type`
#ifndef CLSELECT_MATH_H
#define CLSELECT_MATH_H
#include "clselect/vector.h"

#define LITERAL(type, number) CAT(LITERAL_, type)(number)
#define LITERAL_float(number) number##f
#define LITERAL_double(number) number

#define EXP(type, lanes, x) CAT(EXP_, type)(lanes, x)
#define EXPM1(type, lanes, x) CAT(EXPM1_, type)(lanes, x)
#define SIGMOID(type, lanes, x) CAT(SIGMOID_, type)(lanes, x)
#define TANH(type, lanes, x) CAT(TANH_, type)(lanes, x)
#define ERF(type, lanes, x) CAT(ERF_, type)(lanes, x)
#define NORMAL_CDF(type, lanes, x) CAT(NORMAL_CDF_, type)(lanes, x)

#define EXP_float(lanes, x) CAT(compute_exp_, lanes)(x)
#define EXPM1_float(lanes, x) CAT(compute_expm1_, lanes)(x)
#define SIGMOID_float(lanes, x) CAT(compute_sigmoid_, lanes)(x)
#define TANH_float(lanes, x) CAT(compute_tanh_, lanes)(x)
#define ERF_float(lanes, x) CAT(compute_erf_, lanes)(x)
#define NORMAL_CDF_float(lanes, x) CAT(compute_normal_cdf_, lanes)(x)

#define EXP_double(lanes, x) exp(x)
#define EXPM1_double(lanes, x) expm1(x)
#define SIGMOID_double(lanes, x) (1 / (1 + exp(-(x))))
#define TANH_double(lanes, x) (isnan(x) ? (x) : tanh(x))  // PoCL's tanh drops a NaN.
#define ERF_double(lanes, x) erf(x)
#define NORMAL_CDF_double(lanes, x) (erfc((x) * -M_SQRT1_2) / 2)

#define MATH_LANES 1
#include "clselect/math_lanes.h"
#define MATH_LANES 2
#include "clselect/math_lanes.h"
#define MATH_LANES 4
#include "clselect/math_lanes.h"
#define MATH_LANES 8
#include "clselect/math_lanes.h"
#define MATH_LANES 16
#include "clselect/math_lanes.h"

#endif
