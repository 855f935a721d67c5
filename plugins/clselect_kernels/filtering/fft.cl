// Filtering by overlap-save FFT on a CPU, for one input channel per output channel and a window within H and W.
//
// Layout: see problem.h. INTERLEAVE is 1.
//
// Tiling: a tile is a ROWS x COLUMNS complex matrix. Its real and imaginary parts hold two blocks of the padded input,
// which a real filter keeps separate. The circular correlation of a block is valid in its first STEP_H x STEP_W
// elements. A block is a rectangle of the plane or, if IS_1D, a segment of one row in row-major order; its transform
// then has twiddle factors between those of the columns and the rows (the four-step algorithm).
//
// A tile is stored as strips of LANES columns, each ROWS vectors long, and every transform runs along a strip. For the
// rows' transforms, LANES rows at a time are transposed into one more strip, the row buffer. Spectra are stored in the
// order in which they appear there.
//
// Each work-item has its own workspace, and processes a range of tiles.
//
// Constants
//   ROWS, COLUMNS    the shape of a tile: powers of two, of at least LANES
//   STEP_H, STEP_W   the shape of a block's results
//   IS_1D            whether the window has one row
//   TILE_COUNT       the number of tiles
//   STRIP_PITCH      the distance between strips, in complex vectors
//   WORKSPACE_SIZE   the complex vectors in a work-item's workspace: the strips, then the row buffer
#include "problem.h"
#include "fft.h"

#define STRIP_COUNT (COLUMNS / LANES)
#define TILE_VECTORS (ROWS * STRIP_COUNT)
#define OUT_CHANNELS (GROUPS * OUTPUTS_PER_GROUP)
#define BLOCKS_W CEIL_DIV(OUT_W, STEP_W)
#define BLOCKS_H (IS_1D ? 1 : CEIL_DIV(OUT_H, STEP_H))
// Only blocks of one signal share a tile, so that its rounding errors and NaNs do not reach another.
#define TILES_PER_SIGNAL CEIL_DIV(BLOCKS_H * BLOCKS_W, 2)

// The position of the vector (row, strip) within a block.
#define BLOCK_H(row) (IS_1D ? 0 : (row))
#define BLOCK_COLUMN(row, strip) ((IS_1D ? (row) * COLUMNS : 0) + (strip) * LANES)

// Loops over this work-item's share of `count` items.
#define FOR_EACH_OWN_ITEM(item, count)                                                   \
  NO_UNROLL for (uindex_t item = (ulong)(count) * get_global_id(0) / get_global_size(0); \
                 item < (ulong)(count) * (get_global_id(0) + 1) / get_global_size(0); item++)

typedef struct {
  global const real *roots;
  global const Complex *twiddles;  // [strip][row]; only if IS_1D.
} Tables;

typedef struct {
  int h;
  int column;
  bool exists;
} Block;

// ---- Tables

INLINE uint reverse_row_bits(uint row) {
  uint reversed = 0;
  for (uint bit = 1; bit < ROWS; bit *= 2) {
    reversed = 2 * reversed + ((row & bit) != 0);
  }
  return reversed;
}

// Sets `re` and `im`, which have LANES elements, to exp(-2 pi j * (first + lane * step) / period).
NOINLINE void compute_roots(real *re, real *im, int first, int step, int period) {
  UNROLL for (int lane = 0; lane < LANES; lane++) {
    re[lane] = (real)(first + lane * step) * ((real)-2 / period);
  }
  const real_vector angles = VLOAD(LANES, re);
  VSTORE(LANES, re, cospi(angles));
  VSTORE(LANES, im, sinpi(angles));
}

