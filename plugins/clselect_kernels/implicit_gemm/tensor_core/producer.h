// The producer warpgroup, which copies A and B tiles into the pipeline up to STAGES K tiles ahead of the consumers.
//
// `producer_id` is the index of a work-item in the warpgroup. An A tile is loaded in one of three ways: with its halo,
// as planes, or by gathering each row. Except for planes, eight consecutive work-items copy the chunks of one row.

// Returns the number of bytes of the chunk at `k` that are within the reduction.
INLINE uint get_chunk_bytes(KCoordinate k) {
  const bool all_chunks_full = CHANNELS % CHUNK_CHANNELS == 0 &&
                               (HALO || VARIABLE_TAP_COUNT ? TAP_CHUNKS : TAPS * TAP_CHUNKS) % K_TILE_CHUNKS == 0;
  if (all_chunks_full) {
    return 16;
  }
  return k.tap < TAPS ? clamp((CHANNELS - (int)k.channel) * ELEMENT_BYTES, 0, 16) : 0;
}

#if HALO
// Copies the input pixels that one plane of the tile's windows reads, then the row of padding.
INLINE void load_halo_a_tile(PipelineState state, WorkTile work, uint k_tile, uint producer_id, global const A_TYPE *a,
                             global const A_TYPE *padding) {
  const KCoordinate k = get_k_coordinate(k_tile, producer_id % 8);
  const uint bytes = get_chunk_bytes(k);
  const uint channel = bytes ? k.channel : 0;
  const int first_pixel =
      get_origin_pixel(work.group, work.row) + k.tap / K_TILES_PER_A_TILE * (DILATION_D * SIZE_H * SIZE_W);
  a = make_opaque_pointer(a + LOCATE(work.group, A_GROUP_MAP) + channel);
  UNROLL_BY(4) for (uint row = producer_id / 8; row < A_TILE_ROWS - 1; row += WARPGROUP_SIZE / 8) {
    if (first_pixel + row < PIXEL_COUNT) {  // The comparison is unsigned, so it also excludes negative pixels.
      copy_async_16(get_a_chunk_address(state, row, producer_id % 8), a + LOCATE(first_pixel + row, A_PIXEL_MAP),
                    bytes, false);
    }
  }
  if (PADDED && producer_id < 8) {
    copy_async_16(get_a_chunk_address(state, A_TILE_ROWS - 1, producer_id), padding + producer_id * CHUNK_CHANNELS,
                  bytes, true);
  }
}

#elif PLANAR_COPY_BYTES
#define COPIES_PER_PLANE (TILE_ROWS * ELEMENT_BYTES / PLANAR_COPY_BYTES)
#define K_TILE_CHANNELS (K_TILE_CHUNKS * CHUNK_CHANNELS)

// Copies an A tile whose rows are contiguous. Consecutive work-items copy consecutive rows of one channel.
INLINE void load_planar_a_tile(PipelineState state, WorkTile work, uint k_tile, uint producer_id,
                               global const A_TYPE *a) {
  const uint row = producer_id % COPIES_PER_PLANE * (PLANAR_COPY_BYTES / ELEMENT_BYTES);
  const uint first_channel = k_tile * K_TILE_CHUNKS * CHUNK_CHANNELS + producer_id / COPIES_PER_PLANE;
  if (ROWS % TILE_ROWS && work.row + row >= ROWS) {
    return;
  }
  a = make_opaque_pointer(a + get_window(work.group, work.row + row).offset + (index_t)first_channel * A_CHANNEL_PITCH);
  UNROLL for (int i = 0; i < K_TILE_CHANNELS; i += WARPGROUP_SIZE / COPIES_PER_PLANE) {
    const uint target = get_planar_a_address(state, producer_id / COPIES_PER_PLANE + i, row);
    const uint bytes = CHANNELS % K_TILE_CHANNELS && first_channel + i >= CHANNELS ? 0 : PLANAR_COPY_BYTES;
    if (PLANAR_COPY_BYTES == 16) {
      copy_async_16(target, a + (long)i * A_CHANNEL_PITCH, bytes, false);
    } else {
      copy_async_8(target, a + (long)i * A_CHANNEL_PITCH, bytes);
    }
  }
}

#else
// Each warp gathers a quarter of the tile's rows. Each of its work-items copies one chunk of every fourth row.
#define GATHER_ROWS (TILE_ROWS / 16)
#define GATHER_ROW(producer_id, i) \
  ((producer_id) / WARP_SIZE * (TILE_ROWS / 4) + (i) * 4 + (producer_id) % WARP_SIZE / 8)

