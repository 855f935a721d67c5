// The weight gradient on NVIDIA's tensor cores. problem.h describes the operands.
//
// Tiling. The GEMM has a row for each (tap, channel) of x, which is operand A, and a column for each out channel of
// grad_y, which is operand B. A work-group computes one split of TILE_ROWS x TILE_COLUMNS sums, in K tiles of 128 bytes
// of pixels. Each warp computes MMA_TILES tiles of 16 rows by all columns. Every work-item both loads (tiles.h) and
// multiplies (multiply.h). The second warpgroup loads first, so that the two use the tensor cores alternately.
//
// Narrow groups are merged, and only the products within one of the layer's groups are stored.
//
//   USE_WGMMA             whether the main loop uses wgmma; otherwise it uses mma.sync
//   USE_3XTF32            whether float32 is multiplied as low x high + high x low + high x high, in TF32
//   ELEMENT_BYTES         the size of an element of x and grad_y
//   WARPGROUPS            the warpgroups per work-group
//   MERGED_GROUPS         the layer's groups per merged group
//   CHANNELS              the channels of x per merged group, padded to a multiple of 16 bytes
//   A_STAGES, B_STAGES    the tiles of each operand in local memory
//   LOOKAHEAD             the K tiles whose asynchronous copies are in flight
//   ASYNC_B               whether B is copied asynchronously; otherwise it passes through registers
//   B_LOAD_BYTES          the bytes of contiguous pixels per load, if B passes through registers
//   GATHER_THROUGH_L1     whether the taps of a tile share pixels of x, which are then cached in L1
#include "problem.h"

#define A_TYPE X_TYPE
#include "../implicit_gemm/tensor_core/ptx.h"
#include "../implicit_gemm/tensor_core/tf32.h"

#define WORK_ITEMS (128 * WARPGROUPS)
#define ROWS (TAPS * CHANNELS)
#define COLUMNS (MERGED_GROUPS * GROUP_OUT_CHANNELS)
#define TILE_ROWS (64 * WARPGROUPS * MMA_TILES)
#define TILE_ACCUMULATORS (TILE_COLUMNS / 2)

#include "tiles.h"
#include "multiply.h"

kernel WORK_GROUP(WORK_ITEMS) void weight_gradient_tensor_core(PROBLEM_ARGS) {
  local uchar stages[A_STAGES * A_TILE_BYTES + B_STAGES * B_TILE_BYTES] __attribute__((aligned(1024)));
  const uint local_id = get_local_id(0) % WORK_ITEMS;
  const uint lane = local_id % 32;
  const uint warp = shuffle_from_lane(local_id / 32, 0);  // The shuffle marks the value as warp-uniform.

  // Locate the tile.
  uindex_t split = get_group_id(0);  // take_axis removes the inner axes.
  const uint first_row = take_axis(&split, CEIL_DIV(ROWS, TILE_ROWS)) * TILE_ROWS;
  const uint first_column = take_axis(&split, CEIL_DIV(COLUMNS, TILE_COLUMNS)) * TILE_COLUMNS;
  const index_t group = take_axis(&split, GROUPS / MERGED_GROUPS);
  const uint first_k_tile = SPLIT_START(split, CEIL_DIV(PIXELS, TILE_PIXELS));
  const uint end_k_tile = SPLIT_START(split + 1, CEIL_DIV(PIXELS, TILE_PIXELS));
  const TileSource source = {
      .x = x + x_offset + group * X_GROUP_PITCH,
      .grad_y = grad_y + grad_y_offset + group * GRAD_Y_GROUP_PITCH,
      .first_row = first_row,
      .first_column = first_column,
      .first_pixel = first_k_tile * TILE_PIXELS,
      .end_pixel = min(end_k_tile * TILE_PIXELS, PIXELS),
      .local_base = (uint)(size_t)stages,
  };

  // Main loop.
  float accumulators[MMA_TILES][TILE_ACCUMULATORS];
  uint4 next_b[B_ITEM_CHUNKS];
  start_loading(source, next_b, local_id);
  init_accumulators(accumulators);
  // ptxas serializes asynchronous wgmma instructions, with a warning, if a loop body contains only one K tile.
  UNROLL_BY(HAS_MMA_IN_FLIGHT ? 2 : 1) for (uint step = 0; step < end_k_tile - first_k_tile; step++) {
    wait_for_tiles();
    const bool loads_first = WARPGROUPS == 2 && !HAS_MMA_IN_FLIGHT && warp >= 4;
    if (loads_first) {
      load_ahead(source, next_b, step, local_id);
    }
    multiply_k_tile(accumulators, get_a_tile_address(source, step), get_b_tile_address(source, step), warp, lane);
    if (!loads_first) {
      load_ahead(source, next_b, step, local_id);
    }
  }
  drain_main_loop(accumulators);
  __asm__ volatile("cp.async.wait_all;" ::: "memory");

  // Epilogue. Accumulator [4 * j + 2 * h + e] of a lane has its row h and the column 8 * j + lane % 4 * 2 + e.
  UNROLL for (int i = 0; i < 2 * MMA_TILES; i++) {
    const uint row = first_row + get_warp_row(warp, i / 2) + get_lane_row(lane, i % 2);
    const uint channel = row % CHANNELS;
    const uint row_group = MERGED_GROUPS > 1 ? channel / GROUP_CHANNELS : 0;
    if ((ROWS % TILE_ROWS && row >= ROWS) || channel >= MERGED_GROUPS * GROUP_CHANNELS) {
      continue;
    }
    UNROLL for (int j = 0; j < TILE_ACCUMULATORS / 2; j++) {
      const uint column = first_column + j / 2 * 8 + lane % 4 * 2 + j % 2;
      if ((MERGED_GROUPS == 1 && COLUMNS % TILE_COLUMNS == 0) ||
          column - row_group * GROUP_OUT_CHANNELS < GROUP_OUT_CHANNELS) {
        STORE_SUMS(1, 1, accumulators[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2], split, group * COLUMNS + column,
                   channel - row_group * GROUP_CHANNELS, row / CHANNELS);
      }
    }
  }
}
