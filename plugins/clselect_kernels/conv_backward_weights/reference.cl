// The reference weight gradient.
//
// Layout: x and grad_y have any layout and view. y is [out channel][input channel within the group][tap].
// Tiling: one item per output element.
// Constants: only those that the selector supplies.
#include "clselect/items.h"
#include "../common/summation.h"
#include "gradient.h"

kernel WORK_GROUP(GROUP_SIZE) void conv_backward_weights_reference(INPUT(X, x), INPUT(GRAD_Y, grad_y), OUTPUT(Y, y),
                                                                   EPILOGUE_ARG RESIDUAL_ARG) {
  FOR_EACH_ITEM(item) {
    uindex_t index = item;
    const uint tap = take_axis(&index, TAPS);
    const uint channel = take_axis(&index, GROUP_CHANNELS);
    const uint out_channel = index;
    const Position tap_position = get_tap_position(tap);
    const index_t x_channel_offset = CHANNEL(X, out_channel / GROUP_OUT_CHANNELS * GROUP_CHANNELS + channel);

    KahanSum sum = {0, 0};
    NO_UNROLL for (uindex_t pixel = 0; pixel < PIXELS; pixel++) {
      const Position origin = get_window_origin(pixel);
      if (is_tap_in_bounds(origin, tap_position)) {
        const index_t gradient_offset = INDEX(GRAD_Y, origin.n, out_channel, pixel / OUT_W / OUT_H % OUT_D,
                                              pixel / OUT_W % OUT_H, pixel % OUT_W);
        const X_VALUE input = LOAD(X, x, get_x_offset(origin) + get_x_offset(tap_position) + x_channel_offset);
        kahan_add(&sum, input * LOAD(GRAD_Y, grad_y, gradient_offset));
      }
    }
    STORE_RESULT(1, 1, sum.value, out_channel, channel, tap);
  }
}
