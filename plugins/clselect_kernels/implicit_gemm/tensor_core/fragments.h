// The A fragments and the accumulators of a consumer warp. mma.sync and wgmma use the same register layout.
//
// A warp has MMA_TILES MMA tiles of 16 rows. In each, a lane has the rows lane / 4 + 8 * h, for h in {0, 1}. Its
// accumulator [4 * j + 2 * h + e] belongs to that row and to the MMA column 8 * j + lane % 4 * 2 + e.
#define TILE_ACCUMULATORS (TILE_COLUMNS / 2)

typedef struct {
  SUM_TYPE values[MMA_TILES][TILE_ACCUMULATORS];
  int row_sums[MMA_TILES][2];  // This lane's part of sum(x) in zero_points.cl
  bool needs_row_sums;         // Whether any weight zero point is nonzero
} Accumulators;

#if PLANAR_COPY_BYTES
// A lane loads its LANE_ROWS rows of one channel in vectors of this type.
#if MMA_TILES * ELEMENT_BYTES == 2
typedef uint RowVector;
#elif MMA_TILES * ELEMENT_BYTES == 4
typedef uint2 RowVector;
#else
typedef uint4 RowVector;
#endif

// Returns word number `word` of this lane's rows in `channel`.
INLINE uint load_planar_word(uint address, int channel, int word) {
  const int vector_words = sizeof(RowVector) / 4;
  RowVector rows = ((local const RowVector *)(size_t)(address + channel * A_PLANE_BYTES))[word / vector_words];
  return LANE(uint, rows, word % vector_words);
}

INLINE void load_raw_a_fragment(uint *fragment, int mma_tile, uint address, int k_block) {
  UNROLL for (int i = 0; i < 4; i++) {
    const int channel = (2 * k_block + i / 2) * CHUNK_CHANNELS;
    if (ELEMENT_BYTES == 4) {
      fragment[i] = load_planar_word(address, channel, 2 * mma_tile + i % 2);
    } else {
      // Transpose 2 x 2 halves: the loaded words are two rows of a channel, the fragment's two channels of a row.
      const uint even_channel = load_planar_word(address, channel, mma_tile);
      const uint odd_channel = load_planar_word(address, channel + 1, mma_tile);
      fragment[i] = permute_bytes(even_channel, odd_channel, i % 2 ? 0x7632 : 0x5410);
    }
  }
}
#else
INLINE void load_raw_a_fragment(uint *fragment, int mma_tile, uint address, int k_block) {
  ldmatrix_x4(fragment, address ^ (k_block << 5));
}
#endif

// Loads the four words of an A fragment into `high`, and adds them to the row sums. `address` is that of K block 0.
// float32 is converted to TF32. `low` is written only with USE_3XTF32.
INLINE void load_a_fragment(Accumulators *accumulators, int mma_tile, uint address, int k_block, uint *high,
                            uint *low) {
  load_raw_a_fragment(high, mma_tile, address, k_block);
  UNROLL for (int i = 0; i < 4; i++) {
    const uint word = high[i];
    if (USE_3XTF32) {
      high[i] = get_tf32_high_part(word);
      low[i] = get_tf32_low_part(word, high[i]);
    } else if (ELEMENT_BYTES == 4) {
      high[i] = round_to_tf32(word);
    }
#if HAS_ZERO_POINTS
    const bool is_unsigned = (A_TYPE)-1 > 0;
    if (is_unsigned) {
      __asm__("dp4a.u32.u32 %0, %1, 0x01010101, %0;" : "+r"(accumulators->row_sums[mma_tile][i % 2]) : "r"(word));
    } else {
      __asm__("dp4a.s32.s32 %0, %1, 0x01010101, %0;" : "+r"(accumulators->row_sums[mma_tile][i % 2]) : "r"(word));
    }
#endif
  }
}
