// The weight gradient of a depthwise convolution. problem.h describes the operands.
//
// Tiling. A work-item accumulates TILE_LINES x TILE_WIDTH taps of LANES channels in registers. A step covers a block of
// BLOCK_WIDTH pixels of one line, and loads each input that their windows share once. A work-group computes one split
// of one tile of taps for CHANNEL_VECTORS vectors of channels. On a GPU, SLOTS work-items share each vector, take every
// SLOTS-th block, and add their sums through local memory. On a CPU, one work-item loops over the vectors.
//
//   TILE_LINES      the lines of the window, over its depth and height, per tile of taps
//   TILE_WIDTH      the taps along the width per tile
//   INPUT_STEP      a divisor of the distance between any two inputs of a block's line
//   X_LANES, GRAD_Y_LANES   the widths of the widest aligned vectors of channels
#include "problem.h"

#define WINDOW_LINES (WINDOW_D * WINDOW_H)
#define TILE_TAPS (TILE_LINES * TILE_WIDTH)
#define TILE_CHANNELS (CHANNEL_VECTORS * LANES)
#define LINE_BLOCKS CEIL_DIV(OUT_W, BLOCK_WIDTH)
#define BLOCKS (PIXELS / OUT_W * LINE_BLOCKS)
#define BLOCK_INPUTS (((BLOCK_WIDTH - 1) * STRIDE_W + (TILE_WIDTH - 1) * DILATION_W) / INPUT_STEP + 1)
#define CPU_CHUNK_BLOCKS 4

typedef VEC(SUM_TYPE, LANES) Vector;

// The first line and the first column of the window that a tile of taps covers.
typedef struct {
  uint line, column;
} TapTile;

// Adds the products of one block to `sums`. `x` and `grad_y` point to the first of `count` channels.
INLINE void accumulate_block(Vector *sums, global const X_TYPE *x, global const GRAD_Y_TYPE *grad_y, TapTile tile,
                             uint block, int count) {
  const uint ow = block % LINE_BLOCKS * BLOCK_WIDTH;
  const uint first_pixel = block / LINE_BLOCKS * OUT_W + ow;
  const Position origin = get_window_origin(first_pixel);
  const int width = OUT_W % BLOCK_WIDTH ? OUT_W - ow : BLOCK_WIDTH;
  grad_y += LOCATE(first_pixel, GRAD_Y_PIXEL_MAP);
  Vector gradients[BLOCK_WIDTH];
  UNROLL for (int i = 0; i < BLOCK_WIDTH; i++) {
    LOAD_RUN(gradients[i], SUM_TYPE, LANES, GRAD_Y_TYPE, grad_y + min(i, width - 1) * GRAD_Y_PITCH_W,
             GRAD_Y_PITCH_C, count, GRAD_Y_LANES);
  }

  UNROLL for (int line = 0; line < TILE_LINES; line++) {
    const Position tap = get_tap_position((tile.line + line) * WINDOW_W + tile.column);
    const bool is_line_in_bounds = AXIS_IN_BOUNDS(D, origin.d, tap.d) & AXIS_IN_BOUNDS(H, origin.h, tap.h);
    global const X_TYPE *line_x = x + (get_x_offset(origin) + get_x_offset(tap));
    Vector inputs[BLOCK_INPUTS];
    UNROLL for (int i = 0; i < BLOCK_INPUTS; i++) {
      inputs[i] = 0;
      if (is_line_in_bounds && (uint)origin.w + tap.w + i * INPUT_STEP < X_W) {
        LOAD_RUN(inputs[i], SUM_TYPE, LANES, X_TYPE, line_x + (long)i * INPUT_STEP * X_PITCH_W, X_PITCH_C, count,
                 X_LANES);
      }
    }
    UNROLL for (int i = 0; i < BLOCK_WIDTH; i++) {
      UNROLL for (int column = 0; column < TILE_WIDTH; column++) {
        if (i < width) {
          sums[line * TILE_WIDTH + column] += gradients[i] * inputs[(i * STRIDE_W + column * DILATION_W) / INPUT_STEP];
        }
      }
    }
  }
}