// Fills the tables: ROOT_COUNT roots, followed by the twiddle factors.
kernel WORK_GROUP(1) void compute_fft_tables(global real *tables) {
  real re[LANES];
  real im[LANES];
  FOR_EACH_OWN_ITEM(vector, ROOT_COUNT / LANES) {
    compute_roots(re, im, vector * LANES, 1, ROOT_COUNT);
    NO_UNROLL for (int lane = 0; lane < LANES; lane++) {
      tables[2 * (vector * LANES + lane)] = re[lane];
      tables[2 * (vector * LANES + lane) + 1] = im[lane];
    }
  }
  global Complex *twiddles = (global Complex *)(tables + 2 * ROOT_COUNT);
  FOR_EACH_OWN_ITEM(row, IS_1D ? ROWS : 0) {
    // A factor is the product of one for its lane and one for its strip, which saves most of the sines.
    const int frequency = reverse_row_bits(row);
    compute_roots(re, im, 0, frequency, ROWS * COLUMNS);
    const Complex lane_factors = make_complex(VLOAD(LANES, re), VLOAD(LANES, im));
    NO_UNROLL for (int strip = 0; strip < STRIP_COUNT; strip++) {
      if (strip % LANES == 0) {
        compute_roots(re, im, strip * LANES * frequency, LANES * frequency, ROWS * COLUMNS);
      }
      const Complex strip_factor = make_complex((real_vector)re[strip % LANES], (real_vector)im[strip % LANES]);
      twiddles[strip * ROWS + row] = multiply_complex(lane_factors, strip_factor);
    }
  }
}

static inline Tables get_tables(global const real *tables) {
  const Tables result = {tables, (global const Complex *)(tables + 2 * ROOT_COUNT)};
  return result;
}

// ---- Transforms of a tile

INLINE void transform_columns(global Complex *tile, Tables tables, bool is_inverse) {
  NO_UNROLL for (int strip = 0; strip < STRIP_COUNT; strip++) {
    global Complex *elements = tile + strip * STRIP_PITCH;
    global const Complex *twiddles = tables.twiddles + strip * ROWS;
    if (!is_inverse) {
      transform_forward(elements, ROWS, tables.roots);
    }
    NO_UNROLL for (int row = 0; IS_1D && row < ROWS; row++) {
      elements[row] = is_inverse ? multiply_conjugate(elements[row], twiddles[row])
                                 : multiply_complex(elements[row], twiddles[row]);
    }
    if (is_inverse) {
      transform_inverse(elements, ROWS, tables.roots);
    }
  }
}

// Transposes STRIP_COUNT squares of LANES complex vectors, which are `source_pitch` and `target_pitch` apart.
NOINLINE void transpose_squares(global const Complex *source, int source_pitch, global Complex *target,
                                int target_pitch) {
  NO_UNROLL for (int strip = 0; strip < STRIP_COUNT; strip++) {
    NO_UNROLL for (int part = 0; part < 2; part++) {
      real_vector square[LANES];
      UNROLL for (int i = 0; i < LANES; i++) {
        square[i] = ((global const real_vector *)(source + strip * source_pitch + i))[part];
      }
      TRANSPOSE(REAL_TYPE, LANES, square);
      UNROLL for (int i = 0; i < LANES; i++) {
        ((global real_vector *)(target + strip * target_pitch + i))[part] = square[i];
      }
    }
  }
}

// ---- The filters' spectra

INLINE real_vector load_weights(global const W_TYPE *filter, int h, int column) {
  real_vector values = 0;
  if (h < WINDOW_H && column < WINDOW_W) {
    LOAD_RUN(values, REAL_TYPE, LANES, W_TYPE, filter + h * WINDOW_W + column, 1, WINDOW_W - column, 0);
  }
  return values;
}

// Computes the spectrum of each filter, divided by the size of a tile to normalize the inverse transform.
kernel WORK_GROUP(1) void compute_fft_spectra(global const W_TYPE *w, global const real *table_values,
                                              global Complex *spectra, global Complex *workspaces) {
  const Tables tables = get_tables(table_values);
  global Complex *tile = workspaces + get_global_id(0) * WORKSPACE_SIZE;
  FOR_EACH_OWN_ITEM(channel, OUT_CHANNELS) {
    NO_UNROLL for (int strip = 0; strip < STRIP_COUNT; strip++) {
      NO_UNROLL for (int row = 0; row < ROWS; row++) {
        const real_vector weights = load_weights(w + channel * TAP_COUNT, BLOCK_H(row), BLOCK_COLUMN(row, strip));
        tile[strip * STRIP_PITCH + row] = make_complex(weights / (ROWS * COLUMNS), (real_vector)0);
      }
    }
    transform_columns(tile, tables, false);
    NO_UNROLL for (int row = 0; row < ROWS; row += LANES) {
      global Complex *spectrum = spectra + channel * TILE_VECTORS + row * STRIP_COUNT;
      transpose_squares(tile + row, STRIP_PITCH, spectrum, LANES);
      transform_forward(spectrum, COLUMNS, tables.roots);
    }
  }
}

