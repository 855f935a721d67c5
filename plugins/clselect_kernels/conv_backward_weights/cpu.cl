// The weight gradient on a CPU. problem.h describes the operands.
//
// Tiling. The GEMM has a row for each out channel and a column for each (tap, channel). An item is one split of a block
// of BLOCK_ROWS rows by BLOCK_TAPS x BLOCK_CHANNELS columns, and runs on one core:
//
//   for each range of BLOCK_PIXELS pixels: copy the block's rows of grad_y to the stack
//     for each panel of TILE_COLUMNS columns: gather x to the stack as [pixel][column], where it stays in L1
//       for each tile of TILE_ROWS rows: broadcast grad_y, multiply-add in registers, and add to the block's sums
//
// The copy of grad_y is [row][pixel] if its pixels are contiguous, and otherwise [tile][pixel][row].
//
//   TILE_ROWS      the rows per register tile, at most 8
//   TILE_VECTORS   the vectors of LANES columns per register tile
//   GATHER_LANES   the channels of x per load; it divides LANES and BLOCK_CHANNELS
#include "clselect/items.h"
#include "problem.h"

#define TILE_COLUMNS (TILE_VECTORS * LANES)
#define BLOCK_COLUMNS (BLOCK_TAPS * BLOCK_CHANNELS)
#define PANELS CEIL_DIV(BLOCK_COLUMNS, TILE_COLUMNS)
#define PANEL_GROUPS (TILE_COLUMNS / GATHER_LANES)
#define COPY_LANES 8
// Each vector of the copy of grad_y may overwrite COPY_LANES elements, so every row or tile ends with padding.
#define PLANAR_COPY (GRAD_Y_PITCH_C != 1)
#define COPY_ROW_PITCH (PLANAR_COPY ? BLOCK_PIXELS + COPY_LANES : 1)
#define COPY_PIXEL_PITCH (PLANAR_COPY ? 1 : TILE_ROWS)
#define COPY_TILE_PITCH (TILE_ROWS * (BLOCK_PIXELS + COPY_LANES))
#define CACHE_ALIGNED __attribute__((aligned(64)))

typedef VEC(SUM_TYPE, LANES) Vector;

// Copies `row_count` rows of `pixel_count` pixels. The other rows of the last tile are zero.
INLINE void copy_gradient(SUM_TYPE *copy, global const GRAD_Y_TYPE *grad_y, uint first_pixel, int pixel_count,
                          int row_count) {
  VEC(SUM_TYPE, COPY_LANES) values;
#if PLANAR_COPY
  NO_UNROLL for (int row = 0; row < CEIL_DIV(row_count, TILE_ROWS) * TILE_ROWS; row++) {
    NO_UNROLL for (int pixel = 0, length; pixel < pixel_count; pixel += length) {
      length = min(pixel_count - pixel, (int)(GRAD_Y_SEGMENT - (first_pixel + pixel) % GRAD_Y_SEGMENT));
      global const GRAD_Y_TYPE *segment =
          grad_y + LOCATE(first_pixel + pixel, GRAD_Y_PIXEL_MAP) + (long)row * GRAD_Y_PITCH_C;
      NO_UNROLL for (long i = 0; i < length; i += COPY_LANES) {
        LOAD_RUN(values, SUM_TYPE, COPY_LANES, GRAD_Y_TYPE, segment + i * GRAD_Y_PIXEL_PITCH, GRAD_Y_PIXEL_PITCH,
                 row < row_count ? length - i : 0, 0);
        VSTORE(COPY_LANES, copy + row * COPY_ROW_PITCH + pixel + i, values);
      }
    }
  }
#else
  NO_UNROLL for (int pixel = 0; pixel < pixel_count; pixel++) {
    global const GRAD_Y_TYPE *source = grad_y + LOCATE(first_pixel + pixel, GRAD_Y_PIXEL_MAP);
    SUM_TYPE *target = copy + pixel * TILE_ROWS;
    NO_UNROLL for (long row = 0; row < row_count; row += TILE_ROWS, target += COPY_TILE_PITCH) {
      LOAD_RUN(values, SUM_TYPE, COPY_LANES, GRAD_Y_TYPE, source + row, 1, row_count - row, 0);
      VSTORE(COPY_LANES, target, values);
    }
  }
#endif
}

