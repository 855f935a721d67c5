// The three transforms of Winograd's F(TILE x TILE, 3x3): y = AT * ((G * w * G') . (BT * x * BT')) * AT', where ' is
// the transpose and . is the elementwise product. A batched GEMM computes that product and sums over input channels,
// with one GEMM per point of the INPUT_TILE x INPUT_TILE transformed tile.
//
// Layout: x and y are NHWC. The intermediate buffers are float32:
//   transformed inputs    [point][tile][input channel]
//   transformed weights   [point][input channel][output channel]
//   products              [point][tile][output channel]
// Tiling: an item transforms LANES channels of one tile, or LANES output channels of one 3x3 filter.
//
// Constants
//   TILE                                     the output tile's height and width: 2 or 4
//   BT, G, AT                                the transform matrices, in row-major order
//   LANES                                    channels per item
//   INPUT_POINT_PITCH, PRODUCT_POINT_PITCH   the pitch between points
//   INPUT_TILE_PITCH, PRODUCT_TILE_PITCH     the pitch between tiles: a multiple of LANES
//   TRANSFORM_<WEIGHTS, INPUTS, OUTPUTS>     the one that is 1 selects the kernel to build
#include "clselect/epilogue.h"
#include "clselect/items.h"
#include "../common/window_padding.h"

#define INPUT_TILE (TILE + 2)
#define TILE_COUNT_W CEIL_DIV(Y_W, TILE)
#define TILE_COUNT_H CEIL_DIV(Y_H, TILE)

typedef VEC(float, LANES) Vector;

// Computes target = matrix * source, for strided columns of vectors. After unrolling, the compiler removes the
// multiplications by 0 and 1. The sum starts at -0.0, the additive identity that the compiler may fold.
INLINE void multiply_matrix(constant float *matrix, int row_count, int column_count, const Vector *source,
                            int source_stride, Vector *target, int target_stride) {
  UNROLL for (int i = 0; i < row_count; i++) {
    Vector sum = -0.0f;
    UNROLL for (int j = 0; j < column_count; j++) {
      if (matrix[i * column_count + j] != 0) {
        sum += matrix[i * column_count + j] * source[j * source_stride];
      }
    }
    target[i * target_stride] = sum;
  }
}

#if TRANSFORM_WEIGHTS
constant float matrix_g[] = {G};

kernel WORK_GROUP(GROUP_SIZE) void transform_weights(global const W_TYPE *w, global float *transformed) {
  FOR_EACH_ITEM(item) {
    uindex_t index = item;
    const int out_channel = take_axis(&index, CEIL_DIV(Y_C, LANES)) * LANES;
    const uindex_t in_channel = index;
    Vector taps[9];
    Vector intermediate[INPUT_TILE * 3];
    Vector row[INPUT_TILE];
    NO_UNROLL for (int tap = 0; tap < 9; tap++) {
      LOAD_RUN(taps[tap], float, LANES, W_TYPE, w + (out_channel * X_C + in_channel) * 9 + tap, X_C * 9,
               VALID_CHANNEL_COUNT(Y, LANES, out_channel), 0);
    }
    // Transform the columns, then the rows.
    UNROLL for (int j = 0; j < 3; j++) {
      multiply_matrix(matrix_g, INPUT_TILE, 3, taps + j, 3, intermediate + j, 3);
    }
    NO_UNROLL for (int i = 0; i < INPUT_TILE; i++) {
      multiply_matrix(matrix_g, INPUT_TILE, 3, intermediate + 3 * i, 1, row, 1);
      NO_UNROLL for (int j = 0; j < INPUT_TILE; j++) {
        STORE_RUN(float, LANES, float, transformed + ((i * INPUT_TILE + j) * X_C + in_channel) * Y_C + out_channel, 1,
                  VALID_CHANNEL_COUNT(Y, LANES, out_channel), 0, row[j]);
      }
    }
  }
}

#elif TRANSFORM_INPUTS
constant float matrix_bt[] = {BT};

kernel WORK_GROUP(GROUP_SIZE) void transform_inputs(INPUT(X, x), global float *restrict transformed) {
  FOR_EACH_ITEM(item) {
    uindex_t index = item;
    const int c = take_axis(&index, CEIL_DIV(X_C, LANES)) * LANES;
    const int tile = index;
    const int left = take_axis(&index, TILE_COUNT_W) * TILE - BEFORE_W;
    const int top = take_axis(&index, TILE_COUNT_H) * TILE - BEFORE_H;
    const uindex_t n = index;
    Vector intermediate[INPUT_TILE * INPUT_TILE];
    Vector values[INPUT_TILE];
    // Load and transform the rows.
    UNROLL_ON_GPU for (int i = 0; i < INPUT_TILE; i++) {
      UNROLL for (int j = 0; j < INPUT_TILE; j++) {
        values[j] = 0;
        const int h = INPUT_COORDINATE(H, top + i);
        const int w = INPUT_COORDINATE(W, left + j);
        if (MAPS_PADDING || ((uint)h < X_H && (uint)w < X_W)) {
          LOAD_CHANNELS(values[j], LANES, X, x, PIXEL(X, n, 0, h, w), c);
        }
      }
      multiply_matrix(matrix_bt, INPUT_TILE, INPUT_TILE, values, 1, intermediate + INPUT_TILE * i, 1);
    }
    // Transform and store the columns.
    UNROLL_ON_GPU for (int j = 0; j < INPUT_TILE; j++) {
      multiply_matrix(matrix_bt, INPUT_TILE, INPUT_TILE, intermediate + j, INPUT_TILE, values, 1);
      UNROLL for (int i = 0; i < INPUT_TILE; i++) {
        VSTORE(LANES, transformed + (i * INPUT_TILE + j) * INPUT_POINT_PITCH + tile * INPUT_TILE_PITCH + c, values[i]);
      }
    }
  }
}

#elif TRANSFORM_OUTPUTS
constant float matrix_at[] = {AT};

kernel WORK_GROUP(GROUP_SIZE) void transform_outputs(global const float *restrict products, OUTPUT(Y, y),
                                                     EPILOGUE_ARG RESIDUAL_ARG) {
  FOR_EACH_ITEM(item) {
    uindex_t index = item;
    const int c = take_axis(&index, CEIL_DIV(Y_C, LANES)) * LANES;
    const int tile = index;
    const int left = take_axis(&index, TILE_COUNT_W) * TILE;
    const int top = take_axis(&index, TILE_COUNT_H) * TILE;
    const uindex_t n = index;
    Vector intermediate[TILE * INPUT_TILE];
    Vector values[INPUT_TILE];
    // Load and transform the columns.
    UNROLL for (int j = 0; j < INPUT_TILE; j++) {
      UNROLL for (int i = 0; i < INPUT_TILE; i++) {
        values[i] = VLOAD(LANES, products + (i * INPUT_TILE + j) * PRODUCT_POINT_PITCH + tile * PRODUCT_TILE_PITCH + c);
      }
      multiply_matrix(matrix_at, TILE, INPUT_TILE, values, 1, intermediate + j, INPUT_TILE);
    }
    // Transform the rows, apply the epilogue and store.
    UNROLL_ON_GPU for (int i = 0; i < TILE && top + i < Y_H; i++) {
      multiply_matrix(matrix_at, TILE, INPUT_TILE, intermediate + INPUT_TILE * i, 1, values, 1);
      UNROLL for (int j = 0; j < TILE; j++) {
        if (Y_W % TILE == 0 || left + j < Y_W) {
          FINISH(y, LANES, values[j], n, c, 0, top + i, left + j);
        }
      }
    }
  }
}
#endif
