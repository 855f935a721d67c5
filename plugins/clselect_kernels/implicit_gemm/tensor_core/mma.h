// The main loop on mma.sync: init_consumer, multiply_k_tile and drain_main_loop, as kernel.cl specifies them.
// For each K tile, a warp loads its A fragments once, then iterates over the columns in steps of eight.

#if ELEMENT_BYTES == 4
#define MMA_VARIANT "m16n8k8.row.col.f32.tf32.tf32.f32"
#elif ELEMENT_BYTES == 2
#define MMA_VARIANT "m16n8k16.row.col.f32." PTX_OPERAND_TYPES ".f32"
#else
#define MMA_VARIANT "m16n8k32.row.col.s32." PTX_OPERAND_TYPES ".s32"
#endif

// Computes d += a * b for 16 rows, 8 columns and one K block.
INLINE void mma_sync(SUM_TYPE *d, const uint *a, const uint *b) {
  __asm__("mma.sync.aligned." MMA_VARIANT " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : ACCUMULATOR_OPERAND(d[0]), ACCUMULATOR_OPERAND(d[1]), ACCUMULATOR_OPERAND(d[2]), ACCUMULATOR_OPERAND(d[3])
          : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// Loads the B fragments of eight columns, for all K blocks of one diagonal block.
INLINE void load_b_fragments(uint *fragments, uint address, uint lane) {
  UNROLL for (int k_block = 0; k_block < K_BLOCKS_PER_DIAGONAL; k_block += 2) {
    if (k_block + 1 < K_BLOCKS_PER_DIAGONAL) {
      ldmatrix_x4(fragments + 2 * k_block, address + (2 * k_block + lane / 8) * BLOCK_COLUMNS * 16 + lane % 8 * 16);
    } else {
      ldmatrix_x2(fragments + 2 * k_block, address + (2 * k_block + lane / 8 % 2) * BLOCK_COLUMNS * 16 + lane % 8 * 16);
    }
  }
}

// Multiplies all A fragments of a diagonal block by the B fragments of the eight columns number `j`.
#define MULTIPLY_FRAGMENTS(a_fragments, b_fragments, j)                                              \
  UNROLL for (int k_block = 0; k_block < K_BLOCKS_PER_DIAGONAL; k_block++) {                         \
    UNROLL for (int m = 0; m < MMA_TILES; m++) {                                                     \
      mma_sync(TWO_LEVEL_ACCUMULATION ? k_tile_sums[m] : accumulators->values[m] + 4 * (j),          \
               a_fragments[m][k_block], b_fragments + 2 * k_block);                                  \
    }                                                                                                \
  }

INLINE void init_consumer(uint warp) {}

INLINE void multiply_k_tile(Accumulators *accumulators, const uint *a_addresses, PipelineState state, uint warp,
                            uint lane, uint *pending_barrier) {
  UNROLL for (int block = 0; block < DIAGONAL_BLOCKS; block++) {
    uint a_high[MMA_TILES][K_BLOCKS_PER_DIAGONAL][4];
    uint a_low[MMA_TILES][K_BLOCKS_PER_DIAGONAL][4];
    UNROLL for (int k_block = 0; k_block < K_BLOCKS_PER_DIAGONAL; k_block++) {
      UNROLL for (int m = 0; m < MMA_TILES; m++) {
        load_a_fragment(accumulators, m, a_addresses[m], block * K_BLOCKS_PER_DIAGONAL + k_block, a_high[m][k_block],
                        a_low[m][k_block]);
      }
    }
    UNROLL for (int j = block * BLOCK_COLUMNS / 8; j < (block + 1) * BLOCK_COLUMNS / 8; j++) {
      const uint b_address =
          get_b_tile_address(state) + (block * 2 * K_BLOCKS_PER_DIAGONAL * BLOCK_COLUMNS + j * 8 % BLOCK_COLUMNS) * 16;
      uint b_high[2 * K_BLOCKS_PER_DIAGONAL];
      uint b_low[2 * K_BLOCKS_PER_DIAGONAL];
      SUM_TYPE k_tile_sums[MMA_TILES][4] = {0};
      load_b_fragments(b_high, b_address, lane);
      if (USE_3XTF32) {  // Tensor cores truncate when they accumulate, so the small products are added first.
        load_b_fragments(b_low, b_address + B_PART_BYTES, lane);
        MULTIPLY_FRAGMENTS(a_low, b_high, j);
        MULTIPLY_FRAGMENTS(a_high, b_low, j);
      }
      MULTIPLY_FRAGMENTS(a_high, b_high, j);
      if (TWO_LEVEL_ACCUMULATION) {
        UNROLL for (int m = 0; m < MMA_TILES; m++) {
          UNROLL for (int i = 0; i < 4; i++) {
            accumulators->values[m][4 * j + i] += k_tile_sums[m][i];
          }
        }
      }
    }
  }
  release_stage(get_empty_barrier(state), lane);
}

INLINE void drain_main_loop(Accumulators *accumulators, uint lane, uint *pending_barrier) {}
