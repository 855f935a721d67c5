// Direct filtering with any window. The code size does not depend on the window.
//
// Layout: see problem.h.
//
// Tiling: a work-group computes a block of results for BLOCK_CHANNELS output channels. It makes one pass for each
// input channel and chunk of the window. A pass copies the chunk's weights, and the patch of x that they cover, into
// local memory, converted to `real` and with the padding filled in. Each work-item then accumulates its tiles.
//
// A tile is TILE_ROWS x TILE_VECTORS accumulators. For each column of the chunk, it loads every patch row once and
// multiplies it into all tile rows whose window holds that row:
//
//   patch row      0    1    2    3    4    5       (3 tile rows, 4 weight rows)
//   tile row 0     w0   w1   w2   w3
//   tile row 1          w0   w1   w2   w3
//   tile row 2               w0   w1   w2   w3
//                  prologue  main loop  epilogue
//
// A chunk with one row has no such reuse, so it is folded: the tile's rows are consecutive segments of one output row,
// and the patch and the weights are read as matrices whose rows are one segment long.
//
// Constants
//   TILE_ROWS, TILE_VECTORS    the shape of a tile
//   GROUP_W, GROUP_H           the work-items along and across a row; adjacent work-items have adjacent vectors
//   TILES_W, TILES_H           the tiles of one work-item, along and across a row
//   BLOCK_CHANNELS             the output channels of a block; it divides OUTPUTS_PER_GROUP
//   CHUNK_H, CHUNK_W           the taps of a chunk
//   IS_FOLDED                  whether a block lies in one output row; CHUNK_H is then 1
//   PATCH_ROWS, PATCH_VECTORS  the shape of the patch
#include "problem.h"

#define TILE_WIDTH (TILE_VECTORS * GROUP_W * LANES)
#define TILE_COUNT (BLOCK_CHANNELS * TILES_H * TILES_W)
#define BLOCK_TILE_ROWS (TILES_H * GROUP_H * TILE_ROWS)
#define PATCH_PITCH (PATCH_VECTORS * LANES)
#define CHUNKS_H CEIL_DIV(WINDOW_H, CHUNK_H)
#define CHUNKS_W CEIL_DIV(WINDOW_W, CHUNK_W)
#define PASS_COUNT (INPUTS_PER_GROUP * WINDOW_D * CHUNKS_H * CHUNKS_W)
#define LAST_CHUNK_SIZE(A) (WINDOW_##A - (CHUNKS_##A - 1) * CHUNK_##A)

// INPUT_PITCH and WEIGHT_PITCH are the distances between the rows that a tile reads. MIN_WEIGHT_ROWS and
// MAX_WEIGHT_ROWS bound the rows in a column of weights.
#if IS_FOLDED
#define BLOCK_H 1
#define BLOCK_W (BLOCK_TILE_ROWS * TILE_WIDTH)
#define INPUT_PITCH TILE_WIDTH
#define WEIGHT_PITCH (TILE_WIDTH % INTERLEAVE ? CHUNK_W : TILE_WIDTH / INTERLEAVE)
#define MIN_WEIGHT_ROWS MAX(LAST_CHUNK_SIZE(W) / WEIGHT_PITCH, 1)
#define MAX_WEIGHT_ROWS CEIL_DIV(CHUNK_W, WEIGHT_PITCH)
#else
#define BLOCK_H BLOCK_TILE_ROWS
#define BLOCK_W (TILES_W * TILE_WIDTH)
#define INPUT_PITCH PATCH_PITCH
#define WEIGHT_PITCH CHUNK_W
#define MIN_WEIGHT_ROWS LAST_CHUNK_SIZE(H)
#define MAX_WEIGHT_ROWS CHUNK_H
#endif

// Whether `row` < `row_count`, as a compile-time constant where the bounds decide it.
#define HAS_WEIGHT_ROW(row, row_count) ((row) < MIN_WEIGHT_ROWS || ((row) < MAX_WEIGHT_ROWS && (row) < (row_count)))
#define FOR_EACH_ACCUMULATOR(row, vector) \
  UNROLL for (int row = 0; row < TILE_ROWS; row++) UNROLL for (int vector = 0; vector < TILE_VECTORS; vector++)

#if ON_CPU
#define UNROLL_MAIN_LOOP NO_UNROLL
#else
#define UNROLL_MAIN_LOOP UNROLL_BY(TILE_ROWS)  // Keeps each weight in a register for all tile rows.
#endif

