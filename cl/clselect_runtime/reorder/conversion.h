// The last step of a type conversion, shared by all copy kernels.
//
// Constants, supplied by conversion.py. They are 0 for a floating-point target and for a copy within one type.
//   TO_BOOL    the target is bool: 1 for any value but zero, and for NaN
//   SATURATE   the target is an integer type: rounds toward zero, clamps to its range, and gives 0 for NaN
//   TO_UINT32  that type is uint32
//
// Macros
//   CAST_TO_TARGET(stored, lanes, value)   returns `value` within the range of the storage type `stored`
#ifndef CLSELECT_CONVERSION_H
#define CLSELECT_CONVERSION_H
#include "clselect/vector.h"

#if TO_BOOL
// A true comparison is 1 for scalars and -1 for vectors, so only the low bit is kept.
#define CAST_TO_TARGET(stored, lanes, value) (CONVERT(int, lanes, (value) != 0) & 1)
#elif TO_UINT32
// PoCL's convert_uint_sat gives 2^31 for a NaN.
#define CAST_TO_TARGET(stored, lanes, value) CONVERT_SAT(stored, lanes, (value) > 0 ? (value) : 0)
#elif SATURATE
#define CAST_TO_TARGET(stored, lanes, value) CONVERT_SAT(stored, lanes, value)
#else
#define CAST_TO_TARGET(stored, lanes, value) (value)
#endif

#endif
