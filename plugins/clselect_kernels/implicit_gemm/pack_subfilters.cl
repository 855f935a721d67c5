// Packs the subfilters of a transposed convolution (phases.h) for the CPU core and the portable GPU core.
//
// Layout. `packed` is [matrix][column tile][K block][tap][word][column][channel of the word]. Elements outside the
// subfilter are zero. An item is ITEM_COLUMNS columns of one word, for all taps, which are contiguous in `w`.
//
//   TILE_COLUMNS    the columns per tile
//   BLOCK_WORDS     the words per K block
//   WORD_CHANNELS   the channels per word
//   LANES           the columns that are stored as one vector, if WORD_CHANNELS is 1
//   B_TYPE          the element type of `packed`
#include "clselect/items.h"
#include "problem.h"

#define K_BLOCKS CEIL_DIV(CHANNELS, BLOCK_WORDS * WORD_CHANNELS)
#define COLUMN_TILES CEIL_DIV(COLUMNS, TILE_COLUMNS)

kernel WORK_GROUP(GROUP_SIZE) void pack_subfilters(INPUT(W, w), global B_TYPE *restrict packed) {
  FOR_EACH_ITEM(item) {
    // The subfilters are inner axes of the items, because they share cache lines of `w`.
    uindex_t channel_group = item;  // take_axis removes the inner axes.
    const uint first_column = take_axis(&channel_group, TILE_COLUMNS / ITEM_COLUMNS) * ITEM_COLUMNS;
    const uint subfilter = take_axis(&channel_group, SUBFILTERS.x * SUBFILTERS.y * SUBFILTERS.z);
    const uint word = take_axis(&channel_group, BLOCK_WORDS);
    const uint column_tile = take_axis(&channel_group, COLUMN_TILES);
    const uint k_block = take_axis(&channel_group, K_BLOCKS);
    const uint b_group = subfilter * W_GROUPS + channel_group;
    const index_t block = ((index_t)b_group * COLUMN_TILES + column_tile) * K_BLOCKS + k_block;

    NO_UNROLL for (uint tap = 0; tap < TAPS; tap++) {
      global B_TYPE *target = packed + ((block * TAPS + tap) * BLOCK_WORDS + word) * TILE_COLUMNS * WORD_CHANNELS;
      NO_UNROLL for (uint i = first_column; i < first_column + ITEM_COLUMNS; i += LANES) {
        const int column = column_tile * TILE_COLUMNS + i;
        const int column_count = COLUMNS % TILE_COLUMNS ? COLUMNS - column : LANES;
        NO_UNROLL for (uint word_channel = 0; word_channel < WORD_CHANNELS; word_channel++) {
          const uint channel = (k_block * BLOCK_WORDS + word) * WORD_CHANNELS + word_channel;
          VEC(SUM_TYPE, LANES) values = 0;
          if (channel < W_CHANNELS && tap < get_subfilter_tap_count(b_group)) {
            LOAD_RUN(values, SUM_TYPE, LANES, W_TYPE, w + w_offset + WEIGHT_OFFSET(b_group, column, tap, channel),
                     get_matrix_offset(1, 0, 0, W_MATRIX_PITCHES), column_count, 0);
          }
          STORE_RUN(SUM_TYPE, LANES, B_TYPE, target + i * WORD_CHANNELS + word_channel, WORD_CHANNELS, LANES, 0,
                    values);
        }
      }
    }
  }
}
