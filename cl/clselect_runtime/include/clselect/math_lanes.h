// Defines the float functions of math.h for MATH_LANES lanes. math.h includes this file once for each lane count.
// The coefficients are minimax fits on the stated intervals.
#define FLOATS VEC(float, MATH_LANES)
#define INTS VEC(int, MATH_LANES)
#define AS_FLOATS(value) AS(float, MATH_LANES, value)
#define AS_INTS(value) AS(int, MATH_LANES, value)
#define FUNCTION(name) CAT(name##_, MATH_LANES)
// Adding 1.5 * 2^23 rounds to an integer, and leaves that integer in the low bits.
#define ROUNDING_ADDEND 12582912.0f

// Returns x limited to [low, high]. Unlike the built-in clamp, it propagates NaN.
INLINE FLOATS FUNCTION(limit_range)(FLOATS x, float low, float high) {
  x = x < low ? (FLOATS)low : x;
  return x > high ? (FLOATS)high : x;
}

// Returns x - n * ln(2), for an integer n. ln(2) is split in two parts, so that the first product is exact.
INLINE FLOATS FUNCTION(subtract_ln2_multiple)(FLOATS x, FLOATS n) {
  const FLOATS estimate = x - n * 0.693359375f;
  return estimate + n * 2.12194440e-4f;
}

// Returns e^x + addend, for x from -88 to 89. e^x = 2^n * e^r, with r in [0, ln(2)].
INLINE FLOATS FUNCTION(add_bounded_exp)(FLOATS x, float addend) {
  // A float from 512 to 1024 has 14 fractional bits. Clearing them leaves 512 plus the biased exponent of 2^n, which is
  // 0 for a result below the normal numbers, and 255 for an infinite one.
  const float offset = 512.0f + 127.0f;
  const INTS floor_bits = AS_INTS(x * M_LOG2E_F + offset) & ~0x3FFF;
  const FLOATS r = FUNCTION(subtract_ln2_multiple)(x, AS_FLOATS(floor_bits) - offset);
  const FLOATS square = r * r;
  const FLOATS high_terms = (r * 0.0116695901f + 0.0390623175f) * square + (r * 0.167555064f + 0.499870807f);
  return (high_terms * square + (r * 1.00000596f + 1.0f)) * AS_FLOATS(floor_bits << 9) + addend;
}

INLINE FLOATS FUNCTION(compute_exp)(FLOATS x) {
  return ON_CPU ? FUNCTION(add_bounded_exp)(FUNCTION(limit_range)(x, -88.0f, 89.0f), 0.0f) : exp(x);
}

INLINE FLOATS FUNCTION(compute_sigmoid)(FLOATS x) {
  return 1.0f / (ON_CPU ? FUNCTION(add_bounded_exp)(-FUNCTION(limit_range)(x, -89.0f, 88.0f), 1.0f) : exp(-x) + 1.0f);
}

// e^x - 1 = 2^n * (e^r - 1) + 2^n - 1, with |r| <= ln(2) / 2.
INLINE FLOATS FUNCTION(compute_expm1)(FLOATS x) {
  x = FUNCTION(limit_range)(x, -20.0f, 89.0f);
  const FLOATS shifted = x * M_LOG2E_F + ROUNDING_ADDEND;
  const FLOATS r = FUNCTION(subtract_ln2_multiple)(x, shifted - ROUNDING_ADDEND);
  FLOATS p = r * 0.00138825178f + 0.00836653821f;
  p = p * r + 0.0416672006f;
  p = p * r + 0.166665435f;
  p = p * r + 0.49999997f;
  const FLOATS half_power = AS_FLOATS((AS_INTS(shifted) + 126) << 23);  // 2^128 itself would overflow.
  return (half_power * (p * (r * r) + r) + (half_power - 0.5f)) * 2.0f;
}

// A rational function on [0, 9.1]. Beyond that, tanh rounds to 1.
INLINE FLOATS FUNCTION(compute_tanh)(FLOATS x) {
  const FLOATS square = x * x;
  FLOATS numerator = square * 1.32429188e-8f + 2.05341312e-5f;
  numerator = numerator * square + 0.00349129271f;
  numerator = numerator * square + 0.133775011f;
  numerator = numerator * (square * x) + x;
  FLOATS denominator = square * 7.73248701e-7f + 0.000327842485f;
  denominator = denominator * square + 0.0258609224f;
  denominator = denominator * square + 0.46710822f;
  denominator = denominator * square + 1.0f;
  const FLOATS quotient = square > 9.0f * 9.0f ? x : numerator / denominator;
  return FUNCTION(limit_range)(quotient, -1.0f, 1.0f);
}

// The base-2 logarithm of the tail beyond |x| is a polynomial on [0, 8]. Further out, the tail is taken as 0.
INLINE FLOATS FUNCTION(compute_normal_cdf)(FLOATS x) {
  const FLOATS magnitude = AS_FLOATS(AS_INTS(x) & INT_MAX);
  FLOATS p = magnitude * 1.83096049e-7f - 4.68979215e-6f;
  p = p * magnitude + 4.64177465e-5f;
  p = p * magnitude - 0.000198235342f;
  p = p * magnitude - 0.000129226712f;
  p = p * magnitude + 0.00706587452f;
  p = p * magnitude - 0.052501414f;
  p = p * magnitude - 0.459206223f;
  p = p * magnitude - 1.1511054f;
  const FLOATS logarithm = p * magnitude - 1.0f;
#if ON_CPU
  const FLOATS shifted = logarithm + ROUNDING_ADDEND;
  const FLOATS fraction = logarithm - (shifted - ROUNDING_ADDEND);
  FLOATS power = fraction * 0.00132647273f + 0.00967151299f;  // 2^fraction on [-1/2, 1/2]
  power = power * fraction + 0.0555073358f;
  power = power * fraction + 0.240222424f;
  power = power * fraction + 0.693147004f;
  power = power * fraction + 1.0f;
  FLOATS tail = power * AS_FLOATS((AS_INTS(shifted) + 127) << 23);
#else
  FLOATS tail = exp2(logarithm);
#endif
  tail = magnitude > 8.0f ? (FLOATS)0.0f : tail;
  return x > 0.0f ? 1.0f - tail : tail;
}

// A rational function on [0, 3.93]. Beyond that, erf rounds to 1.
INLINE FLOATS FUNCTION(compute_erf)(FLOATS x) {
  const FLOATS square = x * x;
  FLOATS numerator = square * 2.04198864e-6f + 0.000284806185f;
  numerator = numerator * square + 0.00377950515f;
  numerator = numerator * square + 0.0527899675f;
  numerator = numerator * square + 0.190781415f;
  numerator = numerator * square + 1.12837911f;
  FLOATS denominator = square * 3.80041311e-5f + 0.00116518722f;
  denominator = denominator * square + 0.0149972308f;
  denominator = denominator * square + 0.114256524f;
  denominator = denominator * square + 0.502408326f;
  denominator = denominator * square + 1.0f;
  const FLOATS quotient = square > 3.92f * 3.92f ? x : numerator * x / denominator;
  return FUNCTION(limit_range)(quotient, -1.0f, 1.0f);
}

#undef FLOATS
#undef INTS
#undef AS_FLOATS
#undef AS_INTS
#undef FUNCTION
#undef ROUNDING_ADDEND
#undef MATH_LANES
