// Sets each element of a dense buffer to zero.
//
// Constants
//   ELEMENT_TYPE  the unsigned integer type of an element's size
#include "clselect/items.h"

kernel WORK_GROUP(GROUP_SIZE) void clear(global ELEMENT_TYPE *buffer) {
  FOR_EACH_ITEM(item) {
    buffer[item] = 0;
  }
}
