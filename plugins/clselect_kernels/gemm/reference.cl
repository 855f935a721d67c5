// The reference GEMM.
//
// Layout: any transposition, broadcast, view and type. x is the matrix a, and w is the matrix b.
// Tiling: one item per output element. `row` counts the rows of all matrices in the batch.
//
// Constants, supplied by the selector, for T in X, Y, C and RESIDUAL
//   GEMM_M, GEMM_N, GEMM_K           the problem size
//   T_ROWS, T_PITCH_COLUMN           the index map from `row` to an offset, and the pitch between columns
//   W_BATCH                          the index map from a batch index to the offset of its matrix b
//   W_PITCH_ROW, W_PITCH_COLUMN      the pitches of b
#include "clselect/items.h"
#include "../common/products.h"
#include "../common/summation.h"

#define ELEMENT_OFFSET(T, row, column) (LOCATE(row, T##_ROWS) + (index_t)(column) * T##_PITCH_COLUMN)

kernel WORK_GROUP(GROUP_SIZE) void gemm_reference(INPUT(X, x), INPUT(W, w), OUTPUT(Y, y),
                                                  EPILOGUE_ARG C_ARG RESIDUAL_ARG) {
  FOR_EACH_ITEM(item) {
    uindex_t row = item;
    const int column = take_axis(&row, GEMM_N);
    const index_t x_start = LOCATE(row, X_ROWS);
    const index_t w_start = LOCATE(row / GEMM_M, W_BATCH) + (index_t)column * W_PITCH_COLUMN;

    KahanSum sum = {0, 0};
    NO_UNROLL for (index_t k = 0; k < GEMM_K; k++) {
      const SUM_TYPE a = LOAD(X, x, x_start + k * X_PITCH_COLUMN) - X_ZERO;
      const SUM_TYPE b = LOAD(W, w, w_start + k * W_PITCH_ROW) - W_ZERO(1, column);
#if QUANTIZATION_IS(fixed_point)
      sum.value = MULTIPLY_ADD(sum.value, a, b);
#else
      kahan_add(&sum, a * b);
#endif
    }

    SUM_TYPE accumulator = TIMES_ALPHA(sum.value);
    Y_VALUE residual_value = 0;
#if HAS_C
    accumulator += TIMES_BETA(LOAD(C, c, ELEMENT_OFFSET(C, row, column)));
#endif
#if HAS_RESIDUAL
    residual_value = LOAD(RESIDUAL, residual, ELEMENT_OFFSET(RESIDUAL, row, column));
#endif
    STORE(Y, y, ELEMENT_OFFSET(Y, row, column), EPILOGUE(1, accumulator, column, residual_value));
  }
}
