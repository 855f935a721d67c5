// The main loop of tensor_core.cl: multiply_k_tile for each instruction and operand size. tiles.h gives the layouts.
//
// A K tile is four K blocks of 32 bytes. Tensor cores truncate when they accumulate, so in float32 each K tile
// accumulates from zero, with the small products first, and ordinary instructions add it to the total.
#define K_BLOCKS 4
#define HAS_MMA_IN_FLIGHT (USE_WGMMA && ELEMENT_BYTES == 2)

typedef float TileAccumulators[TILE_ACCUMULATORS];

// Returns the first of the 16 rows that `warp` computes in its MMA tile `m`.
INLINE uint get_warp_row(uint warp, int m) {
  return (warp / 4 * MMA_TILES + m) * 64 + warp % 4 * 16;
}

// Returns row `h` of a lane's two among those 16. In float32 they are adjacent, so that one load reads both.
INLINE uint get_lane_row(uint lane, int h) {
  return ELEMENT_BYTES == 4 ? lane / 4 * 2 + h : lane / 4 + 8 * h;
}

INLINE void init_accumulators(TileAccumulators *accumulators) {
  UNROLL for (int m = 0; m < MMA_TILES; m++) {
    UNROLL for (int i = 0; i < TILE_ACCUMULATORS; i++) {
      accumulators[m][i] = 0;
    }
#if USE_WGMMA
    FENCE_ACCUMULATORS(accumulators[m]);
#endif
  }
}

INLINE void drain_main_loop(TileAccumulators *accumulators) {
#if HAS_MMA_IN_FLIGHT
  WGMMA_WAIT(0);
  UNROLL for (int m = 0; m < MMA_TILES; m++) {
    FENCE_ACCUMULATORS(accumulators[m]);
  }
#endif
}

// Loads four matrices as ldmatrix_x4 does, and transposes each.
INLINE void ldmatrix_x4_transposed(uint *words, uint address) {
  __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(address)
                   : "memory");
}

// Loads the A fragment of the 16 rows from `row` and one K block.
INLINE void load_a_fragment(uint *high, uint *low, uint a_address, uint row, int k_block, uint lane) {
#if ELEMENT_BYTES == 4
  row += get_lane_row(lane, 0);
  UNROLL for (int i = 0; i < 4; i += 2) {
    uint first;
    uint second;
    const uint address = a_address + get_a_chunk_offset(row, lane % 4) + row % 4 * 4 + (k_block * 8 + i * 2) * 128;
    __asm__ volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(first), "=r"(second) : "r"(address) : "memory");
    convert_word(first, high + i, low + i);
    convert_word(second, high + i + 1, low + i + 1);
  }
#else
  const uint offset = get_a_chunk_offset(row + lane / 8 % 2 * 8, lane / 16 * 8 + lane % 8);
  ldmatrix_x4_transposed(high, a_address + offset + k_block * 16 * 128);
#endif
}

#if USE_WGMMA
// Returns the matrix descriptor of one K block of a tile with the 128-byte swizzle. Groups of eight lines are 1024
// bytes apart (the stride byte offset), and the panels of an MN-major tile PANEL_BYTES (the leading byte offset).
INLINE ulong make_descriptor(uint address, int k_block, bool is_mn_major) {
  const uint k_block_bytes = is_mn_major ? 16 * 128 : 32;
  const uint leading_bytes = is_mn_major ? PANEL_BYTES : 16;
  const uint low_word = ((address >> 4) & 0x3FFF) + ((k_block * k_block_bytes >> 4) | (leading_bytes >> 4 << 16));
  const uint swizzle_128_bytes = 1 << 30;
  return as_ulong((uint2)(low_word, (1024 >> 4) | swizzle_128_bytes));
}
#endif

#if HAS_MMA_IN_FLIGHT
// wgmma reads both operands from local memory, and still does so when this function returns.
INLINE void multiply_k_tile(TileAccumulators *accumulators, uint a_address, uint b_address, uint warp, uint lane) {
  WGMMA_FENCE();
  UNROLL for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
    UNROLL for (int m = 0; m < MMA_TILES; m++) {
      WGMMA(accumulators[m], make_descriptor(a_address + (warp / 4 * MMA_TILES + m) * PANEL_BYTES, k_block, true),
            make_descriptor(b_address, k_block, ASYNC_B), "1");
    }
  }
  WGMMA_COMMIT();
  WGMMA_WAIT(1);
}

