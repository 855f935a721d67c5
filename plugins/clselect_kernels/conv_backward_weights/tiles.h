// The operand tiles of tensor_core.cl in local memory, and their loads.
//
// Layout. A tile consists of lines of 128 bytes, whose 16-byte chunks are XOR-swizzled against bank conflicts.
//
//   A, and B with ASYNC_B   [panel][pixel][128 bytes of channels], which wgmma calls MN-major
//   B without ASYNC_B       [part][column][128 bytes of pixels], K-major; 3xTF32 has a high and a low part
//
// `step` counts the K tiles of a split. Pixels past its end are zero, and are not read.
#define CHUNK_ELEMENTS (16 / ELEMENT_BYTES)
#define TILE_PIXELS (128 / ELEMENT_BYTES)
#define PANEL_CHANNELS TILE_PIXELS
#define PANEL_BYTES (TILE_PIXELS * 128)
#define A_TILE_BYTES (TILE_ROWS * 128)
#define B_PART_BYTES (TILE_COLUMNS * 128)
#define B_TILE_BYTES ((USE_3XTF32 ? 2 : 1) * B_PART_BYTES)
#define B_ITEM_CHUNKS (TILE_COLUMNS * 8 / WORK_ITEMS)

typedef struct {
  global const X_TYPE *x;
  global const GRAD_Y_TYPE *grad_y;
  uint first_row, first_column, first_pixel, end_pixel;
  uint local_base;
} TileSource;

INLINE uint get_a_tile_address(TileSource source, uint step) {
  return source.local_base + step % A_STAGES * A_TILE_BYTES;
}

INLINE uint get_b_tile_address(TileSource source, uint step) {
  return source.local_base + A_STAGES * A_TILE_BYTES + step % B_STAGES * B_TILE_BYTES;
}

// Returns the offset of a chunk under the hardware's 128-byte swizzle.
INLINE uint get_chunk_offset(uint line, uint chunk) {
  return line * 128 + (chunk ^ line % 8) * 16;
}

// Returns the offset of the chunk of A that starts at `row`. float32 fragments read pairs of chunks from four pixels.
INLINE uint get_a_chunk_offset(uint row, uint pixel) {
  const uint chunk = row % PANEL_CHANNELS / CHUNK_ELEMENTS;
  const uint offset = ELEMENT_BYTES == 4 ? pixel * 128 + (chunk ^ pixel % 4 * 2) * 16 : get_chunk_offset(pixel, chunk);
  return row / PANEL_CHANNELS * PANEL_BYTES + offset;
}

// Starts the asynchronous copies of a K tile, as one group. Eight consecutive work-items copy one line.
INLINE void copy_tiles_async(TileSource source, uint step, uint local_id) {
  UNROLL for (uint i = 0; i < TILE_PIXELS; i += WORK_ITEMS / 8) {
    const uint line = i + local_id / 8;
    const uint pixel = source.first_pixel + step * TILE_PIXELS + line;
    const Position origin = get_window_origin(pixel);
    global const X_TYPE *window = make_opaque_pointer(source.x + get_x_offset(origin));
    UNROLL for (uint panel = 0; panel < TILE_ROWS / PANEL_CHANNELS; panel++) {
      const uint tile_row = panel * PANEL_CHANNELS + local_id % 8 * CHUNK_ELEMENTS;
      const uint row = source.first_row + tile_row;
      const Position tap = get_tap_position(row / CHANNELS);
      const bool exists =
          (pixel < source.end_pixel) & (ROWS % TILE_ROWS == 0 || row < ROWS) & is_tap_in_bounds(origin, tap);
      const uint target = panel * PANEL_BYTES + get_a_chunk_offset(local_id % 8 * CHUNK_ELEMENTS, line);
      copy_async_16(get_a_tile_address(source, step) + target, window + (get_x_offset(tap) + (index_t)(row % CHANNELS)),
                    exists ? 16 : 0, GATHER_THROUGH_L1);
    }
#if ASYNC_B
    const uint first_column = source.first_column + local_id % 8 * CHUNK_ELEMENTS;
    global const GRAD_Y_TYPE *gradient = source.grad_y + (LOCATE(pixel, GRAD_Y_PIXEL_MAP) + (index_t)first_column);
    UNROLL for (uint panel = 0; panel < TILE_COLUMNS / PANEL_CHANNELS; panel++) {
      const bool exists = (pixel < source.end_pixel) &
                          (COLUMNS % TILE_COLUMNS == 0 || first_column + panel * PANEL_CHANNELS < COLUMNS);
      copy_async_16(get_b_tile_address(source, step) + panel * PANEL_BYTES + get_chunk_offset(line, local_id % 8),
                    gradient + panel * PANEL_CHANNELS, exists ? 16 : 0, false);
    }
#endif
  }
  __asm__ volatile("cp.async.commit_group;" ::: "memory");
}

