// The tiling of the reduction and the layout of packed B, which pack_b.cl writes and kernel.cl reads.
//
// Tiling. A chunk is 16 bytes of channels. A K block is two chunks: the K extent of one MMA instruction. A K tile is
// K_BLOCKS K blocks: one iteration of the main loop. With HALO, the K tiles run over all taps for one range of
// channels, then for the next range. Otherwise they run over the chunks of each tap in order, and may span taps.
//
// Layout. Packed B is [group][column tile][K tile][part][chunk][column][16 bytes]. 3xTF32 has a high and a low part;
// all else has one. If narrow groups are merged, B is block-diagonal and only its blocks are stored: each K block is
// multiplied only by the BLOCK_COLUMNS columns of its diagonal block.
//
// An MMA instruction gives each lane two consecutive columns out of every eight. The packed columns are permuted so
// that these form segments of SEGMENT_COLUMNS consecutive output columns, which a lane stores as one vector.
//
//   ELEMENT_BYTES      the size of an element of A and B
//   USE_3XTF32         whether float32 is multiplied as low x high + high x low + high x high, in TF32
//   HALO               whether an A tile contains the input of all taps in a plane
//   K_BLOCKS           the K blocks per K tile
//   K_TILES            the K tiles in the reduction
//   TILE_COLUMNS       the columns per output tile
//   DIAGONAL_BLOCKS    the diagonal blocks per B tile; 1 if B is dense
//   B_GROUP_MAP        group -> index of its matrix in packed B
//   STORE_ALONG_ROWS   whether the output's rows are contiguous (NCHW)
//   SEGMENT_COLUMNS    the consecutive output columns per lane
#include "../problem.h"
#include "tf32.h"

#define CHUNK_CHANNELS (16 / ELEMENT_BYTES)
#define TAP_CHUNKS CEIL_DIV(CHANNELS, CHUNK_CHANNELS)
#define K_TILE_CHUNKS (2 * K_BLOCKS)
#define BLOCK_COLUMNS (TILE_COLUMNS / DIAGONAL_BLOCKS)
#define K_BLOCKS_PER_DIAGONAL (K_BLOCKS / DIAGONAL_BLOCKS)
#define B_PART_BYTES (K_TILE_CHUNKS * BLOCK_COLUMNS * 16)
#define B_TILE_BYTES ((USE_3XTF32 ? 2 : 1) * B_PART_BYTES)
#define COLUMN_TILES CEIL_DIV(COLUMNS, TILE_COLUMNS)
#define MERGED_GROUPS (COLUMNS / W_COLUMNS)

typedef struct {
  uint tap;
  uint channel;
} KCoordinate;

// Returns the tap and the first channel of a chunk. Past the end of the reduction, one of them is out of range.
INLINE KCoordinate get_k_coordinate(uint k_tile, uint chunk) {
  const uint chunk_index = (HALO ? k_tile / TAPS : k_tile) * K_TILE_CHUNKS + chunk;
  const uint tap = HALO                         ? k_tile % TAPS
                   : TAPS == 1                  ? 0
                   : TAP_CHUNKS % K_TILE_CHUNKS ? chunk_index / TAP_CHUNKS
                                                : k_tile / MAX(TAP_CHUNKS / K_TILE_CHUNKS, 1);
  const KCoordinate coordinate = {tap, (HALO ? chunk_index : chunk_index - tap * TAP_CHUNKS) * CHUNK_CHANNELS};
  return coordinate;
}

// Returns the number of K tiles of a group with `tap_count` taps.
INLINE uint count_k_tiles(uint tap_count) {
  return VARIABLE_TAP_COUNT ? CEIL_DIV(tap_count * TAP_CHUNKS, K_TILE_CHUNKS) : K_TILES;
}

// Returns the column of the output tile that the MMA instructions compute as their column `mma_column`.
INLINE uint get_tile_column(uint mma_column) {
  const uint period = 4 * SEGMENT_COLUMNS;
  return mma_column / period * period + mma_column % 8 / 2 * SEGMENT_COLUMNS + mma_column % period / 8 * 2 +
         mma_column % 2;
}
