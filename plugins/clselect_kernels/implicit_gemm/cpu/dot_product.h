// The multiply-add of the CPU microkernel. Each lane adds the dot product of two words to its accumulator.
// No variant saturates.
//
//   WORD_CHANNELS   the channels per word: one float or double, or 32 bits of 16-bit or 8-bit integers
//   LANES           the words per vector
//   FLIP_B_SIGN     whether flip_sign_bits.cl has changed the signedness of the packed weights
#include "../../common/products.h"

typedef SUM_TYPE Word;
typedef VEC(SUM_TYPE, LANES) Vector;

#define A_IS_UNSIGNED ((A_TYPE)-1 > 0)

// The value that FLIP_B_SIGN adds to each weight, and therefore to its zero point.
#define B_SIGN_FLIP_OFFSET (!FLIP_B_SIGN ? 0 : A_IS_UNSIGNED ? -128 : 128)

#if WORD_CHANNELS == 1
INLINE Vector add_dot_product(Vector accumulator, Vector a, Vector b) {
  return accumulator + a * b;
}

#elif WORD_CHANNELS == 4
#include "clselect/vnni.h"

// VNNI requires an unsigned first operand and a signed second one. FLIP_B_SIGN ensures that `a` and `b` differ.
INLINE Vector add_dot_product(Vector accumulator, Vector a, Vector b) {
  return A_IS_UNSIGNED ? VNNI_DOT(accumulator, a, b) : VNNI_DOT(accumulator, b, a);
}

#elif USE_CLANG_BUILTINS
typedef short ShortPairs __attribute__((ext_vector_type(2 * LANES)));
typedef int IntPairs __attribute__((ext_vector_type(2 * LANES)));

INLINE Vector add_dot_product(Vector accumulator, Vector a, Vector b) {
  const ShortPairs a_pairs = __builtin_astype(a, ShortPairs);
  const ShortPairs b_pairs = __builtin_astype(b, ShortPairs);
#if LANES == 16 && defined(__AVX512BW__)
  return accumulator + __builtin_ia32_pmaddwd512(a_pairs, b_pairs);
#elif LANES == 8 && defined(__AVX2__)
  return accumulator + __builtin_ia32_pmaddwd256(a_pairs, b_pairs);
#else
  // Intel's compiler lacks those builtins, but compiles this pattern to vpmaddwd.
  const IntPairs products = __builtin_convertvector(a_pairs, IntPairs) * __builtin_convertvector(b_pairs, IntPairs);
  return accumulator + (products.even + products.odd);
#endif
}

#else
INLINE Vector add_dot_product(Vector accumulator, Vector a, Vector b) {
  const Vector low_products = (a << 16 >> 16) * (b << 16 >> 16);
  return accumulator + low_products + (a >> 16) * (b >> 16);
}
#endif