// The column and the chunk of pixels that a work-item moves as its chunk `i` of B. Consecutive work-items follow the
// contiguous axis of grad_y.
#define B_COLUMN(i) \
  (GRAD_Y_PITCH_C == 1 ? ((i) * WORK_ITEMS + local_id) % TILE_COLUMNS : (i) * WORK_ITEMS / 8 + local_id / 8)
#define B_CHUNK(i) (GRAD_Y_PITCH_C == 1 ? ((i) * WORK_ITEMS + local_id) / TILE_COLUMNS : local_id % 8)

// Loads this work-item's chunks of a K tile of B. A column past the last one repeats it, and is never stored.
INLINE void load_b_chunks(TileSource source, uint4 *chunks, uint step, uint local_id) {
  UNROLL for (uint i = 0; i < B_ITEM_CHUNKS; i++) {
    const uint column = min(source.first_column + B_COLUMN(i), COLUMNS - 1u);
    const uint first_pixel = source.first_pixel + step * TILE_PIXELS + B_CHUNK(i) * CHUNK_ELEMENTS;
    global const GRAD_Y_TYPE *gradient = source.grad_y + (index_t)column * GRAD_Y_PITCH_C;
    uint words[4] = {0, 0, 0, 0};
    UNROLL for (uint byte = 0; byte < 16; byte += B_LOAD_BYTES) {
      const uint pixel = first_pixel + byte / ELEMENT_BYTES;
      // The pixels of a chunk are usually in one segment, so that their offsets differ by constants.
      const bool is_in_segment = GRAD_Y_SEGMENT % CHUNK_ELEMENTS == 0 || GRAD_Y_SEGMENT == PIXELS;
      const long segment_offset = is_in_segment ? (long)(byte / ELEMENT_BYTES) * GRAD_Y_PIXEL_PITCH : 0;
      global const GRAD_Y_TYPE *element =
          gradient + LOCATE(is_in_segment ? first_pixel : pixel, GRAD_Y_PIXEL_MAP) + segment_offset;
      if (pixel < source.end_pixel) {
#if B_LOAD_BYTES == 2
        words[byte / 4] |= (uint)DEREF_ALIGNED(ushort, 1, element) << (byte % 4 * 8);
#else
        VSTORE(B_LOAD_WORDS, words + byte / 4, DEREF_ALIGNED(uint, B_LOAD_WORDS, element));
#endif
      }
    }
    chunks[i] = (uint4)(words[0], words[1], words[2], words[3]);
  }
}

INLINE void store_chunk(uint address, const uint *words) {
  __asm__ volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(words[0]), "r"(words[1]),
                   "r"(words[2]), "r"(words[3])
                   : "memory");
}

// Converts an operand word to what the tensor cores multiply. `low` is meaningful only with USE_3XTF32.
INLINE void convert_word(uint word, uint *high, uint *low) {
  *high = USE_3XTF32 ? get_tf32_high_part(word) : ELEMENT_BYTES == 4 ? round_to_tf32(word) : word;
  *low = get_tf32_low_part(word, *high);
}

INLINE void store_b_chunks(TileSource source, uint4 *chunks, uint step, uint local_id) {
  UNROLL for (uint i = 0; i < B_ITEM_CHUNKS; i++) {
    uint high[4];
    uint low[4];
    UNROLL for (int word = 0; word < 4; word++) {
      convert_word(LANE(uint, chunks[i], word), high + word, low + word);
    }
    const uint address = get_b_tile_address(source, step) + get_chunk_offset(B_COLUMN(i), B_CHUNK(i));
    store_chunk(address, high);
    if (USE_3XTF32) {
      store_chunk(address + B_PART_BYTES, low);
    }
  }
}

// Fills the pipeline for step 0.
INLINE void start_loading(TileSource source, uint4 *next_b, uint local_id) {
  if (!ASYNC_B) {
    load_b_chunks(source, next_b, 0, local_id);
  }
  NO_UNROLL for (uint step = 0; step < LOOKAHEAD; step++) {
    copy_tiles_async(source, step, local_id);
  }
  if (!ASYNC_B) {
    store_b_chunks(source, next_b, 0, local_id);
    load_b_chunks(source, next_b, 1, local_id);
  }
}

// Waits until the oldest K tile in the pipeline is visible to every warp, and every warp has left the previous step.
INLINE void wait_for_tiles(void) {
  __asm__ volatile("cp.async.wait_group %0;" ::"n"(LOOKAHEAD - 1) : "memory");
#if USE_WGMMA  // The tiles were written through the generic proxy, and wgmma reads them through the async proxy.
  __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  barrier(CLK_LOCAL_MEM_FENCE);
}

// Advances the pipeline during `step`. It overwrites only stages that no warp still reads.
INLINE void load_ahead(TileSource source, uint4 *next_b, uint step, uint local_id) {
  if (!ASYNC_B) {
    store_b_chunks(source, next_b, step + 1, local_id);
    load_b_chunks(source, next_b, step + 2, local_id);
  }
  copy_tiles_async(source, step + LOOKAHEAD, local_id);
}