#if GROUP_SIZE == 1
#define SYNCHRONIZE()  // A barrier would make a CPU compiler keep the kernel's variables in memory.
#else
#define SYNCHRONIZE() barrier(CLK_LOCAL_MEM_FENCE)
#endif

#if LANES == 1
#define HAS_NAN(value) ((value) != (value))
#else
#define HAS_NAN(value) any((value) != (value))
#endif

typedef real_vector Tile[TILE_ROWS][TILE_VECTORS];

// The taps of one pass.
typedef struct {
  int input_channel;  // Within the group.
  int d;
  int h;
  int w;
  int height;
  int width;
} Chunk;

static inline Chunk get_chunk(uindex_t pass) {
  Chunk chunk;
  chunk.w = take_axis(&pass, CHUNKS_W) * CHUNK_W;
  chunk.h = take_axis(&pass, CHUNKS_H) * CHUNK_H;
  chunk.d = take_axis(&pass, WINDOW_D);
  chunk.input_channel = pass;
  chunk.height = WINDOW_H % CHUNK_H ? min(WINDOW_H - chunk.h, CHUNK_H) : CHUNK_H;
  chunk.width = WINDOW_W % CHUNK_W ? min(WINDOW_W - chunk.w, CHUNK_W) : CHUNK_W;
  return chunk;
}

// ---- Copying to local memory

// Fills `weights`, which is [BLOCK_CHANNELS][CHUNK_H][CHUNK_W].
INLINE void copy_weights(local real *weights, global const W_TYPE *w, int first_channel, Chunk chunk) {
  NO_UNROLL for (int item = get_local_id(0); item < BLOCK_CHANNELS * CHUNK_H * CHUNK_W; item += GROUP_SIZE) {
    uindex_t index = item;
    const int column = take_axis(&index, CHUNK_W);
    const int row = take_axis(&index, CHUNK_H);
    const index_t filter = (first_channel + index) * INPUTS_PER_GROUP + chunk.input_channel;
    if (row < chunk.height && column < chunk.width) {
      const int tap = (chunk.d * WINDOW_H + chunk.h + row) * WINDOW_W + chunk.w + column;
      weights[item] = READ(REAL_TYPE, 1, W_TYPE, w + filter * TAP_COUNT + tap);
    }
  }
}

// Copies the vectors from `vector` on that need no padding, except a row's last. Returns the next vector's index.
INLINE int copy_interior_vectors(local real_vector *target, InputRow row, int column, int vector) {
  if (row.is_padding || column + vector * LANES < MIN_INTERIOR_COLUMN) {
    return vector;
  }
  const int end = min((MAX_INTERIOR_COLUMN - column + LANES) / LANES, PATCH_VECTORS - 1);
  UNROLL_BY(4) for (; vector < end; vector++) {
    target[vector] = load_interior_vector(row, column + vector * LANES);
  }
  return vector;
}

// Fills `patch` from the padded coordinates (h, column) on.
INLINE void copy_patch(local real_vector *patch, global const X_TYPE *x, Plane plane, int h, int column,
                       real pad_value) {
  const int items_per_row = IS_FOLDED ? GROUP_SIZE : GROUP_W;
  NO_UNROLL for (int row = get_local_id(0) / items_per_row; row < PATCH_ROWS; row += GROUP_SIZE / items_per_row) {
    const InputRow input_row = get_input_row(x, plane, h + row);
    NO_UNROLL for (int vector = get_local_id(0) % items_per_row; vector < PATCH_VECTORS; vector += items_per_row) {
      local real_vector *target = patch + row * PATCH_VECTORS;
      if (GROUP_SIZE == 1) {
        vector = copy_interior_vectors(target, input_row, column, vector);
      }
      target[vector] = load_vector(input_row, column + vector * LANES, pad_value);
    }
  }
}

// ---- Accumulating a tile

INLINE int count_weight_columns(Chunk chunk) {
  return min(chunk.width, WEIGHT_PITCH);
}

INLINE int count_weight_rows(Chunk chunk, uint column) {
  if (MIN_WEIGHT_ROWS == MAX_WEIGHT_ROWS) {
    return MAX_WEIGHT_ROWS;
  }
  return IS_FOLDED ? CEIL_DIV(chunk.width - column, WEIGHT_PITCH) : chunk.height;
}