// A tap mask has one bit per window position along each padded axis, for D, then H, then W. If that exceeds 32 bits,
// bounds are checked for each tap instead.
#define MASK_BITS(axis) (AXIS_IS_PADDED(axis) ? WINDOW_##axis : 0)
#define USE_TAP_MASKS (0L + MASK_BITS(D) + MASK_BITS(H) + MASK_BITS(W) <= 32)
#define MASK_BIT(axis, tap, first_bit) ((uint)AXIS_IS_PADDED(axis) << ((first_bit) + (tap)))

typedef struct {
  index_t offset;
  uint padding_mask;
} GatherRow;

// Returns the mask of the positions of `window` that are outside the input.
INLINE uint get_padding_mask(Window window) {
  uint mask = 0;
  UNROLL for (uint tap = 0; tap < USE_TAP_MASKS * MASK_BITS(D); tap++) {
    mask |= AXIS_IN_BOUNDS(D, window.d, tap) ? 0 : MASK_BIT(D, tap, 0);
  }
  UNROLL for (uint tap = 0; tap < USE_TAP_MASKS * MASK_BITS(H); tap++) {
    mask |= AXIS_IN_BOUNDS(H, window.h, tap) ? 0 : MASK_BIT(H, tap, MASK_BITS(D));
  }
  UNROLL for (uint tap = 0; tap < USE_TAP_MASKS * MASK_BITS(W); tap++) {
    mask |= AXIS_IN_BOUNDS(W, window.w, tap) ? 0 : MASK_BIT(W, tap, MASK_BITS(D) + MASK_BITS(H));
  }
  return mask;
}

// Returns the mask of the position of `tap` along each axis.
INLINE uint get_tap_mask(uint tap) {
  return MASK_BIT(D, tap / WINDOW_W / WINDOW_H, 0) | MASK_BIT(H, tap / WINDOW_W % WINDOW_H, MASK_BITS(D)) |
         MASK_BIT(W, tap % WINDOW_W, MASK_BITS(D) + MASK_BITS(H));
}

// Fills `rows` for this work-item. get_window divides, so each lane computes a different row and the warp shuffles.
INLINE void init_gather_rows(GatherRow *rows, WorkTile work, uint producer_id) {
  UNROLL for (uint i = 0; i < GATHER_ROWS; i++) {
    const Window window = get_window(
        work.group, work.row + producer_id / WARP_SIZE * (TILE_ROWS / 4) + i / 8 * WARP_SIZE + producer_id % WARP_SIZE);
    const uint source_lane = i % 8 * 4 + producer_id % WARP_SIZE / 8;
    if (UNIFORM_ROW_PITCH) {
      rows[i].offset = get_window(work.group, work.row + GATHER_ROW(producer_id, 0)).offset + LOCATE(4 * i, A_ROW_MAP);
    } else {
      rows[i].offset = shuffle_from_lane(window.offset, source_lane);
    }
    rows[i].padding_mask = PADDED && USE_TAP_MASKS ? shuffle_from_lane(get_padding_mask(window), source_lane) : 0;
  }
}

// Copies each row of an A tile from its own window.
INLINE void gather_a_tile(PipelineState state, WorkTile work, uint k_tile, uint producer_id, const GatherRow *rows,
                          global const A_TYPE *a, global const A_TYPE *padding) {
  KCoordinate k = get_k_coordinate(k_tile, producer_id % 8);
  k.tap = get_window_tap(work.group, k.tap);
  const uint bytes = get_chunk_bytes(k);
  const uint tap_mask = get_tap_mask(k.tap);
  a = make_opaque_pointer(a + LOCATE(k.tap, A_TAP_MAP) + k.channel + (UNIFORM_ROW_PITCH ? rows[0].offset : 0));
  UNROLL for (uint i = 0; i < GATHER_ROWS; i++) {
    const uint row = work.row + GATHER_ROW(producer_id, i);
    if (ROWS % TILE_ROWS && row >= ROWS) {
      continue;  // The stale data affects only the accumulators of this row, which are not stored.
    }
    const bool in_bounds = USE_TAP_MASKS
                               ? !(rows[i].padding_mask & tap_mask)
                               : is_tap_in_bounds(get_window(work.group, row), k.tap);
    global const A_TYPE *source = a + (UNIFORM_ROW_PITCH ? LOCATE(4 * i, A_ROW_MAP) : rows[i].offset);
    const uint target = get_a_chunk_address(state, GATHER_ROW(producer_id, i), producer_id % 8);
    // `padding` is always cached in L1. Otherwise all multiprocessors would contend for its one line in L2.
    if (!HAS_ZERO_POINTS) {
      copy_async_16(target, source, in_bounds ? bytes : 0, GATHER_THROUGH_L1);
    } else if (GATHER_THROUGH_L1) {
      copy_async_16(target, in_bounds ? source : padding + producer_id % 8 * CHUNK_CHANNELS, bytes, true);
    } else if (in_bounds) {
      copy_async_16(target, source, bytes, false);
    } else {
      copy_async_16(target, padding + producer_id % 8 * CHUNK_CHANNELS, bytes, true);
    }
  }
}
#endif

