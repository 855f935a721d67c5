// The epilogue, which converts an accumulator to a result: bias, residual, activation, post-ops and requantization.
//
// Kernel arguments
//   EPILOGUE_ARG   the argument "epilogue", the layer's table (see post_ops.h)
//   RESIDUAL_ARG   ", residual, residual_offset" if the layer has a residual, and otherwise nothing
//
// Macros; `lanes` is 1, 2, 4, 8 or 16, and lanes may extend past the last channel
//   EPILOGUE(lanes, sum, channel, residual)              the results for the channels from `channel`
//   EPILOGUE_ALIGNED(lanes, sum, channel, residual)      the same, faster on GPUs, if `channel` is a multiple of `lanes`
//   EPILOGUE_ONE_CHANNEL(lanes, sum, channel, residual)  the results for lanes that all belong to `channel`
//   FINISH(y, lanes, sum, n, c, d, h, w)                 loads the residual, applies EPILOGUE_ALIGNED and stores
//   ACTIVATION_IS(kind), QUANTIZATION_IS(kind)           test the layer's activation and requantization in #if
//
// `sum` is a VEC(SUM_TYPE, lanes), without the bias. For Affine quantization it must be the sum of
// (x - x_zero) * (w - w_zero): the kernel subtracts the zero points, from the rows ROW_X_ZERO and ROW_W_ZERO.
// `residual` and the result are VEC(Y_VALUE, lanes), and the result is within the range of Y_TYPE. `residual` is
// ignored unless HAS_RESIDUAL.
//
// Constants, supplied by the selector, in addition to those of post_ops.h
//   HAS_BIAS, HAS_RESIDUAL, HAS_ZERO_POINTS  whether the layer has those
//   ACTIVATION, QUANTIZATION                 one of ACTIVATION_<kind> and QUANTIZATION_<kind>
//   INTEGER_SUM, FLOAT_RESULT, SMALL_RESULT  whether the accumulator is int, the result float, and under 32 bits
//   APPLY_EPILOGUE_POST_OPS(lanes, value)    the generated code of the layer's post-ops
#ifndef CLSELECT_EPILOGUE_H
#define CLSELECT_EPILOGUE_H
#include "clselect/post_ops.h"

#define QUANTIZATION_none 0      // Floats, and unscaled integer accumulators.
#define QUANTIZATION_even 1      // Affine, with a float32 multiplier.
#define QUANTIZATION_gemmlowp 2  // Affine, with a fixed-point multiplier and a shift.
#define QUANTIZATION_to_float 3  // Affine, with a float32 result.
#define QUANTIZATION_calibrated 4
#define QUANTIZATION_fixed_point 5
#define QUANTIZATION_IS(kind) (QUANTIZATION == QUANTIZATION_##kind)
#define ACTIVATION_IS(kind) (ACTIVATION == ACTIVATION_##kind)

#define EPILOGUE_WITH(channel_mode, lanes, sum, channel, residual) \
  CAT(apply_epilogue, lanes)(sum, residual, epilogue, channel, channel_mode)
#define EPILOGUE(lanes, sum, channel, residual) EPILOGUE_WITH(ADJACENT_CHANNELS, lanes, sum, channel, residual)
#define EPILOGUE_ALIGNED(lanes, sum, channel, residual) EPILOGUE_WITH(ALIGNED_CHANNELS, lanes, sum, channel, residual)
#define EPILOGUE_ONE_CHANNEL(lanes, sum, channel, residual) EPILOGUE_WITH(ONE_CHANNEL, lanes, sum, channel, residual)

#if HAS_RESIDUAL
#define RESIDUAL_ARG , INPUT(RESIDUAL, residual)
#define LOAD_RESIDUAL(v, lanes, n, c, d, h, w) \
  LOAD_CHANNELS(v, lanes, RESIDUAL, residual, PIXEL(RESIDUAL, n, d, h, w), c)
#else
#define RESIDUAL_ARG
#define LOAD_RESIDUAL(v, lanes, n, c, d, h, w)
#endif

#define FINISH(y, lanes, sum, n, c, d, h, w)                       \
  do {                                                             \
    VEC(Y_VALUE, lanes) result_ = 0;                               \
    LOAD_RESIDUAL(result_, lanes, n, c, d, h, w);                  \
    result_ = EPILOGUE_ALIGNED(lanes, sum, c, result_);            \
    STORE_CHANNELS(Y, y, lanes, PIXEL(Y, n, d, h, w), c, result_); \
  } while (0)

#define EPILOGUE_LANES 1
#include "clselect/epilogue_lanes.h"
#define EPILOGUE_LANES 2
#include "clselect/epilogue_lanes.h"
#define EPILOGUE_LANES 4
#include "clselect/epilogue_lanes.h"
#define EPILOGUE_LANES 8
#include "clselect/epilogue_lanes.h"
#define EPILOGUE_LANES 16
#include "clselect/epilogue_lanes.h"

#endif
