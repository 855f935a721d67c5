// Conversions from float32 to TF32, on bit patterns.

// Returns the nearest finite TF32 value. An infinity is thus left to the low part, where inf - inf would be NaN.
INLINE uint get_tf32_high_part(uint bits) {
  const float max_tf32 = 0x1.ffcp127f;
  return (as_uint(fmin(fmax(as_float(bits), -max_tf32), max_tf32)) + 0x1000) & 0xFFFFE000;
}

INLINE uint get_tf32_low_part(uint bits, uint high_part) {
  return as_uint(as_float(bits) - as_float(high_part));
}

INLINE uint round_to_tf32(uint bits) {
  uint rounded;
  __asm__("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(as_float(bits)));
  return rounded;
}