INLINE real_vector load_input(local const real *inputs, int row, int vector) {
  return VLOAD(LANES, inputs + row * INPUT_PITCH + vector * GROUP_W * LANES);
}

// Multiplies patch row `row` into the tile rows from `begin` to `end`. Both bounds must be constants.
INLINE void accumulate_row(Tile sums, local const real *inputs, local const real *weights, int row, int begin, int end,
                           bool checks_weight_row, int row_count) {
  real_vector values[TILE_VECTORS];
  UNROLL for (int vector = 0; vector < TILE_VECTORS; vector++) {
    values[vector] = load_input(inputs, row, vector);
  }
  FOR_EACH_ACCUMULATOR(tile_row, vector) {
    if (tile_row >= begin && tile_row < end && (!checks_weight_row || HAS_WEIGHT_ROW(row - tile_row, row_count))) {
      sums[tile_row][vector] += values[vector] * weights[(row - tile_row) * WEIGHT_PITCH];
    }
  }
}

// Adds the products of one column of `row_count` weights.
INLINE void accumulate_column(Tile sums, local const real *inputs, local const real *weights, int row_count) {
  UNROLL for (int row = 0; row < TILE_ROWS - 1; row++) {
    accumulate_row(sums, inputs, weights, row, 0, row + 1, true, row_count);
  }
  UNROLL_MAIN_LOOP for (int row = TILE_ROWS - 1; row < row_count; row++) {
    accumulate_row(sums, inputs, weights, row, 0, TILE_ROWS, false, row_count);
  }
  UNROLL for (int begin = 1; begin < TILE_ROWS; begin++) {
    if (HAS_WEIGHT_ROW(TILE_ROWS - 1 - begin, row_count)) {  // Otherwise the prologue has covered this row.
      accumulate_row(sums, inputs, weights, row_count + begin - 1, begin, TILE_ROWS, false, row_count);
    }
  }
}

INLINE bool contains_nan(Tile sums) {
  real_vector total = 0;
  UNROLL for (int row = 0; row < TILE_ROWS; row++) {
    real_vector row_total = sums[row][0];
    UNROLL for (int vector = 1; vector < TILE_VECTORS; vector++) {
      row_total += sums[row][vector];
    }
    total = row ? total + row_total : row_total;
  }
  return HAS_NAN(total);
}

// Adds the products of the weights that are not 0.
INLINE void accumulate_nonzero_taps(Tile sums, local const real *inputs, local const real *weights, Chunk chunk) {
  NO_UNROLL for (int tap = 0; tap < chunk.height * chunk.width; tap++) {
    const int h = tap / chunk.width;
    const int w = tap % chunk.width;
    const real weight = weights[h * CHUNK_W + w];
    if (weight != 0) {
      FOR_EACH_ACCUMULATOR(row, vector) {
        sums[row][vector] += load_input(inputs + h * PATCH_PITCH + w * INTERLEAVE, row, vector) * weight;
      }
    }
  }
}

INLINE void clear_tile(Tile sums) {
  FOR_EACH_ACCUMULATOR(row, vector) {
    sums[row][vector] = 0;
  }
}

// Sets `sums` to the products of one chunk.
INLINE void compute_tile(Tile sums, local const real *inputs, local const real *weights, Chunk chunk, real pad_value) {
  clear_tile(sums);
  NO_UNROLL for (int column = 0; column < count_weight_columns(chunk); column++) {
    accumulate_column(sums, inputs + column * INTERLEAVE, weights + column, count_weight_rows(chunk, column));
  }
  // Correlate skips weights of 0, as SciPy does. That changes only sums in which 0 has met NaN or an infinity.
  const bool may_be_non_finite = !INTEGER_SUM || !isfinite(pad_value);
  if (IS_CORRELATE && may_be_non_finite && contains_nan(sums)) {
    clear_tile(sums);
    accumulate_nonzero_taps(sums, inputs, weights, chunk);
  }
}

// ---- Storing a tile

