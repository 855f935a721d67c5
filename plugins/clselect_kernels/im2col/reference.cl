// The reference im2col.
//
// Layout: x has any layout, view and type. y has one row per output position, and one column per (channel, tap) pair.
// Tiling: one item per output element.
//
// Constants, supplied by the selector
//   CHANNELS_LAST   1 if columns are ordered (tap, channel), 0 if (channel, tap)
//   BIAS_COLUMN     1 if a column of ones follows the patch
#include "clselect/epilogue.h"
#include "clselect/items.h"

#define CHANNELS_PER_GROUP (X_C / GROUPS)
#define TAP_COUNT (WINDOW_D * WINDOW_H * WINDOW_W)
#define PATCH_SIZE ((index_t)CHANNELS_PER_GROUP * TAP_COUNT)

kernel WORK_GROUP(GROUP_SIZE) void im2col_reference(INPUT(X, x), OUTPUT(Y, y), EPILOGUE_ARG) {
  FOR_EACH_ITEM(item) {
    uindex_t index = item;
    const index_t column = take_axis(&index, PATCH_SIZE + BIAS_COLUMN);
    const index_t row = take_axis(&index, (index_t)OUT_D * OUT_H * OUT_W);
    const int group = take_axis(&index, GROUPS);
    const int n = index;
    const int c = CHANNELS_LAST ? column % CHANNELS_PER_GROUP : column / TAP_COUNT;
    const int tap = CHANNELS_LAST ? column / CHANNELS_PER_GROUP : column % TAP_COUNT;
    // A negative coordinate wraps around, so one unsigned comparison checks both bounds.
    const uint d = row / OUT_W / OUT_H * STRIDE_D + tap / (WINDOW_H * WINDOW_W) * DILATION_D - BEFORE_D;
    const uint h = row / OUT_W % OUT_H * STRIDE_H + tap / WINDOW_W % WINDOW_H * DILATION_H - BEFORE_H;
    const uint w = row % OUT_W * STRIDE_W + tap % WINDOW_W * DILATION_W - BEFORE_W;

    X_VALUE value = *TABLE_ROW(ROW_PAD_VALUE);
    if (column == PATCH_SIZE) {
      value = 1;
    } else if (d < X_D && h < X_H && w < X_W) {
      value = LOAD(X, x, INDEX(X, n, group * CHANNELS_PER_GROUP + c, d, h, w));
    }
    STORE(Y, y, (index_t)n * Y_PITCH_N + (index_t)group * Y_PITCH_GROUP + row * Y_PITCH_ROW + column * Y_PITCH_COLUMN,
          value);
  }
}
