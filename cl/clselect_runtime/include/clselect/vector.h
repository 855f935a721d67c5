// Vectors of 1, 2, 4, 8 or 16 lanes, and memory access for every element type. half needs no extension.
// bfloat, the storage type of bfloat16, is a struct: like half, it is accessed only through READ and WRITE.
//
// `type` is a scalar compute type, `stored` is the scalar type in memory, and `lanes` must expand to a literal.
//
// Constants, supplied by the runtime
//   ON_CPU                    1 on a CPU device
//   HAS_<FEATURE>             1 if the device has that feature, for example HAS_DP4A
//   USE_COMPILER_EXTENSIONS   1 on platforms where compiler-specific builtins and attributes are known to work;
//                             on all others, these headers are standard OpenCL C
//   INDEX_TYPE                int or long: the type behind index_t and its unsigned counterpart uindex_t
// Constants, defined here
//   USE_CLANG_BUILTINS        1 if clang's __builtin_* functions and ext_vector_type may be used
//   USE_INLINE_PTX            1 if inline PTX may be used
//
// Attributes and loop hints
//   WORK_GROUP(size)          kernel attribute: requires one-dimensional work-groups of `size` work-items
//   EXPLICITLY_VECTORIZED     kernel attribute: disables a CPU compiler's vectorization across work-items
//   INLINE, NOINLINE          specifiers of a static function that is always, or never, inlined
//   UNROLL, NO_UNROLL         unroll the next loop fully, or not at all
//   UNROLL_BY(count)          unrolls the next loop `count` times
//   UNROLL_ON_GPU             UNROLL on a GPU, NO_UNROLL on a CPU
//
// Preprocessor and integer helpers
//   CAT(a, b), CAT3(a, b, c), PASTE(a, b, c, d)   concatenate tokens after expanding them
//   MIN(a, b), MAX(a, b), CEIL_DIV(a, b)          usable in constant expressions
//
// Vectors
//   VEC(type, lanes)                         the vector type; the scalar type if `lanes` is 1
//   CONVERT(type, lanes, value)              convert_<type><lanes>(value)
//   CONVERT_SAT(type, lanes, value)          convert_<type><lanes>_sat(value)
//   AS(type, lanes, value)                   as_<type><lanes>(value)
//   MASK_FOR(type, lanes, comparison)        a comparison of any type, as a condition of ?: on int, float or double
//   LANE(type, variable, index)              one lane of a vector variable, as an lvalue
//   KEEP_LARGER(type, lanes, maximum, value)  maximum = max(maximum, value), propagating NaN; float or double variables
//   TRANSPOSE(type, lanes, tile)             transposes `VEC(type, lanes) tile[lanes]` in place; `lanes` is 4, 8 or 16
//
// Memory
//   VLOAD(lanes, pointer)                         vload<lanes>, without conversion
//   VSTORE(lanes, pointer, value)                 vstore<lanes>, without conversion
//   READ(type, lanes, stored, pointer)            loads `lanes` elements and converts them to VEC(type, lanes)
//   WRITE(stored, lanes, pointer, value)          converts and stores `lanes` elements; floats round to nearest even
//   READ_ALIGNED(type, lanes, stored, pointer)    READ from global memory aligned to min(vector size, 16 bytes)
//   WRITE_ALIGNED(stored, lanes, pointer, value)  WRITE to global memory with the same alignment
//   DEREF_ALIGNED(type, lanes, pointer)           the VEC(type, lanes) in global memory with that alignment, an lvalue
//   FROM_WORDS(type, lanes, stored, words)        READ from a variable that is a vector of uint
//   uint permute_bytes(low, high, selector)       PTX's prmt.b32; defined only if USE_INLINE_PTX
//
// Indexing
//   index_t take_axis(uindex_t *index, uindex_t size)   returns *index % size and sets *index to *index / size
//   index_t LOCATE(index, map)                          the offset of a row-major index; `map` is from make_index_map
#ifndef CLSELECT_VECTOR_H
#define CLSELECT_VECTOR_H

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// ---- Preprocessor and integer helpers

#define CAT_(a, b) a##b
#define CAT(a, b) CAT_(a, b)
#define CAT3(a, b, c) CAT(CAT(a, b), c)
// Concatenates all parts in one step, because some drivers define the shorter names (convert_int) as macros.
#define PASTE_(a, b, c, d) a##b##c##d
#define PASTE(a, b, c, d) PASTE_(a, b, c, d)
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// ---- Attributes and loop hints

