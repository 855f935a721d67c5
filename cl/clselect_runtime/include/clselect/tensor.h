// Access to a tensor of any layout, element type, view and storage (buffer, image buffer or texture).
//
// A prefix T identifies a tensor's constants: X, W, Y, RESIDUAL or INDICES. `name` is its kernel argument. Every tensor
// has the five logical axes N, C, D, H and W. Missing spatial axes come first and have size 1. Offsets and pitches are
// in elements.
//
// Constants, supplied by the selector
//   T_TYPE                    the storage type
//   T_VALUE                   the compute type: float, double, int, uint, long or ulong
//   T_N, T_C, T_D, T_H, T_W   the size of each axis
//   T_PITCH_N ... T_PITCH_W   the pitch of each axis; in a blocked layout, T_PITCH_C is the pitch between blocks
//   T_BLOCK                   channels per block: 1, 4 or 16
//   T_ALIGNED                 the lane count of the widest aligned vector of channels
//   T_LOW, T_HIGH             the range of offsets that may be read: T_LOW <= offset < T_HIGH
//   T_STORAGE                 buffer, image_buffer or texture
//
// Kernel arguments
//   INPUT(T, name)    declares the read-only argument `name`, and `long name_offset`
//   OUTPUT(T, name)   declares the writable argument `name`, and `long name_offset`
//
// Offsets
//   index_t PIXEL(T, n, d, h, w)             the offset of channel 0 of a pixel
//   index_t CHANNEL(T, c)                    the offset of channel c within a pixel
//   index_t INDEX(T, n, c, d, h, w)          PIXEL + CHANNEL
//   CHANNEL_STRIDE(T)                        the distance between adjacent channels, within a block if T is blocked
//   int VALID_CHANNEL_COUNT(T, lanes, c)     the `count` for a vector at channel c; values above `lanes` mean all lanes
//   int SIZE_OF(stored)                      sizeof(stored), also for half
//
// Scalars, in buffers only
//   T_VALUE LOAD(T, name, index)
//   STORE(T, name, index, value)
//
// Vectors of channels. `c` must be a multiple of `lanes`. In a blocked layout `lanes` must not exceed T_BLOCK, and for
// an image it must be 4. Lanes beyond the last channel load as 0 and are not stored.
//   LOAD_CHANNELS(result, lanes, T, name, pixel, c)   assigns the VEC(T_VALUE, lanes) variable `result`
//   STORE_CHANNELS(T, name, lanes, pixel, c, value)
//
// Strided segments of global memory: the first min(count, lanes) elements of type `stored` at `pointer`, `stride`
// apart. The other lanes load as 0 and are not stored. `aligned_lanes` is the lane count of the widest vector to which
// `pointer` is aligned, or 0 if unknown.
//   LOAD_RUN(result, type, lanes, stored, pointer, stride, count, aligned_lanes)   assigns a VEC(type, lanes) variable
//   STORE_RUN(type, lanes, stored, pointer, stride, count, aligned_lanes, value)
#ifndef CLSELECT_TENSOR_H
#define CLSELECT_TENSOR_H
#include "clselect/vector.h"

// ---- Kernel arguments

#define INPUT(T, name) CAT(INPUT_, T##_STORAGE)(T##_TYPE, name), long name##_offset
#define OUTPUT(T, name) CAT(OUTPUT_, T##_STORAGE)(T##_TYPE, name), long name##_offset
#define INPUT_buffer(type, name) global const type *restrict name
#define OUTPUT_buffer(type, name) global type *restrict name
#define INPUT_image_buffer(type, name) read_only image1d_buffer_t name
#define OUTPUT_image_buffer(type, name) write_only image1d_buffer_t name
#define INPUT_texture(type, name) read_only image2d_t name
#define OUTPUT_texture(type, name) write_only image2d_t name

// ---- Offsets and scalars

