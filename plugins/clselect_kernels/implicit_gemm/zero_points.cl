// Precomputes the zero-point terms of Affine quantization, for cores that multiply raw 8-bit values. Over n products,
//
//   sum((x - x_zero) * (w - w_zero)) = sum(x * w) - w_zero * sum(x) + x_zero * (n * w_zero - sum(w))
//
// `corrections`, with the layout [group][column], receives the last term. The channels that staging appends count
// towards n, with x = x_zero and w = 0. `padding` receives x_zero for each channel of a pixel outside the input.
// An item is one element of each buffer.
//
//   CORRECTIONS_PITCH   the elements per group in `corrections`
//   PADDING_SIZE        the elements in `padding`
#include "clselect/items.h"
#include "problem.h"

kernel WORK_GROUP(GROUP_SIZE) void compute_zero_point_corrections(INPUT(W, w), EPILOGUE_ARG, global int *corrections,
                                                                  global A_TYPE *padding) {
  FOR_EACH_ITEM(item) {
    if (item < PADDING_SIZE) {
      padding[item] = X_ZERO;
    }
    const uint group = item / CORRECTIONS_PITCH;
    const uint column = item % CORRECTIONS_PITCH;
    if (group >= GROUP_COUNT) {
      continue;
    }
    const int tap_count = VARIABLE_TAP_COUNT ? get_tap_count(group) : W_TAPS;
    const int appended_products = (VARIABLE_TAP_COUNT ? tap_count : TAPS) * CHANNELS - tap_count * W_CHANNELS;
    int sum = column < COLUMNS ? appended_products * W_ZERO(1, OUTPUT_CHANNEL(group, column)) : 0;
    if (column < COLUMNS) {
      for (int channel = 0; channel < W_CHANNELS; channel++) {
        for (int tap = 0; tap < tap_count; tap++) {
          const int weight = LOAD(W, w, WEIGHT_OFFSET(get_b_group(group), column, tap, channel));
          sum += W_ZERO(1, OUTPUT_CHANNEL(group, column)) - weight;
        }
      }
    }
    corrections[item] = X_ZERO * sum;
  }
}
