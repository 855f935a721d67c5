// The main loop on wgmma: init_consumer, multiply_k_tile and drain_main_loop, as kernel.cl specifies them.
// There are three variants: with two-level accumulation, with A in local memory, and with A in registers.
//
// WGMMA(d, a, b, scale_d) is one instruction: 64 rows by BLOCK_COLUMNS columns by one K block. It computes d += a * b
// if `scale_d` is "1", and d = a * b if it is "0". `b` is a matrix descriptor. So is `a` with A_FROM_LOCAL; otherwise
// it is a fragment of four registers.

// Returns the descriptor of one K block of a B tile, which consists of unswizzled core matrices of 8 columns by 16
// bytes. The leading byte offset (the next chunk) is 16 * BLOCK_COLUMNS. The stride byte offset is 128.
INLINE ulong make_b_descriptor(uint address, int k_block) {
  const uint low_word = ((address >> 4) & 0x3FFF) + ((2 * k_block * BLOCK_COLUMNS) | (BLOCK_COLUMNS << 16));
  return as_ulong((uint2)(low_word, 128 >> 4));
}

// The accumulators of the diagonal block that `k_block` belongs to.
#define BLOCK_ACCUMULATORS(values, k_block) ((values) + (k_block) / K_BLOCKS_PER_DIAGONAL * (BLOCK_COLUMNS / 2))

#if TWO_LEVEL_ACCUMULATION
// An order barrier makes two consumers alternate on the tensor cores (ping-pong). Without it they would multiply at
// the same time, and then both leave the tensor cores idle while they add and load.
INLINE void wait_order_barrier(uint warp) {
  if (CONSUMER_WARPGROUPS == 2) {
    __asm__ volatile("bar.sync %0, 256;" ::"r"(1 + warp / 4) : "memory");
  }
}

INLINE void arrive_order_barrier(uint warp) {
  if (CONSUMER_WARPGROUPS == 2) {
    __asm__ volatile("bar.arrive %0, 256;" ::"r"(2 - warp / 4) : "memory");
  }
}

INLINE void init_consumer(uint warp) {
  if (warp >= 4) {  // Warpgroup 0 multiplies first.
    arrive_order_barrier(warp);
  }
}

// Tensor cores truncate when they accumulate. Therefore the small products are added first, and the sums of each K
// tile are added to the accumulators by ordinary instructions.
INLINE void multiply_k_tile(Accumulators *accumulators, const uint *a_addresses, PipelineState state, uint warp,
                            uint lane, uint *pending_barrier) {
  const uint b_address = get_b_tile_address(state);
  UNROLL for (int m = 0; m < MMA_TILES; m++) {
    uint a_high[K_BLOCKS][4];
    uint a_low[K_BLOCKS][4];
    float k_tile_sums[TILE_ACCUMULATORS];
    UNROLL for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
      load_a_fragment(accumulators, m, a_addresses[m], k_block, a_high[k_block], a_low[k_block]);
    }
    // Force all register operands to be defined before WGMMA_FENCE.
    UNROLL for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
      UNROLL for (int i = 0; i < 4; i++) {
        __asm__ volatile("" : "+r"(a_high[k_block][i]));
        if (USE_3XTF32) {
          __asm__ volatile("" : "+r"(a_low[k_block][i]));
        }
      }
    }
    UNROLL for (int i = 0; i < TILE_ACCUMULATORS; i++) {
      __asm__ volatile("" : "=f"(k_tile_sums[i]));
    }

    wait_order_barrier(warp);
    WGMMA_FENCE();
    UNROLL for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
      const uint *a_fragment = USE_3XTF32 ? a_low[k_block] : a_high[k_block];
      if (k_block % K_BLOCKS_PER_DIAGONAL) {
        WGMMA(BLOCK_ACCUMULATORS(k_tile_sums, k_block), a_fragment, make_b_descriptor(b_address, k_block), "1");
      } else {
        WGMMA(BLOCK_ACCUMULATORS(k_tile_sums, k_block), a_fragment, make_b_descriptor(b_address, k_block), "0");
      }
    }
#if USE_3XTF32
    UNROLL for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
      WGMMA(BLOCK_ACCUMULATORS(k_tile_sums, k_block), a_high[k_block],
            make_b_descriptor(b_address + B_PART_BYTES, k_block), "1");
    }
    UNROLL for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
      WGMMA(BLOCK_ACCUMULATORS(k_tile_sums, k_block), a_high[k_block], make_b_descriptor(b_address, k_block), "1");
    }
