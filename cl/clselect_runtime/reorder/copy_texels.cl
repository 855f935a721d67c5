// A copy in which the source, the target or both are images. An item is a texel: four channels of one pixel.
//
// Constants: those of tensor.h for the prefixes SOURCE and TARGET, and those of conversion.h.
#include "clselect/items.h"
#include "clselect/tensor.h"
#include "conversion.h"

kernel WORK_GROUP(GROUP_SIZE) void copy_texels(INPUT(SOURCE, source), OUTPUT(TARGET, target)) {
  FOR_EACH_ITEM(item) {
    uindex_t index = item;
    const int w = take_axis(&index, SOURCE_W);
    const int h = take_axis(&index, SOURCE_H);
    const int d = take_axis(&index, SOURCE_D);
    const int c = take_axis(&index, CEIL_DIV(SOURCE_C, 4)) * 4;
    const uindex_t n = index;

    VEC(SOURCE_VALUE, 4) values;
    LOAD_CHANNELS(values, 4, SOURCE, source, PIXEL(SOURCE, n, d, h, w), c);
    const VEC(TARGET_VALUE, 4) converted = CONVERT(TARGET_VALUE, 4, CAST_TO_TARGET(TARGET_TYPE, 4, values));
    STORE_CHANNELS(TARGET, target, 4, PIXEL(TARGET, n, d, h, w), c, converted);
  }
}
