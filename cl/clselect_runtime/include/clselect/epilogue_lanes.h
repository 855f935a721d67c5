// Defines apply_epilogue<EPILOGUE_LANES>. epilogue.h includes this file once for each lane count.
#define VECTOR(type) VEC(type, EPILOGUE_LANES)
#define CONVERT_TO(type, v) CONVERT(type, EPILOGUE_LANES, v)
// The bounds are vectors, because Oclgrind misreads scalar ones.
#define CLAMP(type, v, low, high) clamp(v, (VECTOR(type))(low), (VECTOR(type))(high))
#define INTEGER_ROW(row) CHANNEL_PARAMETER(SUM_TYPE, EPILOGUE_LANES, row)
#define REAL_ROW(row) CHANNEL_PARAMETER(REAL_TYPE, EPILOGUE_LANES, row)

#if INTEGER_SUM && !FLOAT_RESULT && QUANTIZATION_IS(gemmlowp)
// Returns sum * multiplier * 2^(shift - 31), rounded twice as in gemmlowp.
INLINE VECTOR(long) CAT(multiply_gemmlowp, EPILOGUE_LANES)(VECTOR(long) sum, VECTOR(long) multiplier, VECTOR(long) shift) {
  // A left shift is folded into the right shift by 31, so that the product fits 64 bits.
  const VECTOR(long) one = 1;
  const VECTOR(long) first_shift = 31 - CLAMP(long, shift, 0, 31);
  const VECTOR(long) second_shift = CLAMP(long, -shift, 0, 63);
  const VECTOR(long) product = (sum * multiplier + ((one << first_shift) >> 1)) >> first_shift;
  const VECTOR(long) magnitude = min(CONVERT_TO(long, abs(product)), one << 40) << CLAMP(long, shift - 31, 0, 3);
  const VECTOR(long) rounded = (magnitude + ((one << second_shift) >> 1)) >> second_shift;
  return product < 0L ? -rounded : rounded;
}
#endif

INLINE VECTOR(Y_VALUE) CAT(apply_epilogue, EPILOGUE_LANES)(VECTOR(SUM_TYPE) sum, VECTOR(Y_VALUE) residual_value,
                                                           EPILOGUE_ARG, index_t channel, int channel_mode) {
#if !INTEGER_SUM
  APPLY_EPILOGUE_POST_OPS(EPILOGUE_LANES, sum);
  return sum;
#else
#pragma OPENCL FP_CONTRACT OFF  // Every rounding below is a part of the definition.
  if (HAS_BIAS) {
    sum += INTEGER_ROW(ROW_BIAS);
  }

#if QUANTIZATION_IS(to_float) || QUANTIZATION_IS(calibrated)
  VECTOR(float) real = CONVERT_TO(float, sum) * REAL_ROW(ROW_SCALE);
  if (QUANTIZATION_IS(calibrated)) {
    real *= SCALAR_PARAMETER(REAL_TYPE, ROW_X_FACTOR);
  }
  APPLY_EPILOGUE_POST_OPS(EPILOGUE_LANES, real);
  if (QUANTIZATION_IS(calibrated)) {
    real *= REAL_ROW(ROW_Y_FACTOR);
  }
#endif

#if FLOAT_RESULT
  return real;
#else
  // The range of the result's type, narrowed by ReLU or a clamp.
  const int low = ROW_LOW < 0 ? INT_MIN : *TABLE_ROW(ROW_LOW);
  const int high = ROW_HIGH < 0 ? INT_MAX : *TABLE_ROW(ROW_HIGH);
#if QUANTIZATION_IS(calibrated)
  return CLAMP(int, CONVERT_SAT(int, EPILOGUE_LANES, round(real)), low, high);
#elif QUANTIZATION_IS(even) && SMALL_RESULT
  const int zero_point = *TABLE_ROW(ROW_Y_ZERO);
  const VECTOR(float) scaled = CONVERT_TO(float, sum) * REAL_ROW(ROW_SCALE);
  const VECTOR(float) clamped = CLAMP(float, scaled, low - zero_point, high - zero_point);
  // Adding 1.5 * 2^23, whose bits are 0x4B400000, rounds to even and leaves the integer in the low bits.
  return AS(int, EPILOGUE_LANES, clamped + 12582912.0f) - (0x4B400000 - zero_point);
#elif QUANTIZATION_IS(even)
  const VECTOR(float) scaled = CONVERT_TO(float, sum) * REAL_ROW(ROW_SCALE);
  const VECTOR(long) rounded = CONVERT_TO(long, rint(CLAMP(float, scaled, -0x1p40f, 0x1p40f)));
  return CONVERT_TO(int, CLAMP(long, rounded + *TABLE_ROW(ROW_Y_ZERO), low, high));
#elif QUANTIZATION_IS(gemmlowp)
  const VECTOR(long) rounded = CAT(multiply_gemmlowp, EPILOGUE_LANES)(
      CONVERT_TO(long, sum), CONVERT_TO(long, INTEGER_ROW(ROW_SCALE)), CONVERT_TO(long, INTEGER_ROW(ROW_SHIFT)));
  return CONVERT_TO(int, CLAMP(long, rounded + *TABLE_ROW(ROW_Y_ZERO), low, high));
#elif QUANTIZATION_IS(fixed_point)
  sum = CLAMP(int, sum, low, high);
  if (ROW_SCALE >= 0) {  // The row holds alpha.
    sum = CLAMP(int, (sum * *TABLE_ROW(ROW_SCALE) + (1 << FRACTION_BITS >> 1)) >> FRACTION_BITS, low, high);
  }
  return sum;
#else
  return ROW_LOW < 0 ? sum : CLAMP(int, sum, low, high);
#endif
#endif
#endif
}

#undef VECTOR
#undef CONVERT_TO
#undef CLAMP
#undef INTEGER_ROW
#undef REAL_ROW
#undef EPILOGUE_LANES
