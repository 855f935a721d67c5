// The tile scheduler, and the pipeline in local memory between the producer and the consumers.
//
// Layout of local memory:
//
//   [A_STAGES A tiles][STAGES B tiles][STAGES pairs of mbarriers][16 bytes that are written and never read]
//
// A stage's full barrier completes when its B tile and the corresponding A tile have arrived. Its empty barrier
// completes when every consumer warp has released the stage.
//
// An A tile is [row][128 bytes]. The chunks of a row are XOR-swizzled, so that the eight rows of an ldmatrix are in
// different banks. With HALO, its rows are consecutive input pixels, then one row with the padding value. With
// PLANAR_COPY_BYTES it is [channel][row] instead, and A_TILE_ROWS includes padding against bank conflicts.
#include "layout.h"
#include "ptx.h"

#define WARP_SIZE 32
#define WARPGROUP_SIZE 128
#define CONSUMER_WARPS (4 * CONSUMER_WARPGROUPS)
#define WARP_ROWS (16 * MMA_TILES)
#define LANE_ROWS (2 * MMA_TILES)
#define TILE_ROWS (CONSUMER_WARPS * WARP_ROWS)
#define OUTPUT_TILES (COLUMN_TILES * GROUP_COUNT * CEIL_DIV(ROWS, TILE_ROWS))

#define A_ROW_BYTES 128
#define A_TILE_BYTES (A_TILE_ROWS * A_ROW_BYTES)
#define A_PLANE_BYTES (A_TILE_ROWS * ELEMENT_BYTES)
#define B_TILES_OFFSET (A_STAGES * A_TILE_BYTES)
#define BARRIERS_OFFSET (B_TILES_OFFSET + STAGES * B_TILE_BYTES)
#define SINK_OFFSET (BARRIERS_OFFSET + 16 * STAGES)
#define LOCAL_BYTES (SINK_OFFSET + 16)

// One split of one output tile, whose first element is (row, column).
typedef struct {
  uint tile_index;
  uint group;
  uint row;
  uint column;
  uint split;
  uint first_k_tile;
  uint end_k_tile;
} WorkTile;

// Returns work tile number `index`, in the order [split][row tile][group][column tile]. If the groups differ in their
// tap count, they precede the row tiles, so that each work-group receives some of each.
INLINE WorkTile get_work_tile(uint index) {
  const uint split = SPLIT_COUNT > 1 ? index / OUTPUT_TILES : 0;
  const uint tile_index = index - split * OUTPUT_TILES;
  const uint row_tiles = CEIL_DIV(ROWS, TILE_ROWS);
  const uint panel = tile_index / COLUMN_TILES;
  const uint group = VARIABLE_TAP_COUNT ? panel / row_tiles : panel % GROUP_COUNT;
  const WorkTile work = {
      .tile_index = tile_index,
      .group = group,
      .row = (VARIABLE_TAP_COUNT ? panel % row_tiles : tile_index / (COLUMN_TILES * GROUP_COUNT)) * TILE_ROWS,
      .column = tile_index % COLUMN_TILES * TILE_COLUMNS,
      .split = split,
      .first_k_tile = split * K_TILES_PER_SPLIT,
      .end_k_tile = min((split + 1) * K_TILES_PER_SPLIT, count_k_tiles(get_tap_count(group))),
  };
  return work;
}

// A loop over the indices of this work-group's work tiles.
#define FOR_EACH_WORK_TILE(index) \
  NO_UNROLL for (uint index = get_group_id(0); index < OUTPUT_TILES * SPLIT_COUNT; index += WORK_GROUPS)

typedef struct {
  uint base;     // The address of the local memory allocation
  uint stage;    // The index of the B tile and the barriers
  uint phase;    // The number of times that `stage` has wrapped around
  uint a_stage;  // The index of the A tile
} PipelineState;

INLINE uint get_full_barrier(PipelineState state) {
  return state.base + BARRIERS_OFFSET + state.stage * 16;
}

INLINE uint get_empty_barrier(PipelineState state) {
  return get_full_barrier(state) + 8;
}

INLINE uint get_b_tile_address(PipelineState state) {
  return state.base + B_TILES_OFFSET + state.stage * B_TILE_BYTES;
}

// Advances `state` past `k_tile`.
INLINE void advance_pipeline(PipelineState *state, uint k_tile) {
  state->stage++;
  if (state->stage == STAGES) {
    state->stage = 0;
    state->phase++;
  }
  if (!HALO) {
    state->a_stage = state->stage;
  } else if (k_tile % K_TILES_PER_A_TILE == K_TILES_PER_A_TILE - 1) {
    state->a_stage = (state->a_stage + 1) % A_STAGES;
  }
}

// Signals that this warp has finished reading a stage.
INLINE void release_stage(uint empty_barrier, uint lane) {
  sync_warp();
  if (lane == 0) {
    mbarrier_arrive(empty_barrier);
  }
}

// Returns the row within a warp's WARP_ROWS that is row `matrix_row` of its 8-row matrix number `matrix`.
// If the rows of the input or the output are contiguous, each lane gets consecutive rows. With A_FROM_LOCAL, the
// matrices of one wgmma must have a constant stride.
INLINE uint get_warp_row(uint matrix, uint matrix_row) {
  if (STORE_ALONG_ROWS || PLANAR_COPY_BYTES) {
    return matrix_row * LANE_ROWS + matrix;
  }
  return (A_FROM_LOCAL ? matrix % 2 * MMA_TILES + matrix / 2 : matrix) * 8 + matrix_row;
}

// Returns the swizzled address of a chunk of the current A tile.
INLINE uint get_a_chunk_address(PipelineState state, uint row, uint chunk) {
  // The power-of-two factor of the distance between the rows of one ldmatrix.
  const uint swizzle_stride = (STORE_ALONG_ROWS ? LANE_ROWS : 1) * (HALO ? STRIDE_W & -STRIDE_W : 1);
  return state.base + state.a_stage * A_TILE_BYTES + row * A_ROW_BYTES + ((chunk ^ (row / swizzle_stride % 8)) << 4);
}

// Returns the address of an element of the current A tile, in the planar layout.
INLINE uint get_planar_a_address(PipelineState state, uint channel, uint row) {
  return state.base + state.a_stage * A_TILE_BYTES + channel * A_PLANE_BYTES + row * ELEMENT_BYTES;
}

// Returns the row-major index of the input pixel at the origin of the window of `row`. It may be negative.
INLINE int get_origin_pixel(uint group, uint row) {
  const Window window = get_window(group, row);
  const int image = row / (OUT_D * OUT_H * OUT_W);
  return ((image * SIZE_D + window.d) * SIZE_H + window.h) * SIZE_W + window.w;
}