#endif
    WGMMA_COMMIT();
    arrive_order_barrier(warp);
    WGMMA_WAIT(0);
    FENCE_ACCUMULATORS(k_tile_sums);

    if (m == MMA_TILES - 1) {
      release_stage(get_empty_barrier(state), lane);
    }
    UNROLL for (int i = 0; i < TILE_ACCUMULATORS; i++) {
      accumulators->values[m][i] += k_tile_sums[i];
    }
  }
}

INLINE void drain_main_loop(Accumulators *accumulators, uint lane, uint *pending_barrier) {}

#else
// In these variants, wgmma still reads a stage when multiply_k_tile returns. The stage's empty barrier is saved in
// `pending_barrier`, and the next call releases it.
INLINE void init_consumer(uint warp) {}

#if A_FROM_LOCAL
// Returns the descriptor of one K block of one MMA tile of A, whose layout is the hardware's 128-byte swizzle mode.
// The stride byte offset between 8-row matrices is 1024 * MMA_TILES: see get_warp_row.
INLINE ulong make_a_descriptor(PipelineState state, uint warpgroup, int mma_tile, int k_block) {
  const uint address = get_a_chunk_address(state, warpgroup * 4 * WARP_ROWS, 0);
  const uint low_word = ((address >> 4) & 0x3FFF) + ((64 * mma_tile + 2 * k_block) | (1 << 16));
  const uint swizzle_128_bytes = 1 << 30;
  return as_ulong((uint2)(low_word, (64 * MMA_TILES) | swizzle_128_bytes));
}

INLINE void multiply_k_tile(Accumulators *accumulators, const uint *a_addresses, PipelineState state, uint warp,
                            uint lane, uint *pending_barrier) {
  // cp.async wrote the A tile through the generic proxy, and wgmma reads it through the async proxy.
  __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
  WGMMA_FENCE();
  UNROLL for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
    UNROLL for (int m = 0; m < MMA_TILES; m++) {
      WGMMA(BLOCK_ACCUMULATORS(accumulators->values[m], k_block), make_a_descriptor(state, warp / 4, m, k_block),
            make_b_descriptor(get_b_tile_address(state), k_block), "1");
    }
  }
  WGMMA_COMMIT();
  uint a_fragment[4];
  if (HAS_ZERO_POINTS && accumulators->needs_row_sums) {  // The fragments are loaded only for their row sums.
    UNROLL for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
      UNROLL for (int m = 0; m < MMA_TILES; m++) {
        load_a_fragment(accumulators, m, a_addresses[m], k_block, a_fragment, a_fragment);
      }
    }
  }
  WGMMA_WAIT(1);
  if (*pending_barrier) {
    release_stage(*pending_barrier, lane);
  }
  *pending_barrier = get_empty_barrier(state);
}

#else
#define K_BLOCKS_IN_FLIGHT MIN(K_BLOCKS - 1, 2)

// The A fragments of each K block are loaded while the previous K blocks are multiplied.
INLINE void multiply_k_tile(Accumulators *accumulators, const uint *a_addresses, PipelineState state, uint warp,
                            uint lane, uint *pending_barrier) {
  UNROLL for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
    uint a_fragments[MMA_TILES][4];
    UNROLL for (int m = 0; m < MMA_TILES; m++) {
      load_a_fragment(accumulators, m, a_addresses[m], k_block, a_fragments[m], a_fragments[m]);
    }
    // Force the fragments to be defined before WGMMA_FENCE.
    UNROLL for (int m = 0; m < MMA_TILES; m++) {
      UNROLL for (int i = 0; i < 4; i++) {
        __asm__ volatile("" : "+r"(a_fragments[m][i]));
      }
    }
    WGMMA_FENCE();
    UNROLL for (int m = 0; m < MMA_TILES; m++) {
      WGMMA(BLOCK_ACCUMULATORS(accumulators->values[m], k_block), a_fragments[m],
            make_b_descriptor(get_b_tile_address(state), k_block), "1");
    }
    WGMMA_COMMIT();
    WGMMA_WAIT(K_BLOCKS_IN_FLIGHT);
    if (k_block == MAX(K_BLOCKS_IN_FLIGHT - 1, 0) && *pending_barrier) {
      release_stage(*pending_barrier, lane);
    }
  }
  *pending_barrier = get_empty_barrier(state);
}
#endif

INLINE void drain_main_loop(Accumulators *accumulators, uint lane, uint *pending_barrier) {
  WGMMA_WAIT(0);
  UNROLL for (int m = 0; m < MMA_TILES; m++) {
    FENCE_ACCUMULATORS(accumulators->values[m]);
  }
  if (!VARIABLE_TAP_COUNT || *pending_barrier) {  // A phase may have no K tile.
    release_stage(*pending_barrier, lane);
  }
}
#endif