typedef struct {
  Position origin;
  index_t offset;
  bool is_interior;  // Whether all of the window is inside x
} Window;

// The source of GATHER_LANES columns of a panel: `count` channels of one tap.
typedef struct {
  Position tap;
  long offset;
  int count;
} ColumnGroup;

INLINE Window get_window(uint pixel) {
  const Position origin = get_window_origin(pixel);
  const bool is_interior =
      is_tap_in_bounds(origin, get_tap_position(0)) & is_tap_in_bounds(origin, get_tap_position(TAPS - 1));
  const Window window = {origin, get_x_offset(origin), is_interior};
  return window;
}

// Returns the source of `column` of a block. Columns past the block's end repeat earlier ones, and are never stored.
INLINE ColumnGroup get_column_group(int column, int first_tap, int channel_count) {
  const int channel = column % BLOCK_CHANNELS < channel_count ? column % BLOCK_CHANNELS : 0;
  const Position tap = get_tap_position(min(first_tap + column / BLOCK_CHANNELS, TAPS - 1));
  const ColumnGroup source = {tap, get_x_offset(tap) + (long)channel * X_PITCH_C, channel_count - channel};
  return source;
}

INLINE VEC(SUM_TYPE, GATHER_LANES) load_column_group(global const X_TYPE *window_x, ColumnGroup source) {
  VEC(SUM_TYPE, GATHER_LANES) values;
  LOAD_RUN(values, SUM_TYPE, GATHER_LANES, X_TYPE, window_x + source.offset, X_PITCH_C,
           GROUP_CHANNELS % GATHER_LANES ? source.count : GATHER_LANES, 0);
  return values;
}

INLINE void gather_panel(SUM_TYPE *panel, global const X_TYPE *x, const Window *windows, int pixel_count,
                         const ColumnGroup *sources) {
  NO_UNROLL for (long pixel = 0; pixel < pixel_count; pixel++, panel += TILE_COLUMNS) {
    global const X_TYPE *window_x = x + windows[pixel].offset;
    if (windows[pixel].is_interior) {
      UNROLL for (int i = 0; i < PANEL_GROUPS; i++) {
        VSTORE(GATHER_LANES, panel + i * GATHER_LANES, load_column_group(window_x, sources[i]));
      }
      continue;
    }
    UNROLL_BY(MIN(PANEL_GROUPS, 4)) for (int i = 0; i < PANEL_GROUPS; i++) {
      const bool in_bounds = is_tap_in_bounds(windows[pixel].origin, sources[i].tap);
      VSTORE(GATHER_LANES, panel + i * GATHER_LANES, in_bounds ? load_column_group(window_x, sources[i]) : 0);
    }
  }
}

// The microkernel: adds the product of a tile of the copy of grad_y and a panel of x to `sums`, or replaces them.
INLINE void accumulate_tile(Vector *sums, const SUM_TYPE *gradient, const Vector *panel, int pixel_count,
                            bool is_first) {
  Vector accumulators[TILE_ROWS][TILE_VECTORS];
  UNROLL for (int i = 0; i < TILE_ROWS * TILE_VECTORS; i++) {
    accumulators[i / TILE_VECTORS][i % TILE_VECTORS] = 0;
  }
  UNROLL_BY(2) for (long pixel = 0; pixel < pixel_count; pixel++) {
    UNROLL for (int r = 0; r < TILE_ROWS; r++) {
      const Vector value = gradient[r * COPY_ROW_PITCH + pixel * COPY_PIXEL_PITCH];
      UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
        accumulators[r][v] += value * panel[pixel * TILE_VECTORS + v];
      }
    }
  }
  UNROLL for (int r = 0; r < TILE_ROWS; r++) {
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      Vector *sum = sums + r * PANELS * TILE_VECTORS + v;
      *sum = is_first ? accumulators[r][v] : *sum + accumulators[r][v];
    }
  }
}

