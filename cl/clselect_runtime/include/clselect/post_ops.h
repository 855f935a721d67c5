// The epilogue table, which holds a layer's run-time numbers, and what the generated code of its post-ops refers to.
//
// The table has rows of TABLE_PITCH values, one value for each output channel. A scalar fills its whole row. A row of
// another type than SUM_TYPE holds the bits of its values, and continues into the next row if that type is wider.
//
// Constants, supplied by the selector
//   SUM_TYPE                      the accumulator type, which is also the table's type: float, double, int or long
//   REAL_TYPE                     the type in which an accumulator's post-ops compute: float or double
//   TABLE_PITCH                   the length of a row; at least 256 values of padding follow the last channel
//   ROW_<NAME>                    the index of a row, such as ROW_BIAS or ROW_X_ZERO; -1 if the layer has no such row
//   HAS_TRANSCENDENTAL_POST_OPS   whether the generated code needs math.h
//
// Macros
//   EPILOGUE_ARG                          declares the kernel argument "epilogue", a pointer to the table
//   TABLE_ROW(row)                        the pointer to a row
//   TYPED_ROW(type, row)                  the same as a pointer to `type`
//   CHANNEL_PARAMETER(type, lanes, row)   the row's VEC(type, lanes) for the variables `channel` and `channel_mode`
//   SCALAR_PARAMETER(type, row)           the row's first value
//
// Generated code reads a tensor operand `name` from the variable `name_value`, a VEC(NAME_VALUE, lanes). It reads
// per-channel values with LOAD_CHANNEL_PARAMETER(result, type, lanes, row), which a kernel may define beforehand.
#ifndef CLSELECT_POST_OPS_H
#define CLSELECT_POST_OPS_H
#include "clselect/tensor.h"
#if HAS_TRANSCENDENTAL_POST_OPS
#include "clselect/math.h"
#endif

// ---- The table

// The values of `channel_mode`.
#define ONE_CHANNEL 0        // Every lane belongs to `channel`.
#define ADJACENT_CHANNELS 1  // Lane i belongs to `channel` + i.
#define ALIGNED_CHANNELS 2   // The same, and `channel` is a multiple of the lane count.

#define EPILOGUE_ARG global const SUM_TYPE *restrict epilogue
#define TABLE_ROW(row) (epilogue + (row) * TABLE_PITCH)
#define TYPED_ROW(type, row) ((global const type *)TABLE_ROW(row))

#define SCALAR_PARAMETER(type, row) (*TYPED_ROW(type, row))
#define CHANNEL_PARAMETER(type, lanes, row)                                                        \
  (channel_mode == ONE_CHANNEL        ? (VEC(type, lanes))(TYPED_ROW(type, row)[channel])          \
   : channel_mode == ALIGNED_CHANNELS ? DEREF_ALIGNED(type, lanes, TYPED_ROW(type, row) + channel) \
                                      : VLOAD(lanes, TYPED_ROW(type, row) + channel))
#ifndef LOAD_CHANNEL_PARAMETER
#define LOAD_CHANNEL_PARAMETER(result, type, lanes, row) result = CHANNEL_PARAMETER(type, lanes, row)
#endif

// ---- Arithmetic of the scalar functions. `a` and `b` are VEC(type, lanes).

// Returns `a operator b` modulo 2^bits, for an integer type. Signed overflow is undefined in OpenCL C.
#define WRAP(type, lanes, a, operator, b) \
  AS(type, lanes, AS(UNSIGNED_##type, lanes, a) operator AS(UNSIGNED_##type, lanes, b))
#define UNSIGNED_int uint
#define UNSIGNED_uint uint
#define UNSIGNED_long ulong
#define UNSIGNED_ulong ulong

// Sets the float variable `a` to a / b. OpenCL's division may be off by 2.5 ulp, which would move ties and exact
// quotients across a later rounding. One Newton step corrects the quotient.
#define DIVIDE_AND_REFINE(type, lanes, a, b)                                        \
  do {                                                                              \
    const VEC(type, lanes) estimate_ = a / b;                                       \
    const VEC(type, lanes) refined_ = fma(fma(-estimate_, b, a), 1 / b, estimate_); \
    a = isfinite(refined_) && estimate_ != 0 ? refined_ : estimate_;                \
  } while (0)

// The same, without that step on a CPU, whose division instruction rounds correctly.
#if ON_CPU
#define DIVIDE(type, lanes, a, b) a /= b
#else
#define DIVIDE DIVIDE_AND_REFINE
#endif

// Whether the integer divisor `b` is 0 or -1, for which a CPU's division instruction can trap.
#define IS_TRAPPING_DIVISOR(b) (b == zero || (b < zero && b == -one))

// Rounds the VEC(float, lanes) variable `a` to the 16-bit float type `stored`.
#define ROUND_TO_STORED(stored, lanes, a)            \
  do {                                               \
    ushort bits_[lanes];                             \
    WRITE(stored, lanes, (stored *)bits_, a);        \
    a = READ(float, lanes, stored, (stored *)bits_); \
  } while (0)

#endif