// Sets `sums` to those of every `step`-th block from `start` to `end`, for the vector that starts at `channel`.
INLINE void accumulate_blocks(Vector *sums, global const X_TYPE *x, global const GRAD_Y_TYPE *grad_y, TapTile tile,
                              uint channel, uint start, uint end, uint step) {
  UNROLL for (int tap = 0; tap < TILE_TAPS; tap++) {
    sums[tap] = 0;
  }
  x += (index_t)(channel / GROUP_OUT_CHANNELS) * X_PITCH_C;
  grad_y += (index_t)channel * GRAD_Y_PITCH_C;
  NO_UNROLL for (uint block = start; block < end && channel < Y_N; block += step) {
    accumulate_block(sums, x, grad_y, tile, block, Y_N % LANES ? Y_N - (int)channel : LANES);
  }
}

kernel WORK_GROUP(GROUP_SIZE) EXPLICITLY_VECTORIZED void weight_gradient_depthwise(PROBLEM_ARGS) {
  uindex_t split = get_group_id(0);  // take_axis removes the inner axes.
  TapTile tile;
  tile.column = take_axis(&split, CEIL_DIV(WINDOW_W, TILE_WIDTH)) * TILE_WIDTH;
  tile.line = take_axis(&split, WINDOW_LINES / TILE_LINES) * TILE_LINES;
  const uint first_channel = take_axis(&split, CEIL_DIV(Y_N, TILE_CHANNELS)) * TILE_CHANNELS;
  const uint start = SPLIT_START(split, BLOCKS);
  const uint end = SPLIT_START(split + 1, BLOCKS);
  const uint local_id = get_local_id(0);
  x += x_offset;
  grad_y += grad_y_offset;
  Vector sums[TILE_TAPS];

#if GROUP_SIZE == 1
  // All vectors read a chunk of blocks while it is in the cache.
  Vector slot_sums[1][TILE_TAPS][CHANNEL_VECTORS];
  NO_UNROLL for (uint chunk = start; chunk < end; chunk += CPU_CHUNK_BLOCKS) {
    NO_UNROLL for (uint v = 0; v < CHANNEL_VECTORS; v++) {
      accumulate_blocks(sums, x, grad_y, tile, first_channel + v * LANES, chunk, min(chunk + CPU_CHUNK_BLOCKS, end), 1);
      UNROLL for (int tap = 0; tap < TILE_TAPS; tap++) {
        slot_sums[0][tap][v] = chunk == start ? sums[tap] : slot_sums[0][tap][v] + sums[tap];
      }
    }
  }
#define SLOT_SUM(slot, tap, tile_channel) ((const SUM_TYPE *)slot_sums[slot][tap])[tile_channel]
#else
  local Vector slot_sums[SLOTS][TILE_TAPS][CHANNEL_VECTORS];
  const uint v = local_id % CHANNEL_VECTORS;
  const uint own_slot = local_id / CHANNEL_VECTORS;
  accumulate_blocks(sums, x, grad_y, tile, first_channel + v * LANES, start + own_slot, end, SLOTS);
  UNROLL for (int tap = 0; tap < TILE_TAPS; tap++) {
    slot_sums[own_slot][tap][v] = sums[tap];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
#define SLOT_SUM(slot, tap, tile_channel) ((local const SUM_TYPE *)slot_sums[slot][tap])[tile_channel]
#endif

  NO_UNROLL for (uint index = local_id; index < TILE_TAPS * TILE_CHANNELS; index += GROUP_SIZE) {
    const uint tap = index % TILE_TAPS;
    const uint channel = first_channel + index / TILE_TAPS;
    const uint column = tile.column + tap % TILE_WIDTH;
    SUM_TYPE sum = 0;
    UNROLL_BY(16) for (uint slot = 0; slot < SLOTS; slot++) {
      sum += SLOT_SUM(slot, tap, index / TILE_TAPS);
    }
    if (channel < Y_N && column < WINDOW_W) {
      STORE_SUMS(1, 1, sum, split, channel, 0, (tile.line + tap / TILE_WIDTH) * WINDOW_W + column);
    }
  }
}