#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

// For long loop bodies. A GPU must unroll to keep arrays in registers; on a CPU, unrolling only adds compile time.
#if ON_CPU
#define UNROLL_ON_GPU NO_UNROLL
#else
#define UNROLL_ON_GPU UNROLL
#endif

#if USE_COMPILER_EXTENSIONS
#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))
#define UNROLL_BY(count) __attribute__((opencl_unroll_hint(count)))
#else
#define INLINE static inline
#define NOINLINE static
// opencl_unroll_hint requires OpenCL C 2.0, whereas a compiler ignores a pragma that it does not recognize.
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(unroll (count))
#endif

#if USE_COMPILER_EXTENSIONS && defined(__clang__)
#define USE_CLANG_BUILTINS 1
#else
#define USE_CLANG_BUILTINS 0
#endif

// Kernels that require the features dp4a or mma contain inline PTX themselves, and call the PTX functions below.
#if (USE_COMPILER_EXTENSIONS || HAS_DP4A || HAS_MMA) && (defined(__NV_CL_C_VERSION) || defined(__NVPTX__))
#define USE_INLINE_PTX 1
#else
#define USE_INLINE_PTX 0
#endif

// Vectorizing across work-items makes Intel's compiler up to ten times slower on a kernel that already uses vector
// types. WORK_GROUP applies this attribute automatically if GROUP_SIZE is 1.
#if ON_CPU
#define EXPLICITLY_VECTORIZED __attribute__((vec_type_hint(float4)))
#else
#define EXPLICITLY_VECTORIZED
#endif

#if GROUP_SIZE == 1
#define WORK_GROUP(size) __attribute__((reqd_work_group_size(size, 1, 1))) EXPLICITLY_VECTORIZED
#else
#define WORK_GROUP(size) __attribute__((reqd_work_group_size(size, 1, 1)))
#endif

// ---- Types and conversions

#ifndef INDEX_TYPE
#define INDEX_TYPE int
#endif
typedef INDEX_TYPE index_t;
typedef CAT(u, INDEX_TYPE) uindex_t;

#define SUFFIX_1
#define SUFFIX_2 2
#define SUFFIX_4 4
#define SUFFIX_8 8
#define SUFFIX_16 16
#define SUFFIX(lanes) CAT(SUFFIX_, lanes)
#define VEC(type, lanes) CAT(type, SUFFIX(lanes))
#define CONVERT(type, lanes, value) PASTE(convert_, type, SUFFIX(lanes), )(value)
#define CONVERT_SAT(type, lanes, value) PASTE(convert_, type, SUFFIX(lanes), _sat)(value)
#define AS(type, lanes, value) PASTE(as_, type, SUFFIX(lanes), )(value)
#define MASK_TYPE_int int
#define MASK_TYPE_float int
#define MASK_TYPE_double long
#define MASK_FOR(type, lanes, comparison) CONVERT(CAT(MASK_TYPE_, type), lanes, comparison)
#define LANE(type, variable, index) (((type *)&(variable))[index])

// ---- Memory access without conversion

#define vload1(offset, pointer) ((pointer)[offset])
#define vstore1(value, offset, pointer) ((pointer)[offset] = (value))
#define VLOAD(lanes, pointer) PASTE(v, load, lanes, )(0, pointer)
#define VSTORE(lanes, pointer, value) PASTE(v, store, lanes, )(value, 0, pointer)

