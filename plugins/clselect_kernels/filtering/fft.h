// In-place fast Fourier transforms of arrays of complex vectors. Each lane is an independent transform.
//
// The forward transform decimates in frequency and leaves its result in bit-reversed order. The inverse takes that
// order, so neither permutes its data. The inverse is not normalized. Lengths are powers of two, and each stage
// combines two radix-2 steps.
//
// Requires `real` and `real_vector` of problem.h.
//
// Constants
//   ROOT_COUNT   the length of the table `roots`, whose entry i is exp(-2 pi j i / ROOT_COUNT); the longest transform

typedef struct {
  real_vector re;
  real_vector im;
} Complex;

static inline Complex make_complex(real_vector re, real_vector im) {
  const Complex result = {re, im};
  return result;
}

static inline Complex add_complex(Complex a, Complex b) {
  return make_complex(a.re + b.re, a.im + b.im);
}

static inline Complex subtract_complex(Complex a, Complex b) {
  return make_complex(a.re - b.re, a.im - b.im);
}

static inline Complex multiply_complex(Complex a, Complex b) {
  return make_complex(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

// Returns a * conj(b).
static inline Complex multiply_conjugate(Complex a, Complex b) {
  return make_complex(a.re * b.re + a.im * b.im, a.im * b.re - a.re * b.im);
}

// Returns -j * a.
static inline Complex rotate_clockwise(Complex a) {
  return make_complex(a.im, -a.re);
}

static inline Complex load_root(global const real *roots, int index) {
  return make_complex((real_vector)roots[2 * index], (real_vector)roots[2 * index + 1]);
}

// Transforms the four elements at multiples of `span`. Their twiddle factors are powers of root number `root`.
INLINE void apply_forward_butterfly(global Complex *data, int span, global const real *roots, int root) {
  const Complex even_sum = add_complex(data[0], data[2 * span]);
  const Complex even_difference = subtract_complex(data[0], data[2 * span]);
  const Complex odd_sum = add_complex(data[span], data[3 * span]);
  const Complex odd_difference = rotate_clockwise(subtract_complex(data[span], data[3 * span]));
  const Complex results[4] = {add_complex(even_sum, odd_sum), subtract_complex(even_sum, odd_sum),
                              add_complex(even_difference, odd_difference),
                              subtract_complex(even_difference, odd_difference)};
  const int powers[4] = {0, 2, 1, 3};
  UNROLL for (int i = 0; i < 4; i++) {
    const bool has_twiddle = span > 1 && i > 0;
    data[i * span] = has_twiddle ? multiply_complex(results[i], load_root(roots, powers[i] * root)) : results[i];
  }
}

// The adjoint of apply_forward_butterfly.
INLINE void apply_inverse_butterfly(global Complex *data, int span, global const real *roots, int root) {
  const int powers[4] = {0, 2, 1, 3};
  Complex inputs[4];
  UNROLL for (int i = 0; i < 4; i++) {
    const bool has_twiddle = span > 1 && i > 0;
    inputs[i] = has_twiddle ? multiply_conjugate(data[i * span], load_root(roots, powers[i] * root)) : data[i * span];
  }
  const Complex even_sum = add_complex(inputs[0], inputs[1]);
  const Complex odd_sum = subtract_complex(inputs[0], inputs[1]);
  const Complex even_difference = add_complex(inputs[2], inputs[3]);
  const Complex odd_difference = rotate_clockwise(subtract_complex(inputs[2], inputs[3]));
  data[0] = add_complex(even_sum, even_difference);
  data[span] = subtract_complex(odd_sum, odd_difference);
  data[2 * span] = subtract_complex(even_sum, even_difference);
  data[3 * span] = add_complex(odd_sum, odd_difference);
}

INLINE void apply_stage(global Complex *data, int length, int span, global const real *roots, bool is_inverse) {
  const int root_step = ROOT_COUNT / 4 / span;
  NO_UNROLL for (int start = 0; start < length; start += 4 * span) {
    NO_UNROLL for (int i = 0; i < span; i++) {
      if (is_inverse) {
        apply_inverse_butterfly(data + start + i, span, roots, i * root_step);
      } else {
        apply_forward_butterfly(data + start + i, span, roots, i * root_step);
      }
    }
  }
}

// Applies the stage without twiddle factors, which has radix 2 if `length` is not a power of 4.
INLINE void apply_innermost_stage(global Complex *data, int length, global const real *roots, bool is_inverse) {
  if (length & 0x55555555) {
    apply_stage(data, length, 1, roots, is_inverse);
    return;
  }
  NO_UNROLL for (int i = 0; i < length; i += 2) {
    const Complex sum = add_complex(data[i], data[i + 1]);
    data[i + 1] = subtract_complex(data[i], data[i + 1]);
    data[i] = sum;
  }
}

NOINLINE void transform_forward(global Complex *data, int length, global const real *roots) {
  NO_UNROLL for (int span = length / 4; span > 1; span /= 4) {
    apply_stage(data, length, span, roots, false);
  }
  apply_innermost_stage(data, length, roots, false);
}

NOINLINE void transform_inverse(global Complex *data, int length, global const real *roots) {
  apply_innermost_stage(data, length, roots, true);
  NO_UNROLL for (int span = length & 0x55555555 ? 4 : 2; span < length; span *= 4) {
    apply_stage(data, length, span, roots, true);
  }
}