kernel WORK_GROUP(GROUP_SIZE) void weight_gradient_cpu(PROBLEM_ARGS) {
  SUM_TYPE gradient[BLOCK_ROWS / TILE_ROWS * COPY_TILE_PITCH] CACHE_ALIGNED;
  Vector panel[BLOCK_PIXELS * TILE_VECTORS] CACHE_ALIGNED;
  Vector sums[BLOCK_ROWS][PANELS * TILE_VECTORS] CACHE_ALIGNED;
  Window windows[BLOCK_PIXELS];

  FOR_EACH_ITEM(item) {
    // Locate the block.
    uindex_t split = item;  // take_axis removes the inner axes.
    const int first_tap = take_axis(&split, CEIL_DIV(TAPS, BLOCK_TAPS)) * BLOCK_TAPS;
    const int first_channel = take_axis(&split, CEIL_DIV(GROUP_CHANNELS, BLOCK_CHANNELS)) * BLOCK_CHANNELS;
    const int first_row = take_axis(&split, CEIL_DIV(GROUP_OUT_CHANNELS, BLOCK_ROWS)) * BLOCK_ROWS;
    const long group = take_axis(&split, GROUPS);
    const int tap_count = TAPS % BLOCK_TAPS ? min(TAPS - first_tap, BLOCK_TAPS) : BLOCK_TAPS;
    const int channel_count = min(GROUP_CHANNELS - first_channel, BLOCK_CHANNELS);
    const int column_count = (tap_count - 1) * BLOCK_CHANNELS + channel_count;
    const int row_count = min(GROUP_OUT_CHANNELS - first_row, BLOCK_ROWS);
    global const X_TYPE *block_x = x + x_offset + group * X_GROUP_PITCH + (long)first_channel * X_PITCH_C;
    global const GRAD_Y_TYPE *block_grad_y =
        grad_y + grad_y_offset + group * GRAD_Y_GROUP_PITCH + (long)first_row * GRAD_Y_PITCH_C;

    // Main loop.
    const uint start = SPLIT_START(split, PIXELS);
    const uint end = SPLIT_START(split + 1, PIXELS);
    NO_UNROLL for (uint first_pixel = start; first_pixel < end; first_pixel += BLOCK_PIXELS) {
      const int pixel_count = min(end - first_pixel, (uint)BLOCK_PIXELS);
      copy_gradient(gradient, block_grad_y, first_pixel, pixel_count, row_count);
      NO_UNROLL for (int pixel = 0; pixel < pixel_count; pixel++) {
        windows[pixel] = get_window(first_pixel + pixel);
      }
      NO_UNROLL for (int column = 0; column < column_count; column += TILE_COLUMNS) {
        ColumnGroup sources[PANEL_GROUPS];
        NO_UNROLL for (int i = 0; i < PANEL_GROUPS; i++) {
          sources[i] = get_column_group(column + i * GATHER_LANES, first_tap, channel_count);
        }
        gather_panel((SUM_TYPE *)panel, block_x, windows, pixel_count, sources);
        NO_UNROLL for (int row = 0; row < row_count; row += TILE_ROWS) {
          accumulate_tile(sums[row] + column / LANES, gradient + row / TILE_ROWS * COPY_TILE_PITCH, panel, pixel_count,
                          first_pixel == start);
        }
      }
    }

    // Store the block in the order of its target, where either the channels or the taps are contiguous.
    NO_UNROLL for (int row = 0; row < row_count; row++) {
      const uint out_channel = group * GROUP_OUT_CHANNELS + first_row + row;
      const SUM_TYPE *row_sums = (const SUM_TYPE *)sums[row];
#if HAS_PARTIAL_SUMS || TAPS == 1
      NO_UNROLL for (int tap = 0; tap < tap_count; tap++) {
        NO_UNROLL for (int channel = 0; channel < channel_count; channel += GATHER_LANES) {
          STORE_SUMS(GATHER_LANES, GROUP_CHANNELS % GATHER_LANES ? channel_count - channel : GATHER_LANES,
                     VLOAD(GATHER_LANES, row_sums + tap * BLOCK_CHANNELS + channel), split, out_channel,
                     first_channel + channel, first_tap + tap);
        }
      }
#else
      NO_UNROLL for (int channel = 0; channel < channel_count; channel++) {
        UNROLL_BY(MIN(BLOCK_TAPS, 9)) for (int tap = 0; tap < tap_count; tap++) {
          STORE_SUMS(1, 1, row_sums[tap * BLOCK_CHANNELS + channel], split, out_channel, first_channel + channel,
                     (uint)((TAPS == BLOCK_TAPS ? 0 : first_tap) + tap));
        }
      }
#endif
    }
  }
}
