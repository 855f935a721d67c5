// A 1x1 convolution. A work-item computes one output, and a work-group GROUP_SIZE pixels of one output channel.
// The group shares that channel's weights through local memory, GROUP_SIZE at a time.
#include "clselect/epilogue.h"

kernel WORK_GROUP(GROUP_SIZE) void pointwise(INPUT(X, x), global const W_TYPE *w, OUTPUT(Y, y),
                                             EPILOGUE_ARG RESIDUAL_ARG) {
  local float weights[GROUP_SIZE];
  const int id = get_local_id(0), filter = get_global_id(1), n = get_global_id(2);
  // Work-items past the last pixel repeat it, since every one of them must reach the barriers.
  const int pixel = min((int)get_global_id(0), Y_H * Y_W - 1), row = pixel / Y_W, column = pixel % Y_W;

  float sum = 0;
  for (int first = 0; first < X_C; first += GROUP_SIZE) {
    const int count = min(X_C - first, GROUP_SIZE);
    if (id < count) weights[id] = READ(float, 1, W_TYPE, w + filter * X_C + first + id);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int c = 0; c < count; c++)
      sum += weights[c] * LOAD(X, x, INDEX(X, n, first + c, 0, row * STRIDE_H, column * STRIDE_W));
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  // FINISH adds the bias and the residual, applies the activation, and stores.
  if (get_global_id(0) < Y_H * Y_W) FINISH(y, 1, sum, n, filter, 0, row, column);
}
