// The AVX-512 VNNI instruction vpdpbusd. Include this header only for a device with the feature "vnni": on any other
// device the compiler may abort the process.
//
// Macros
//   int16 VNNI_DOT(int16 accumulator, int16 unsigned_bytes, int16 signed_bytes)
//       returns `accumulator` plus, in each lane, the dot product of that lane's four bytes, without saturation
#ifndef CLSELECT_VNNI_H
#define CLSELECT_VNNI_H

typedef char vnni_bytes __attribute__((ext_vector_type(64)));
int16 vnni_intrinsic(int16, vnni_bytes, vnni_bytes) __asm("llvm.x86.avx512.vpdpbusd.512");

#define VNNI_DOT(accumulator, unsigned_bytes, signed_bytes) \
  vnni_intrinsic(accumulator, __builtin_astype(unsigned_bytes, vnni_bytes), __builtin_astype(signed_bytes, vnni_bytes))

#endif