// aligned_<type><lanes> is the vector type with its alignment capped at 16 bytes.
#define DEFINE_ALIGNED_TYPE(name, type) typedef type name __attribute__((aligned(MIN(sizeof(type), 16))));
#define DEFINE_ALIGNED_TYPES(type)                \
  DEFINE_ALIGNED_TYPE(aligned_##type, type)       \
  DEFINE_ALIGNED_TYPE(aligned_##type##2, type##2) \
  DEFINE_ALIGNED_TYPE(aligned_##type##4, type##4) \
  DEFINE_ALIGNED_TYPE(aligned_##type##8, type##8) \
  DEFINE_ALIGNED_TYPE(aligned_##type##16, type##16)
DEFINE_ALIGNED_TYPES(char)
DEFINE_ALIGNED_TYPES(uchar)
DEFINE_ALIGNED_TYPES(short)
DEFINE_ALIGNED_TYPES(ushort)
DEFINE_ALIGNED_TYPES(int)
DEFINE_ALIGNED_TYPES(uint)
DEFINE_ALIGNED_TYPES(long)
DEFINE_ALIGNED_TYPES(ulong)
DEFINE_ALIGNED_TYPES(float)
#ifdef cl_khr_fp64
DEFINE_ALIGNED_TYPES(double)
#endif
#define DEREF_ALIGNED(type, lanes, pointer) (*(global PASTE(aligned_, type, SUFFIX(lanes), ) *)(pointer))

// ---- Memory access with conversion. Each storage type belongs to a class (half, bfloat, small or plain), and each
// operation has one implementation per class, named <OPERATION>_<class>.

#define TYPE_CLASS_half half
#define TYPE_CLASS_bfloat bfloat
#define TYPE_CLASS_float plain
#define TYPE_CLASS_double plain
#define TYPE_CLASS_char small
#define TYPE_CLASS_uchar small
#define TYPE_CLASS_short small
#define TYPE_CLASS_ushort small
#define TYPE_CLASS_int plain
#define TYPE_CLASS_uint plain
#define TYPE_CLASS_long plain
#define TYPE_CLASS_ulong plain
#define DISPATCH_BY_TYPE(prefix, stored) CAT(prefix, CAT(TYPE_CLASS_, stored))

#define READ(type, lanes, stored, pointer) CONVERT(type, lanes, DISPATCH_BY_TYPE(READ_, stored)(lanes, stored, pointer))
#define WRITE(stored, lanes, pointer, value) DISPATCH_BY_TYPE(WRITE_, stored)(stored, lanes, pointer, value)
#define READ_ALIGNED(type, lanes, stored, pointer) \
  CONVERT(type, lanes, DISPATCH_BY_TYPE(READ_ALIGNED_, stored)(lanes, stored, pointer))
#define WRITE_ALIGNED(stored, lanes, pointer, value) \
  DISPATCH_BY_TYPE(WRITE_ALIGNED_, stored)(stored, lanes, pointer, value)
#define FROM_WORDS(type, lanes, stored, words) \
  CONVERT(type, lanes, DISPATCH_BY_TYPE(FROM_WORDS_, stored)(lanes, stored, words))

// Class "plain": 32-bit and 64-bit types.
#define READ_plain(lanes, stored, pointer) VLOAD(lanes, pointer)
#define WRITE_plain(stored, lanes, pointer, value) VSTORE(lanes, pointer, CONVERT(stored, lanes, value))
#define READ_ALIGNED_plain(lanes, stored, pointer) DEREF_ALIGNED(stored, lanes, pointer)
#define WRITE_ALIGNED_plain(stored, lanes, pointer, value) \
  (DEREF_ALIGNED(stored, lanes, pointer) = CONVERT(stored, lanes, value))
#define FROM_WORDS_plain(lanes, stored, words) AS(stored, lanes, words)

// Class "half".
#define READ_half(lanes, stored, pointer) PASTE(v, load_half, SUFFIX(lanes), )(0, pointer)
#define WRITE_half(stored, lanes, pointer, value) PASTE(v, store_half, SUFFIX(lanes), _rte)(value, 0, pointer)

#if USE_INLINE_PTX
// Aligned accesses move halves as integer bit patterns, which from_half<lanes> and to_half<lanes> convert. Pairs stay
// in 32-bit registers; otherwise the compiler splits a 16-byte access into eight.
INLINE float from_half1(ushort bits) {
  float value;
  __asm__("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

INLINE ushort to_half1(float value) {
  ushort bits;
  __asm__("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

INLINE float2 from_half2(uint bits) {
  float low;
  float high;
  __asm__("{ .reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
          : "=f"(low), "=f"(high)
          : "r"(bits));
  return (float2)(low, high);
}

INLINE uint to_half2(float2 value) {
  uint bits;
  __asm__("{ .reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
          : "=r"(bits)
          : "f"(value.x), "f"(value.y));
  return bits;
}

// Defines the conversions of `lanes` 16-bit floats from those of half as many.
#define DEFINE_CONVERSIONS(stored, lanes, half_lanes, bits_type)                                   \
  INLINE float##lanes from_##stored##lanes(bits_type bits) {                                       \
    return (float##lanes)(from_##stored##half_lanes(bits.lo), from_##stored##half_lanes(bits.hi)); \
  }                                                                                                \
  INLINE bits_type to_##stored##lanes(float##lanes value) {                                        \
    return (bits_type)(to_##stored##half_lanes(value.lo), to_##stored##half_lanes(value.hi));      \
  }
DEFINE_CONVERSIONS(half, 4, 2, uint2)
DEFINE_CONVERSIONS(half, 8, 4, uint4)
DEFINE_CONVERSIONS(half, 16, 8, uint8)

#define HALF_BITS_1(pointer) DEREF_ALIGNED(ushort, 1, pointer)
#define HALF_BITS_2(pointer) DEREF_ALIGNED(uint, 1, pointer)
#define HALF_BITS_4(pointer) DEREF_ALIGNED(uint, 2, pointer)
#define HALF_BITS_8(pointer) DEREF_ALIGNED(uint, 4, pointer)
#define HALF_BITS_16(pointer) DEREF_ALIGNED(uint, 8, pointer)
#define READ_ALIGNED_half(lanes, stored, pointer) CAT(from_half, lanes)(CAT(HALF_BITS_, lanes)(pointer))
#define WRITE_ALIGNED_half(stored, lanes, pointer, value) \
  (CAT(HALF_BITS_, lanes)(pointer) = CAT(to_half, lanes)(CONVERT(float, lanes, value)))
#define FROM_WORDS_half(lanes, stored, words) CAT(from_half, lanes)(words)
#else
#define READ_ALIGNED_half READ_half
#define WRITE_ALIGNED_half WRITE_half
#define FROM_WORDS_half(lanes, stored, words) READ_half(lanes, stored, (half *)&(words))
#endif

// Class "bfloat": the upper 16 bits of a float.
typedef struct {
  ushort bits;
} bfloat;

#define BITS_TO_FLOAT(lanes, bits) AS(float, lanes, CONVERT(uint, lanes, bits) << 16)

// round_to_bfloat<lanes> returns the bits of the nearest bfloat, with ties to even. A NaN is truncated and made quiet,
// because rounding could turn it into an infinity or a zero.
#define DEFINE_BFLOAT_ROUNDING(lanes)                                       \
  INLINE VEC(uint, lanes) round_to_bfloat##lanes(VEC(float, lanes) value) { \
    const VEC(uint, lanes) bits = AS(uint, lanes, value);                   \
    const VEC(uint, lanes) rounded = bits + 0x7FFFu + ((bits >> 16) & 1u);  \
    return (value == value ? rounded : bits | 0x400000u) >> 16;             \
  }
DEFINE_BFLOAT_ROUNDING(1)
DEFINE_BFLOAT_ROUNDING(2)
DEFINE_BFLOAT_ROUNDING(4)
DEFINE_BFLOAT_ROUNDING(8)
DEFINE_BFLOAT_ROUNDING(16)

#define READ_bfloat(lanes, stored, pointer) BITS_TO_FLOAT(lanes, VLOAD(lanes, &(pointer)->bits))
#define WRITE_bfloat(stored, lanes, pointer, value) \
  VSTORE(lanes, &(pointer)->bits, CONVERT(ushort, lanes, CAT(round_to_bfloat, lanes)(CONVERT(float, lanes, value))))

#if USE_INLINE_PTX && HAS_MMA
// As for half, aligned accesses keep pairs in 32-bit registers. The rounding instructions came with mma, in sm_80.
INLINE float from_bfloat1(ushort bits) {
  return BITS_TO_FLOAT(1, bits);
}

INLINE ushort to_bfloat1(float value) {
  ushort bits;
  __asm__("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

INLINE float2 from_bfloat2(uint bits) {
  __asm__("" : "+r"(bits));  // Keeps the compiler from narrowing the load.
  return (float2)(as_float(bits << 16), as_float(bits & 0xFFFF0000u));
}

INLINE uint to_bfloat2(float2 value) {
  uint bits;
  __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(value.y), "f"(value.x));
  return bits;
}

DEFINE_CONVERSIONS(bfloat, 4, 2, uint2)
DEFINE_CONVERSIONS(bfloat, 8, 4, uint4)
DEFINE_CONVERSIONS(bfloat, 16, 8, uint8)

#define READ_ALIGNED_bfloat(lanes, stored, pointer) CAT(from_bfloat, lanes)(CAT(HALF_BITS_, lanes)(pointer))
#define WRITE_ALIGNED_bfloat(stored, lanes, pointer, value) \
  (CAT(HALF_BITS_, lanes)(pointer) = CAT(to_bfloat, lanes)(CONVERT(float, lanes, value)))
#define FROM_WORDS_bfloat(lanes, stored, words) CAT(from_bfloat, lanes)(words)
#else
#define READ_ALIGNED_bfloat(lanes, stored, pointer) BITS_TO_FLOAT(lanes, READ_ALIGNED_small(lanes, ushort, pointer))
#define WRITE_ALIGNED_bfloat(stored, lanes, pointer, value) \
  WRITE_ALIGNED_small(ushort, lanes, pointer, CAT(round_to_bfloat, lanes)(CONVERT(float, lanes, value)))
#define FROM_WORDS_bfloat(lanes, stored, words) BITS_TO_FLOAT(lanes, AS(ushort, lanes, words))
#endif

// Class "small": 8-bit and 16-bit integers.
#define READ_small READ_plain
#define WRITE_small WRITE_plain
#define FROM_WORDS_small FROM_WORDS_plain

#if USE_INLINE_PTX
// Returns the four bytes of the pair (high:low) that the four low nibbles of `selector` index.
INLINE uint permute_bytes(uint low, uint high, uint selector) {
  __asm__("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector));
  return low;
}

// Packs the low 16 bits of two values (count == 2), or the low 8 bits of four values, into one word.
INLINE uint pack_word(const int *values, int count) {
  if (count == 2) {
    return permute_bytes(values[0], values[1], 0x5410);
  }
  return permute_bytes(permute_bytes(values[0], values[1], 0x40), permute_bytes(values[2], values[3], 0x40), 0x5410);
}

// NVIDIA's compiler splits a vector of small integers into several accesses, so read_<type><lanes> and
// write_<type><lanes> move it as 32-bit words. The empty asm statement keeps the compiler from narrowing the load.
#define DEFINE_WORD_ACCESS(type, lanes, word_count)                                                  \
  INLINE type##lanes read_##type##lanes(global const void *source) {                                 \
    VEC(uint, word_count) bits = DEREF_ALIGNED(uint, word_count, source);                            \
    UNROLL for (int i = 0; i < word_count; i++) {                                                    \
      __asm__("" : "+r"(LANE(uint, bits, i)));                                                       \
    }                                                                                                \
    return as_##type##lanes(bits);                                                                   \
  }                                                                                                  \
  INLINE void write_##type##lanes(global void *target, int##lanes value) {                           \
    VEC(uint, word_count) bits;                                                                      \
    UNROLL for (int i = 0; i < word_count; i++) {                                                    \
      LANE(uint, bits, i) = pack_word((int *)&value + i * (lanes / word_count), lanes / word_count); \
    }                                                                                                \
    DEREF_ALIGNED(uint, word_count, target) = bits;                                                  \
  }

// The same functions for vectors that are smaller than a word.
#define DEFINE_SUBWORD_ACCESS(type, lanes)                                      \
  INLINE VEC(type, lanes) read_##type##lanes(global const void *source) {       \
    return DEREF_ALIGNED(type, lanes, source);                                  \
  }                                                                             \
  INLINE void write_##type##lanes(global void *target, VEC(int, lanes) value) { \
    DEREF_ALIGNED(type, lanes, target) = CONVERT(type, lanes, value);           \
  }

#define DEFINE_8_BIT_ACCESS(type) \
  DEFINE_SUBWORD_ACCESS(type, 1)  \
  DEFINE_SUBWORD_ACCESS(type, 2)  \
  DEFINE_WORD_ACCESS(type, 4, 1)  \
  DEFINE_WORD_ACCESS(type, 8, 2)  \
  DEFINE_WORD_ACCESS(type, 16, 4)
#define DEFINE_16_BIT_ACCESS(type) \
  DEFINE_SUBWORD_ACCESS(type, 1)   \
  DEFINE_WORD_ACCESS(type, 2, 1)   \
  DEFINE_WORD_ACCESS(type, 4, 2)   \
  DEFINE_WORD_ACCESS(type, 8, 4)   \
  DEFINE_WORD_ACCESS(type, 16, 8)
DEFINE_8_BIT_ACCESS(char)
DEFINE_8_BIT_ACCESS(uchar)
DEFINE_16_BIT_ACCESS(short)
DEFINE_16_BIT_ACCESS(ushort)

#define READ_ALIGNED_small(lanes, stored, pointer) PASTE(read_, stored, lanes, )(pointer)
#define WRITE_ALIGNED_small(stored, lanes, pointer, value) \
  PASTE(write_, stored, lanes, )(pointer, CONVERT(int, lanes, value))
#else
#define READ_ALIGNED_small READ_ALIGNED_plain
#define WRITE_ALIGNED_small WRITE_ALIGNED_plain
#endif

// ---- Maximum with NaN propagation

#define KEEP_LARGER(type, lanes, maximum, value) CAT(KEEP_LARGER_, type)(lanes, maximum, value)
#define KEEP_LARGER_double(lanes, maximum, value) \
  ((maximum) = (value) > (maximum) || (value) != (value) ? (value) : (maximum))
#if HAS_MMA
#define KEEP_LARGER_float(lanes, maximum, value)      \
  UNROLL for (int lane_ = 0; lane_ < lanes; lane_++) \
    __asm__("max.NaN.f32 %0, %0, %1;" : "+f"(LANE(float, maximum, lane_)) : "f"(LANE(float, value, lane_)))
#else
#define KEEP_LARGER_float KEEP_LARGER_double
#endif

// ---- Transposition in registers

// Each of the log2(lanes) passes deinterleaves pairs of vectors. With 8 lanes, all passes but the last shuffle within
// 128-bit halves, because AVX2 needs two instructions to shuffle across them.
#define DEINTERLEAVE_4(type, a, b, upper, pass) (upper ? (type)(a.odd, b.odd) : (type)(a.even, b.even))
#define DEINTERLEAVE_16 DEINTERLEAVE_4
#define DEINTERLEAVE_8(type, a, b, upper, pass)                  \
  (pass == 2 ? (upper ? (type)(a.hi, b.hi) : (type)(a.lo, b.lo)) \
             : (upper ? (type)(a.s13, b.s13, a.s57, b.s57) : (type)(a.s02, b.s02, a.s46, b.s46)))
#define TRANSPOSE(type, lanes, tile)                                                               \
  UNROLL for (int pass_ = 0; 1 << pass_ < lanes; pass_++) {                                        \
    VEC(type, lanes) shuffled_[lanes];                                                             \
    UNROLL for (int i_ = 0; i_ < lanes; i_++) {                                                    \
      const VEC(type, lanes) a_ = tile[2 * i_ % lanes];                                            \
      const VEC(type, lanes) b_ = tile[2 * i_ % lanes + 1];                                        \
      shuffled_[i_] = CAT(DEINTERLEAVE_, lanes)(VEC(type, lanes), a_, b_, 2 * i_ >= lanes, pass_); \
    }                                                                                              \
    UNROLL for (int i_ = 0; i_ < lanes; i_++) {                                                    \
      tile[i_] = shuffled_[i_];                                                                    \
    }                                                                                              \
  }

// ---- Indexing

// Removes the innermost axis from the row-major *index, and returns the coordinate on that axis times `pitch`.
// `size` 0 denotes the outermost axis, whose coordinate is the whole remaining index.
INLINE index_t take_axis_offset(uindex_t *index, uindex_t size, index_t pitch) {
  const uindex_t quotient = size ? *index / MAX(size, 1) : 0;
  const uindex_t coordinate = *index - quotient * size;
  *index = quotient;
  return (index_t)coordinate * pitch;
}

// Removes the innermost axis from the row-major *index, and returns the coordinate on that axis.
INLINE index_t take_axis(uindex_t *index, uindex_t size) {
  return take_axis_offset(index, size, 1);
}

// Returns the offset of a row-major index. The (size, pitch) pairs list the axes from the innermost outward.
INLINE index_t compute_offset(uindex_t index, uindex_t size0, index_t pitch0, uindex_t size1, index_t pitch1,
                              uindex_t size2, index_t pitch2, uindex_t size3, index_t pitch3, uindex_t size4,
                              index_t pitch4, uindex_t size5, index_t pitch5) {
  index_t offset = take_axis_offset(&index, size0, pitch0);
  offset += take_axis_offset(&index, size1, pitch1);
  offset += take_axis_offset(&index, size2, pitch2);
  offset += take_axis_offset(&index, size3, pitch3);
  offset += take_axis_offset(&index, size4, pitch4);
  return offset + take_axis_offset(&index, size5, pitch5);
}
#define LOCATE(index, map) compute_offset(index, map)

#endif