#define PIXEL(T, n, d, h, w)                                                              \
  ((index_t)(n) * T##_PITCH_N + (index_t)(d) * T##_PITCH_D + (index_t)(h) * T##_PITCH_H + \
   (index_t)(w) * T##_PITCH_W)
#define CHANNEL(T, c) ((index_t)((uint)(c) / T##_BLOCK) * T##_PITCH_C + (index_t)((uint)(c) % T##_BLOCK))
#define INDEX(T, n, c, d, h, w) (PIXEL(T, n, d, h, w) + CHANNEL(T, c))

#define LOAD(T, name, index) READ(T##_VALUE, 1, T##_TYPE, name + name##_offset + (index))
#define STORE(T, name, index, value) WRITE(T##_TYPE, 1, name + name##_offset + (index), value)

// ---- Strided segments

#define SIZE_OF(stored) DISPATCH_BY_TYPE(SIZE_OF_, stored)(stored)
#define SIZE_OF_half(stored) 2
#define SIZE_OF_bfloat SIZE_OF_plain
#define SIZE_OF_small SIZE_OF_plain
#define SIZE_OF_plain(stored) ((int)sizeof(stored))

#define LOAD_RUN(result, type, lanes, stored, pointer, stride, count, aligned_lanes)                 \
  do {                                                                                               \
    global const stored *segment_ = (pointer);                                                       \
    if ((stride) == 1 && (count) >= lanes) {                                                         \
      if ((aligned_lanes) >= MIN(lanes, 16 / SIZE_OF(stored))) {                                     \
        result = READ_ALIGNED(type, lanes, stored, segment_);                                        \
      } else {                                                                                       \
        result = READ(type, lanes, stored, segment_);                                                \
      }                                                                                              \
    } else {                                                                                         \
      type elements_[lanes];                                                                         \
      UNROLL for (int i_ = 0; i_ < lanes; i_++) {                                                    \
        elements_[i_] = i_ < (count) ? READ(type, 1, stored, segment_ + i_ * (index_t)(stride)) : 0; \
      }                                                                                              \
      result = VLOAD(lanes, elements_);                                                              \
    }                                                                                                \
  } while (0)

#define STORE_RUN(type, lanes, stored, pointer, stride, count, aligned_lanes, value) \
  do {                                                                               \
    global stored *segment_ = (pointer);                                             \
    const VEC(type, lanes) vector_ = (value);                                        \
    if ((stride) == 1 && (count) >= lanes) {                                         \
      if ((aligned_lanes) >= MIN(lanes, 16 / SIZE_OF(stored))) {                     \
        WRITE_ALIGNED(stored, lanes, segment_, vector_);                             \
      } else {                                                                       \
        WRITE(stored, lanes, segment_, vector_);                                     \
      }                                                                              \
    } else {                                                                         \
      type elements_[lanes];                                                         \
      VSTORE(lanes, elements_, vector_);                                             \
      UNROLL for (int i_ = 0; i_ < lanes; i_++) {                                    \
        if (i_ < (count)) {                                                          \
          WRITE(stored, 1, segment_ + i_ * (index_t)(stride), elements_[i_]);        \
        }                                                                            \
      }                                                                              \
    }                                                                                \
  } while (0)

// ---- Vectors of channels

#define CHANNEL_STRIDE(T) (T##_BLOCK > 1 ? 1 : T##_PITCH_C)
#define VALID_CHANNEL_COUNT(T, lanes, c) (T##_C % lanes ? T##_C - (int)(c) : lanes)
#define LOAD_CHANNELS(result, lanes, T, name, pixel, c) \
  CAT(LOAD_CHANNELS_, T##_STORAGE)(result, lanes, T, name, (pixel) + CHANNEL(T, c), VALID_CHANNEL_COUNT(T, lanes, c))
#define STORE_CHANNELS(T, name, lanes, pixel, c, value) \
  CAT(STORE_CHANNELS_, T##_STORAGE)(T, name, lanes, (pixel) + CHANNEL(T, c), VALID_CHANNEL_COUNT(T, lanes, c), value)

#define LOAD_CHANNELS_buffer(result, lanes, T, name, index, count) \
  LOAD_RUN(result, T##_VALUE, lanes, T##_TYPE, name + name##_offset + (index), CHANNEL_STRIDE(T), count, T##_ALIGNED)
#define STORE_CHANNELS_buffer(T, name, lanes, index, count, value) \
  STORE_RUN(T##_VALUE, lanes, T##_TYPE, name + name##_offset + (index), CHANNEL_STRIDE(T), count, T##_ALIGNED, value)

// ---- Images. A texel is a block of four channels. A texture has one row of texels per row of pixels.

// A driver may round toward zero when it writes a half image, so values are rounded to nearest even beforehand.
INLINE float4 round_to_half4(float4 value) {
  ushort4 bits;
  vstore_half4_rte(value, 0, (half *)&bits);
  return vload_half4(0, (half *)&bits);
}
#define TEXEL_ROUND_half round_to_half4
#define TEXEL_ROUND_bfloat round_to_bfloat4
#define TEXEL_ROUND_float
#define TEXEL_ROUND_char
#define TEXEL_ROUND_uchar
#define TEXEL_ROUND_short
#define TEXEL_ROUND_int

// No image format is bfloat16, so those images hold its bits as unsigned integers.
#define DECODE_TEXEL(T, texel) CONVERT(T##_VALUE, 4, DISPATCH_BY_TYPE(DECODE_TEXEL_, T##_TYPE)(texel))
#define DECODE_TEXEL_bfloat(texel) BITS_TO_FLOAT(4, texel)
#define DECODE_TEXEL_half
#define DECODE_TEXEL_small
#define DECODE_TEXEL_plain

// The suffix of read_image and write_image for each storage type, and the element type for each suffix.
#define IMAGE_SUFFIX_half f
#define IMAGE_SUFFIX_float f
#define IMAGE_SUFFIX_char i
#define IMAGE_SUFFIX_short i
#define IMAGE_SUFFIX_int i
#define IMAGE_SUFFIX_uchar ui
#define IMAGE_SUFFIX_bfloat ui
#define IMAGE_SUFFIX(T) CAT(IMAGE_SUFFIX_, T##_TYPE)
#define TEXEL_TYPE_f float
#define TEXEL_TYPE_i int
#define TEXEL_TYPE_ui uint

#define TEXTURE_COORDINATE(T, index) (int2)((uindex_t)(index) / 4 % T##_W, (uindex_t)(index) / 4 / T##_W)
#define READ_TEXEL(result, T, name, coordinate, count)                                                       \
  result = select((VEC(T##_VALUE, 4))0, DECODE_TEXEL(T, CAT(read_image, IMAGE_SUFFIX(T))(name, coordinate)), \
                  (int4)(0, 1, 2, 3) < (int)(count))
#define WRITE_TEXEL(T, name, coordinate, value)       \
  CAT(write_image, IMAGE_SUFFIX(T))(name, coordinate, \
                                    CONVERT(CAT(TEXEL_TYPE_, IMAGE_SUFFIX(T)), 4, CAT(TEXEL_ROUND_, T##_TYPE)(value)))

#define LOAD_CHANNELS_image_buffer(result, lanes, T, name, index, count) \
  READ_TEXEL(result, T, name, (int)((index) / 4), count)
#define STORE_CHANNELS_image_buffer(T, name, lanes, index, count, value) WRITE_TEXEL(T, name, (int)((index) / 4), value)
#define LOAD_CHANNELS_texture(result, lanes, T, name, index, count) \
  READ_TEXEL(result, T, name, TEXTURE_COORDINATE(T, index), count)
#define STORE_CHANNELS_texture(T, name, lanes, index, count, value) \
  WRITE_TEXEL(T, name, TEXTURE_COORDINATE(T, index), value)

#endif
