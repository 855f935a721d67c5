// Packs B into the layout that layout.h describes. An item is one chunk of one column.
#include "clselect/items.h"
#include "layout.h"

#if ELEMENT_BYTES == 1
typedef uchar ElementBits;
#elif ELEMENT_BYTES == 2
typedef ushort ElementBits;
#else
typedef uint ElementBits;
#endif

#define COLUMN_CHUNKS (K_TILES * K_TILE_CHUNKS)

// Returns the packed index of a column's chunk, given its index in the source order, where taps are innermost.
INLINE uint get_packed_chunk_index(uint source_index) {
  if (HALO) {
    const uint k_tile = source_index / (TAPS * K_TILE_CHUNKS) * TAPS + source_index % TAPS;
    return k_tile * K_TILE_CHUNKS + source_index / TAPS % K_TILE_CHUNKS;
  }
  return source_index < TAPS * TAP_CHUNKS ? source_index % TAPS * TAP_CHUNKS + source_index / TAPS : source_index;
}

kernel WORK_GROUP(GROUP_SIZE) void pack_for_tensor_cores(global const ElementBits *restrict w, long w_offset,
                                                         global uint4 *restrict packed) {
  FOR_EACH_ITEM(item) {
    // Consecutive items read consecutive weights, and each pair of them writes a full 32-byte sector.
    uindex_t group = item;  // take_axis removes the inner axes.
    const uint inner_columns = get_matrix_offset(1, 0, 0, W_MATRIX_PITCHES) == 1 ? BLOCK_COLUMNS : 2;
    const uint inner_column = take_axis(&group, inner_columns);
    const uint chunk_index = get_packed_chunk_index(take_axis(&group, COLUMN_CHUNKS));
    const uint k_tile = chunk_index / K_TILE_CHUNKS;
    const uint chunk = chunk_index % K_TILE_CHUNKS;
    const uint mma_column = take_axis(&group, BLOCK_COLUMNS / inner_columns) * inner_columns + inner_column;
    // Here `group` still includes the column tile.
    global uint4 *target =
        packed + (group * K_TILES + k_tile) * (B_TILE_BYTES / 16) + chunk * BLOCK_COLUMNS + mma_column;
    const KCoordinate k = get_k_coordinate(k_tile, chunk);
    const uint column = take_axis(&group, COLUMN_TILES) * TILE_COLUMNS +
                        chunk / (2 * K_BLOCKS_PER_DIAGONAL) * BLOCK_COLUMNS + get_tile_column(mma_column);
    const uint merged_group = MERGED_GROUPS > 1 ? column / W_COLUMNS : 0;
    const uint tap_count = get_subfilter_tap_count(group * MERGED_GROUPS);
    if (VARIABLE_TAP_COUNT && k_tile >= count_k_tiles(tap_count)) {
      continue;
    }

    // Gather the chunk. Elements outside the weights, or outside their group's diagonal block, are zero.
    uint4 words = 0;
    UNROLL for (int i = 0; i < CHUNK_CHANNELS; i++) {
      // If the window's width is folded, the channels continue into the next pixel, which is the weights' next tap.
      const uint channel = k.channel + i;
      const uint pixel = TAPS < W_TAPS ? channel / PIXEL_CHANNELS : 0;
      const uint w_channel = channel - pixel * PIXEL_CHANNELS - merged_group * W_CHANNELS;
      if (column < COLUMNS && k.tap < tap_count && channel < CHANNELS && w_channel < W_CHANNELS) {
        const uint bits = w[w_offset + WEIGHT_OFFSET(group * MERGED_GROUPS + merged_group,
                                                     column - merged_group * W_COLUMNS,
                                                     k.tap * (W_TAPS / TAPS) + pixel, w_channel)];
        LANE(uint, words, i * ELEMENT_BYTES / 4) |= bits << (i * ELEMENT_BYTES % 4 * 8);
      }
    }

    // Convert float32 to TF32.
    uint4 low_parts;
    UNROLL for (int i = 0; i < 4 && ELEMENT_BYTES == 4; i++) {
      const uint bits = LANE(uint, words, i);
      LANE(uint, words, i) = USE_3XTF32 ? get_tf32_high_part(bits) : round_to_tf32(bits);
      LANE(uint, low_parts, i) = round_to_tf32(get_tf32_low_part(bits, get_tf32_high_part(bits)));
    }
    target[0] = words;
    if (USE_3XTF32) {
      target[B_PART_BYTES / 16] = low_parts;
    }
  }
}