// ---- Filtering

// Returns block number `index` of a signal: a plane, or if IS_1D its row `signal_h`.
static inline Block get_block(int index, int signal_h) {
  const Block block = {signal_h + index / BLOCKS_W * STEP_H, index % BLOCKS_W * STEP_W, index < BLOCKS_H * BLOCKS_W};
  return block;
}

// Fills the real (0) or imaginary (1) `part` of `tile`.
INLINE void load_block(global Complex *tile, int part, global const X_TYPE *x, Plane plane, Block block,
                       real pad_value) {
  NO_UNROLL for (int row = 0; row < ROWS; row++) {
    InputRow input_row = get_input_row(x, plane, block.h + BLOCK_H(row));
    input_row.is_padding |= !block.exists;
    NO_UNROLL for (int strip = 0; strip < STRIP_COUNT; strip++) {
      global real_vector *element = (global real_vector *)(tile + strip * STRIP_PITCH + row);
      element[part] = load_vector(input_row, block.column + BLOCK_COLUMN(row, strip), pad_value);
    }
  }
}

INLINE void store_block(OUTPUT_ARGS, global const Complex *tile, int part, Plane plane, Block block) {
  const int height = block.exists ? min(STEP_H, OUT_H - block.h) : 0;
  const int width = min(STEP_W, OUT_W - block.column);
  NO_UNROLL for (int row = 0; row < ROWS && BLOCK_H(row) < height; row++) {
    NO_UNROLL for (int strip = 0; strip < STRIP_COUNT && BLOCK_COLUMN(row, strip) < width; strip++) {
      const real_vector sums = ((global const real_vector *)(tile + strip * STRIP_PITCH + row))[part];
      const int column = BLOCK_COLUMN(row, strip);
      store_vector(OUTPUT_VALUES, plane, block.h + BLOCK_H(row), block.column + column, width - column, sums);
    }
  }
}

// Replaces `tile` with its circular correlation with the filter of `spectrum`.
INLINE void correlate_tile(global Complex *tile, global const Complex *spectrum, Tables tables) {
  global Complex *row_buffer = tile + STRIP_COUNT * STRIP_PITCH;
  transform_columns(tile, tables, false);
  NO_UNROLL for (int row = 0; row < ROWS; row += LANES) {
    transpose_squares(tile + row, STRIP_PITCH, row_buffer, LANES);
    transform_forward(row_buffer, COLUMNS, tables.roots);
    NO_UNROLL for (int column = 0; column < COLUMNS; column++) {
      row_buffer[column] = multiply_conjugate(row_buffer[column], spectrum[row * STRIP_COUNT + column]);
    }
    transform_inverse(row_buffer, COLUMNS, tables.roots);
    transpose_squares(row_buffer, LANES, tile + row, STRIP_PITCH);
  }
  transform_columns(tile, tables, true);
}

kernel WORK_GROUP(1) void filter_fft(INPUT(X, x), global const real *table_values, global const Complex *spectra,
                                     global Complex *workspaces, OUTPUT_ARGS) {
  global Complex *tile = workspaces + get_global_id(0) * WORKSPACE_SIZE;
  FOR_EACH_OWN_ITEM(item, TILE_COUNT) {
    uindex_t index = item;
    const int channel = take_axis(&index, OUT_CHANNELS);
    const int first_block = 2 * take_axis(&index, TILES_PER_SIGNAL);
    const int signal_h = take_axis(&index, IS_1D ? OUT_H : 1);
    const int d = take_axis(&index, OUT_D);
    const Plane input_plane = {index, channel / OUTPUTS_PER_GROUP, d};
    const Plane output_plane = {index, channel, d};
    NO_UNROLL for (int part = 0; part < 2; part++) {
      load_block(tile, part, x + x_offset, input_plane, get_block(first_block + part, signal_h), PAD_VALUE);
    }
    correlate_tile(tile, spectra + channel * TILE_VECTORS, get_tables(table_values));
    NO_UNROLL for (int part = 0; part < 2; part++) {
      store_block(OUTPUT_VALUES, tile, part, output_plane, get_block(first_block + part, signal_h));
    }
  }
}
