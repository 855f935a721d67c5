// The reference max and average pooling.
//
// Layout: any layout, view and type.
// Tiling: one item per output element. It visits only the taps inside the input.
// Constants: those of pooling.h.
#include "clselect/items.h"
#include "../common/summation.h"
#include "pooling.h"

#define FOR_EACH_VALID_TAP(A, k, out) NO_UNROLL for (int k = FIRST_VALID_TAP(A, out); k < TAP_END(A, out, X_##A); k++)
#define INPUT_COORDINATE(A, k, out) (WINDOW_START(A, out) + k * DILATION_##A)

kernel WORK_GROUP(GROUP_SIZE) void pool_reference(POOL_ARGS) {
  FOR_EACH_ITEM(item) {
    uindex_t index = item;
    const int w = take_axis(&index, Y_W);
    const int h = take_axis(&index, Y_H);
    const int d = take_axis(&index, Y_D);
    const int c = take_axis(&index, Y_C);
    const int n = index;

    KahanSum result = {IDENTITY, 0};  // Max pooling uses only result.value.
    int argmax = get_first_valid_tap(d, h, w);
    FOR_EACH_VALID_TAP(D, kd, d) {
      FOR_EACH_VALID_TAP(H, kh, h) {
        FOR_EACH_VALID_TAP(W, kw, w) {
          const SUM_TYPE value = LOAD(
              X, x, INDEX(X, n, c, INPUT_COORDINATE(D, kd, d), INPUT_COORDINATE(H, kh, h), INPUT_COORDINATE(W, kw, w)));
          if (!IS_MAX) {
            kahan_add(&result, value);
          } else if (IS_NEW_MAXIMUM(value, result.value)) {
            result.value = value;
            argmax = (kd * WINDOW_H + kh) * WINDOW_W + kw;
          }
        }
      }
    }

#if !IS_MAX
    COMPUTE_AVERAGE(1, result.value, (SUM_TYPE)count_valid_taps(d, h, w), (SUM_TYPE)count_padded_taps(d, h, w));
#elif HAS_INDICES
    STORE(INDICES, indices, INDEX(INDICES, n, c, d, h, w), TAP_TO_INDEX(argmax, d, h, w));
#endif
    FINISH(y, 1, result.value, n, c, d, h, w);
  }
}