// Copies a packed B tile to the current stage, unless it is already resident there.
INLINE void load_b_tile(PipelineState state, uint producer_id, global const uchar *source) {
  const bool is_resident = RESIDENT_B && state.phase;
#if USE_WGMMA
  if (producer_id == state.stage % 4 * WARP_SIZE) {  // The issuing warp rotates with the stage.
    if (is_resident) {
      mbarrier_arrive(get_full_barrier(state));
    } else {
      copy_async_bulk(get_b_tile_address(state), source, B_TILE_BYTES, get_full_barrier(state));
    }
  }
#else
  UNROLL for (uint offset = 0; offset < B_TILE_BYTES; offset += WARPGROUP_SIZE * 16) {
    if (!is_resident && offset + producer_id * 16 < B_TILE_BYTES) {
      copy_async_16(get_b_tile_address(state) + offset + producer_id * 16, source + offset + producer_id * 16, 16,
                    false);
    }
  }
#endif
}

// Loads the tile's epilogue parameters into the L1 cache, one kind per warp, and returns a value that depends on them.
// A prefetch instruction would always access L2, where all multiprocessors would contend for the same line.
INLINE uint prefetch_epilogue_parameters(WorkTile work, uint producer_id, EPILOGUE_ARG, global const int *corrections) {
  const uint column = work.column + producer_id % WARP_SIZE * 8 % TILE_COLUMNS;
  const uint warp = producer_id / WARP_SIZE;
  if (HAS_ZERO_POINTS && warp == 3) {
    return corrections[work.group * CORRECTIONS_PITCH + column];
  }
  if (warp == 2) {  // The per-tensor parameters
    const uint lane = producer_id % WARP_SIZE;
    return INTEGER_SUM && (int)lane <= MAX(ROW_HIGH, ROW_Y_ZERO) ? as_uint(*TABLE_ROW(lane)) : 0;
  }
  const int table_row = warp == 0 ? ROW_BIAS : MAX(ROW_SCALE, ROW_SLOPE);
  return table_row < 0 ? 0 : as_uint(TABLE_ROW(table_row)[OUTPUT_CHANNEL(work.group, column)]);
}

// Fills the pipeline with every K tile of every work tile of this work-group.
INLINE void run_producer(PipelineState state, uint producer_id, global const A_TYPE *a, global const uchar *b,
                         global const A_TYPE *padding, EPILOGUE_ARG, global const int *corrections) {
  uint prefetch_checksum = 0;
  FOR_EACH_WORK_TILE(index) {
    const WorkTile work = get_work_tile(index);
    const ulong b_panel_index =
        LOCATE(get_b_group(work.group), B_GROUP_MAP) * COLUMN_TILES + work.column / TILE_COLUMNS;
    global const uchar *b_panel = b + b_panel_index * K_TILES * B_TILE_BYTES;
#if !HALO && !PLANAR_COPY_BYTES
    GatherRow gather_rows[GATHER_ROWS];
    init_gather_rows(gather_rows, work, producer_id);
#endif
    const uint prefetched = prefetch_epilogue_parameters(work, producer_id, epilogue, corrections);
    NO_UNROLL for (uint k_tile = work.first_k_tile; k_tile < work.end_k_tile; k_tile++) {
      if (state.phase) {
        mbarrier_wait(get_empty_barrier(state), ~state.phase & 1);
      }
      load_b_tile(state, producer_id, b_panel + (ulong)k_tile * B_TILE_BYTES);
      if (PLANAR_COPY_BYTES || K_TILE_CHUNKS == 8 || producer_id % 8 < K_TILE_CHUNKS) {
#if HALO
        if (k_tile % K_TILES_PER_A_TILE == 0) {
          load_halo_a_tile(state, work, k_tile, producer_id, a, padding);
        }
#elif PLANAR_COPY_BYTES
        load_planar_a_tile(state, work, k_tile, producer_id, a);
#else
        gather_a_tile(state, work, k_tile, producer_id, gather_rows, a, padding);
#endif
      }
      mbarrier_arrive_after_copies(get_full_barrier(state));
      advance_pipeline(&state, k_tile);
    }
    prefetch_checksum ^= prefetched;
  }
  // Without this store, the prefetching loads would be eliminated as dead code.
  __asm__ volatile("st.shared.b32 [%0], %1;" ::"r"(state.base + SINK_OFFSET), "r"(prefetch_checksum));
  __asm__ volatile("cp.async.wait_all;" ::: "memory");
}
