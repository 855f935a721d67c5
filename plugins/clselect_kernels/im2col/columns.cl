// Vectorized im2col.
//
// Layout: x has any layout. y has one row per output position, and one column per (channel, tap) pair.
// Tiling: an item copies LANES adjacent columns of ROWS_PER_ITEM rows, which are consecutive positions along the width.
// It computes the columns' source addresses once. Adjacent items write adjacent columns. Elements are copied as bit
// patterns, packed into words.
//
// Constants
//   LANES               columns per item
//   ROWS_PER_ITEM       output positions per item
//   BITS_TYPE           the unsigned integer type of an element's size
//   WORD_TYPE           uint; ulong for float64, and a smaller type if LANES elements occupy less than 4 bytes
//   WORD_COUNT          words that hold LANES elements
//   CONTIGUOUS_LANES    whether the lanes are adjacent channels of one tap, which a single load reads
//   ALIGNED_ACCESS      whether those loads, and all stores, are full aligned vectors
//   CHANNELS_LAST       1 if columns are ordered (tap, channel), 0 if (channel, tap); supplied by the selector
//   BIAS_COLUMN         1 if a column of ones follows the patch; supplied by the selector
#include "clselect/epilogue.h"
#include "clselect/items.h"

#define CHANNELS_PER_GROUP (X_C / GROUPS)
#define TAP_COUNT (WINDOW_D * WINDOW_H * WINDOW_W)
#define PATCH_SIZE (CHANNELS_PER_GROUP * TAP_COUNT)
#define COLUMN_COUNT (PATCH_SIZE + BIAS_COLUMN)
#define SOURCE_COUNT (CONTIGUOUS_LANES ? 1 : LANES)

// Multiplying an element by this constant replicates it across a word.
#define REPLICATION_FACTOR \
  (WORD_TYPE)(sizeof(BITS_TYPE) == sizeof(WORD_TYPE) ? 1 : sizeof(BITS_TYPE) == 1 ? 0x01010101 : 0x00010001)

// Whether a source that starts at the input coordinate `start_w` is inside the input for the item's row `row`.
#define IN_BOUNDS(start_w, row) ((start_w) != X_W && (start_w) + (row) * STRIDE_W < X_W)

typedef VEC(WORD_TYPE, WORD_COUNT) WordVector;

// Returns the bit pattern of `value` in the storage type.
INLINE BITS_TYPE convert_to_bits(X_VALUE value) {
  BITS_TYPE bits;
  WRITE(X_TYPE, 1, (X_TYPE *)&bits, value);
  return bits;
}

kernel WORK_GROUP(GROUP_SIZE) void im2col_columns(global const BITS_TYPE *restrict x, long x_offset,
                                                  global BITS_TYPE *restrict y, long y_offset, EPILOGUE_ARG) {
  const BITS_TYPE pad_bits = convert_to_bits(*TABLE_ROW(ROW_PAD_VALUE));
  const BITS_TYPE one_bits = convert_to_bits(1);
  FOR_EACH_ITEM(item) {
    uindex_t index = item;
    const uint first_column = take_axis(&index, CEIL_DIV(COLUMN_COUNT, LANES)) * LANES;
    const uint ow = take_axis(&index, CEIL_DIV(OUT_W, ROWS_PER_ITEM)) * ROWS_PER_ITEM;
    const uint oh = take_axis(&index, OUT_H);
    const uint od = take_axis(&index, OUT_D);
    const uint group = take_axis(&index, GROUPS);
    const uindex_t n = index;

    // Compute each lane's source for the first row.
    global const BITS_TYPE *sources[SOURCE_COUNT];
    uint start_w[SOURCE_COUNT];  // X_W marks a lane that never reads the input.
    BITS_TYPE fill_bits[SOURCE_COUNT];
    UNROLL for (uint i = 0; i < SOURCE_COUNT; i++) {
      const uint column = first_column + i;
      const uint c = CHANNELS_LAST ? column % CHANNELS_PER_GROUP : column / TAP_COUNT;
      const uint tap = CHANNELS_LAST ? column / CHANNELS_PER_GROUP : column % TAP_COUNT;
      const uint d = od * STRIDE_D + tap / (WINDOW_H * WINDOW_W) * DILATION_D - BEFORE_D;
      const uint h = oh * STRIDE_H + tap / WINDOW_W % WINDOW_H * DILATION_H - BEFORE_H;
      const uint w = ow * STRIDE_W + tap % WINDOW_W * DILATION_W - BEFORE_W;
      sources[i] = x + x_offset + INDEX(X, n, group * CHANNELS_PER_GROUP + c, d, h, w);
      start_w[i] = d < X_D && h < X_H && ((PATCH_SIZE % LANES == 0 && !BIAS_COLUMN) || column < PATCH_SIZE) ? w : X_W;
      fill_bits[i] = BIAS_COLUMN && column == PATCH_SIZE ? one_bits : pad_bits;
    }

    // Load all rows.
    WordVector rows[ROWS_PER_ITEM];
    UNROLL_ON_GPU for (uint row = 0; row < ROWS_PER_ITEM; row++) {
      const index_t offset = row * STRIDE_W * X_PITCH_W;
#if CONTIGUOUS_LANES
      rows[row] = pad_bits * REPLICATION_FACTOR;
      if (IN_BOUNDS(start_w[0], row)) {
        rows[row] = ALIGNED_ACCESS ? DEREF_ALIGNED(WORD_TYPE, WORD_COUNT, sources[0] + offset)
                                   : AS(WORD_TYPE, WORD_COUNT, VLOAD(LANES, sources[0] + offset));
      }
#else
      BITS_TYPE elements[LANES];
      UNROLL for (int i = 0; i < LANES; i++) {
        elements[i] = IN_BOUNDS(start_w[i], row) ? sources[i][offset] : fill_bits[i];
      }
      rows[row] = AS(WORD_TYPE, WORD_COUNT, VLOAD(LANES, elements));
#endif
    }

    // Store the rows that are inside the output.
    global BITS_TYPE *target =
        y + y_offset +
        ((index_t)n * Y_PITCH_N + (index_t)group * Y_PITCH_GROUP + (index_t)first_column * Y_PITCH_COLUMN +
         (index_t)((od * OUT_H + oh) * OUT_W + ow) * Y_PITCH_ROW);
    UNROLL_ON_GPU for (int row = 0; row < ROWS_PER_ITEM && (OUT_W % ROWS_PER_ITEM == 0 || ow + row < OUT_W);
                       row++, target += Y_PITCH_ROW) {
      if (ALIGNED_ACCESS) {
        DEREF_ALIGNED(WORD_TYPE, WORD_COUNT, target) = rows[row];
      } else {
        STORE_RUN(BITS_TYPE, LANES, BITS_TYPE, target, Y_PITCH_COLUMN,
                  COLUMN_COUNT % LANES ? COLUMN_COUNT - first_column : LANES, 0, AS(BITS_TYPE, LANES, rows[row]));
      }
    }
  }
}
