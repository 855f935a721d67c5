// Inverts the top bit of each byte in place. That converts int8 v to uint8 v + 128, or uint8 v to int8 v - 128.
// An item is four bytes.
#include "clselect/items.h"

kernel WORK_GROUP(GROUP_SIZE) void flip_sign_bits(global uint *words) {
  FOR_EACH_ITEM(item) {
    words[item] ^= 0x80808080u;
  }
}
