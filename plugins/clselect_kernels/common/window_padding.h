// The padding mode of a windowed layer, for kernels that map coordinates while they load.
//
// Constants, supplied by the selector
//   PADDING_MODE   a mode of padding.h; undefined if the layer pads with zeros, or has no padding
//
// Macros
//   MAPS_PADDING                      whether padding stands for elements of the input
//   INPUT_COORDINATE(A, coordinate)   the coordinate in x to read along axis A (D, H or W). It is within x if
//                                     MAPS_PADDING, and otherwise unchanged.
#ifndef CLSELECT_KERNELS_WINDOW_PADDING_H
#define CLSELECT_KERNELS_WINDOW_PADDING_H
#include "clselect/padding.h"

#ifndef PADDING_MODE
#define PADDING_MODE PADDING_zeros
#endif
#define MAPS_PADDING (PADDING_MODE != PADDING_zeros)
#define INPUT_COORDINATE(A, coordinate) \
  ((int)map_padded_coordinate((int)(coordinate), X_##A, PADDING_MODE, MAX(BEFORE_##A, AFTER_##A)))

#endif