#elif USE_WGMMA
INLINE void multiply_k_tile(TileAccumulators *accumulators, uint a_address, uint b_address, uint warp, uint lane) {
  UNROLL for (int m = 0; m < MMA_TILES; m++) {
    uint a_high[K_BLOCKS][4];
    uint a_low[K_BLOCKS][4];
    TileAccumulators k_tile_sums;
    // The empty asm statements force all register operands to be defined before WGMMA_FENCE.
    UNROLL for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
      load_a_fragment(a_high[k_block], a_low[k_block], a_address, get_warp_row(warp, m), k_block, lane);
    }
    UNROLL for (int i = 0; i < 4 * K_BLOCKS; i++) {
      __asm__ volatile("" : "+r"(a_high[i / 4][i % 4]));
      if (USE_3XTF32) {
        __asm__ volatile("" : "+r"(a_low[i / 4][i % 4]));
      }
    }
    UNROLL for (int i = 0; i < TILE_ACCUMULATORS; i++) {
      __asm__ volatile("" : "=f"(k_tile_sums[i]));
    }

    WGMMA_FENCE();
    WGMMA(k_tile_sums, USE_3XTF32 ? a_low[0] : a_high[0], make_descriptor(b_address, 0, false), "0");
    UNROLL for (int k_block = 1; k_block < K_BLOCKS; k_block++) {
      const uint *a_fragment = USE_3XTF32 ? a_low[k_block] : a_high[k_block];
      WGMMA(k_tile_sums, a_fragment, make_descriptor(b_address, k_block, false), "1");
    }
    UNROLL for (int i = 0; i < 2 * K_BLOCKS * USE_3XTF32; i++) {
      const uint part_address = i < K_BLOCKS ? b_address + B_PART_BYTES : b_address;
      WGMMA(k_tile_sums, a_high[i % K_BLOCKS], make_descriptor(part_address, i % K_BLOCKS, false), "1");
    }
    WGMMA_COMMIT();
    WGMMA_WAIT(0);
    FENCE_ACCUMULATORS(k_tile_sums);
    UNROLL for (int i = 0; i < TILE_ACCUMULATORS; i++) {
      accumulators[m][i] += k_tile_sums[i];
    }
  }
}

#else
// Computes d += a * b for 16 rows, 8 columns and a K tile.
INLINE void mma_sync_k_tile(float *d, uint (*a)[4], const uint *b) {
  UNROLL for (int k = 0; k < K_BLOCKS; k++) {
    __asm__("mma.sync.aligned." MMA_VARIANT " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(a[k][0]), "r"(a[k][1]), "r"(a[k][2]), "r"(a[k][3]), "r"(b[2 * k]), "r"(b[2 * k + 1]));
  }
}

// Loads the B fragments of a K tile, for the eight columns number `j`.
INLINE void load_b_fragments(uint *fragments, uint b_address, int j, uint lane) {
  UNROLL for (int i = 0; i < 2; i++) {
    if (ASYNC_B) {
      ldmatrix_x4_transposed(fragments + 4 * i,
                             b_address + j / 8 * PANEL_BYTES + i * 32 * 128 + get_chunk_offset(lane, j % 8));
    } else {
      ldmatrix_x4(fragments + 4 * i, b_address + j * 8 * 128 + get_chunk_offset(lane % 8, 4 * i + lane / 8));
    }
  }
}

INLINE void multiply_k_tile(TileAccumulators *accumulators, uint a_address, uint b_address, uint warp, uint lane) {
  uint a_high[MMA_TILES][K_BLOCKS][4];
  uint a_low[MMA_TILES][K_BLOCKS][4];
  UNROLL for (int m = 0; m < MMA_TILES; m++) {
    UNROLL for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
      load_a_fragment(a_high[m][k_block], a_low[m][k_block], a_address, get_warp_row(warp, m), k_block, lane);
    }
  }
  UNROLL for (int j = 0; j < TILE_COLUMNS / 8; j++) {
    uint b_high[2 * K_BLOCKS];
    uint b_low[2 * K_BLOCKS];
    load_b_fragments(b_high, b_address, j, lane);
    if (USE_3XTF32) {
      load_b_fragments(b_low, b_address + B_PART_BYTES, j, lane);
    }
    UNROLL for (int m = 0; m < MMA_TILES; m++) {
      float k_tile_sums[4] = {0, 0, 0, 0};
      if (USE_3XTF32) {
        mma_sync_k_tile(k_tile_sums, a_low[m], b_high);
        mma_sync_k_tile(k_tile_sums, a_high[m], b_low);
      }
      mma_sync_k_tile(ELEMENT_BYTES == 4 ? k_tile_sums : accumulators[m] + 4 * j, a_high[m], b_high);
      UNROLL for (int i = 0; i < 4 && ELEMENT_BYTES == 4; i++) {
        accumulators[m][4 * j + i] += k_tile_sums[i];
      }
    }
  }
}
#endif