// Stores the results of the tile whose first accumulator is at (h, column).
INLINE void store_tile(OUTPUT_ARGS, Plane plane, int h, int column, Tile sums) {
  const int row_step_h = IS_FOLDED ? 0 : 1;
  const int row_step_w = IS_FOLDED ? TILE_WIDTH : 0;
  const int vector_step = GROUP_W * LANES;
  const int last_h = h + (TILE_ROWS - 1) * row_step_h;
  const int last_column = column + (TILE_ROWS - 1) * row_step_w + (TILE_VECTORS - 1) * vector_step;
  if (HAS_SHORT_EPILOGUE && last_h < OUT_H && last_column + LANES <= OUT_COLUMNS) {
    FOR_EACH_ACCUMULATOR(row, vector) {
      const int vector_column = column + row * row_step_w + vector * vector_step;
      store_vector(OUTPUT_VALUES, plane, h + row * row_step_h, vector_column, LANES, sums[row][vector]);
    }
    return;
  }

  // The loop below indexes a copy, so that `sums` can stay in registers.
  Tile copy;
  FOR_EACH_ACCUMULATOR(row, vector) {
    copy[row][vector] = sums[row][vector];
  }
  UNROLL_ON_GPU for (int row = 0; row < TILE_ROWS; row++) {
    UNROLL_ON_GPU for (int vector = 0; vector < TILE_VECTORS; vector++) {
      const int vector_h = h + row * row_step_h;
      const int vector_column = column + row * row_step_w + vector * vector_step;
      if (vector_h < OUT_H && vector_column < OUT_COLUMNS) {
        store_vector(OUTPUT_VALUES, plane, vector_h, vector_column, OUT_COLUMNS - vector_column, copy[row][vector]);
      }
    }
  }
}

kernel WORK_GROUP(GROUP_SIZE) void filter_direct(INPUT(X, x), global const W_TYPE *restrict w, OUTPUT_ARGS) {
  local real_vector patch[PATCH_ROWS * PATCH_VECTORS];
  local real weights[BLOCK_CHANNELS * CHUNK_H * CHUNK_W];
  Tile partial_sums[PASS_COUNT > 1 ? TILE_COUNT : 1];
  const real pad_value = PAD_VALUE;

  // Channels vary fastest, so that blocks which share the cache lines of an NHWC tensor run together.
  uindex_t block = get_group_id(0);
  const int first_channel = take_axis(&block, GROUPS * OUTPUTS_PER_GROUP / BLOCK_CHANNELS) * BLOCK_CHANNELS;
  const int block_column = take_axis(&block, CEIL_DIV(OUT_COLUMNS, BLOCK_W)) * BLOCK_W;
  const int block_h = take_axis(&block, CEIL_DIV(OUT_H, BLOCK_H)) * BLOCK_H;
  const int d = take_axis(&block, OUT_D);

  NO_UNROLL for (int pass = 0; pass < PASS_COUNT; pass++) {
    const Chunk chunk = get_chunk(pass);
    const int input_channel = first_channel / OUTPUTS_PER_GROUP * INPUTS_PER_GROUP + chunk.input_channel;
    const Plane input_plane = {block, input_channel, d + chunk.d};
    copy_weights(weights, w, first_channel, chunk);
    copy_patch(patch, x + x_offset, input_plane, block_h + chunk.h, block_column + chunk.w * INTERLEAVE, pad_value);
    SYNCHRONIZE();

    NO_UNROLL for (int tile = 0; tile < TILE_COUNT; tile++) {
      uindex_t index = tile;
      const int tile_column = take_axis(&index, TILES_W) * TILE_WIDTH + get_local_id(0) % GROUP_W * LANES;
      const int channel = take_axis(&index, BLOCK_CHANNELS);
      const int tile_row = (index * GROUP_H + get_local_id(0) / GROUP_W) * TILE_ROWS;
      const int h = block_h + (IS_FOLDED ? 0 : tile_row);
      const int column = block_column + tile_column + (IS_FOLDED ? tile_row * TILE_WIDTH : 0);
      if (h >= OUT_H || column >= OUT_COLUMNS) {
        continue;
      }

      Tile sums;
      local const real *inputs = (local const real *)patch + tile_row * INPUT_PITCH + tile_column;
      compute_tile(sums, inputs, weights + channel * CHUNK_H * CHUNK_W, chunk, pad_value);
      if (pass > 0) {
        FOR_EACH_ACCUMULATOR(row, vector) {
          sums[row][vector] += partial_sums[tile][row][vector];
        }
      }
      if (pass < PASS_COUNT - 1) {
        FOR_EACH_ACCUMULATOR(row, vector) {
          partial_sums[tile][row][vector] = sums[row][vector];
        }
      } else {
        const Plane output_plane = {block, first_channel + channel, d};
        store_tile(OUTPUT_VALUES, output_plane, h, column, sums);
      }
    }
    SYNCHRONIZE();
  }
}
