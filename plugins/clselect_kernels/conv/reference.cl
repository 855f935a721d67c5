// The reference convolution.
//
// Layout: x and y have any layout, view and type. w is dense: [output channel][input channel within the group][tap].
// Tiling: one item per output element.
// Constants: only those that the selector supplies.
#include "clselect/items.h"
#include "../common/products.h"
#include "../common/summation.h"
#include "../common/window_padding.h"

#define IN_CHANNELS_PER_GROUP (X_C / GROUPS)
#define OUT_CHANNELS_PER_GROUP (Y_C / GROUPS)

kernel WORK_GROUP(GROUP_SIZE) void conv_reference(INPUT(X, x), global const W_TYPE *w, OUTPUT(Y, y),
                                                  EPILOGUE_ARG RESIDUAL_ARG) {
  FOR_EACH_ITEM(item) {
    uindex_t index = item;
    const int ow = take_axis(&index, Y_W);
    const int oh = take_axis(&index, Y_H);
    const int od = take_axis(&index, Y_D);
    const int out_channel = take_axis(&index, Y_C);
    const int n = index;
    const int first_in_channel = out_channel / OUT_CHANNELS_PER_GROUP * IN_CHANNELS_PER_GROUP;
    global const W_TYPE *weights = w + (index_t)out_channel * W_PITCH_N;

    KahanSum sum = {0, 0};
    NO_UNROLL for (int tap = 0; tap < WINDOW_D * WINDOW_H * WINDOW_W; tap++) {
      // A negative coordinate wraps around, so one unsigned comparison checks both bounds.
      const uint id = INPUT_COORDINATE(D, od * (uint)STRIDE_D + tap / (WINDOW_H * WINDOW_W) * DILATION_D - BEFORE_D);
      const uint ih = INPUT_COORDINATE(H, oh * (uint)STRIDE_H + tap / WINDOW_W % WINDOW_H * DILATION_H - BEFORE_H);
      const uint iw = INPUT_COORDINATE(W, ow * (uint)STRIDE_W + tap % WINDOW_W * DILATION_W - BEFORE_W);
      if (id >= X_D || ih >= X_H || iw >= X_W) {
        continue;
      }
      NO_UNROLL for (int c = 0; c < IN_CHANNELS_PER_GROUP; c++) {
        const SUM_TYPE weight = READ(SUM_TYPE, 1, W_TYPE, weights + (index_t)c * W_PITCH_C + tap);
        const X_VALUE input = LOAD(X, x, INDEX(X, n, first_in_channel + c, id, ih, iw));
        kahan_add(&sum, (input - X_ZERO) * (weight - W_ZERO(1, out_channel)));
      }
    }
    FINISH(y, 1, sum.value, n, out_channel, od, oh, ow);
  }
}
