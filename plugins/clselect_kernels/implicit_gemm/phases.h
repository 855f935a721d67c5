// The output phases of a transposed convolution (phases.py). Without phases, every function here is an identity.
//
// Along one axis, filter tap k adds input i to output i * stride + k * dilation - padding. Phase p consists of the
// outputs q * stride + p. It receives only the taps for which p + padding - k * dilation is a multiple of the stride:
// the subfilter first_tap, first_tap + TAP_STEP, ... Each phase is therefore a convolution of stride 1 with its
// reversed subfilter, and multiplies no zeros between the inputs:
//
//   stride 2, padding 1, filter (a, b, c)   phase 0: y[2q] = b * x[q]
//                                           phase 1: y[2q + 1] = c * x[q] + a * x[q + 1]
//
// A group of problem.h is [phase][channel group], and a matrix of B is [subfilter][channel group]. WINDOW_<axis> is the
// largest subfilter. B has no gaps for a smaller one: a `b_tap` is a row-major index into the subfilter's own shape.
// A vector of three values is (depth, height, width).
//
//   PHASE_COUNT                   the number of phases; undefined if the problem has none
//   VARIABLE_TAP_COUNT            whether some phases have fewer than TAPS taps, possibly 0
//   PHASES_<axis>                 the number of phases along an axis
//   PHASES_ARE_PADDED_<axis>      whether any phase reads outside the input
//   FILTER_SIZE_<axis>, FILTER_STRIDE_<axis>, FILTER_DILATION_<axis>, FILTER_PADDING_<axis>   the layer's geometry
//   TAP_STEP_<axis>               stride / gcd(stride, dilation)
//   INVERSE_INPUT_STEP_<axis>     the multiplicative inverse of dilation / gcd(stride, dilation), modulo TAP_STEP

// Returns the offset of `pixel`, given the pitches of the three axes.
INLINE index_t get_pixel_offset(int3 pixel, index_t pitch_d, index_t pitch_h, index_t pitch_w) {
  return pixel.x * pitch_d + pixel.y * pitch_h + pixel.z * pitch_w;
}

#ifdef PHASE_COUNT
#define HAS_PHASES 1
#define GROUPS_PER_PHASE (GROUP_COUNT / PHASE_COUNT)
#define GET_CHANNEL_GROUP(group, channel_group_count) ((uint)(group) % (channel_group_count))

#define PER_AXIS(name) ((uint3)(name##_D, name##_H, name##_W))
#define SUBFILTERS min(PER_AXIS(FILTER_SIZE), PER_AXIS(TAP_STEP))

INLINE uint3 unravel_index(uint index, uint3 shape) {
  return (uint3)(index / shape.z / shape.y, index / shape.z % shape.y, index % shape.z);
}

INLINE uint ravel_index(uint3 coordinates, uint3 shape) {
  return (coordinates.x * shape.y + coordinates.y) * shape.z + coordinates.z;
}

INLINE uint3 get_phase(uint group) {
  return PHASE_COUNT == 1 ? (uint3)0 : unravel_index(group / GROUPS_PER_PHASE, PER_AXIS(PHASES));
}

// Solves first_tap * dilation = position (mod stride). Returns `filter_size` if no tap does.
INLINE uint solve_first_tap(uint position, uint filter_size, uint stride, uint tap_step, uint inverse_input_step) {
  const uint divisor = stride / tap_step;
  const uint residue = position / divisor % tap_step;
  const uint tap = inverse_input_step == 1 ? residue : (ulong)residue * inverse_input_step % tap_step;
  return position % divisor ? filter_size : min(tap, filter_size);
}

#define SOLVE_FIRST_TAP(axis, phase)                                                                          \
  solve_first_tap((phase) + FILTER_PADDING_##axis, FILTER_SIZE_##axis, FILTER_STRIDE_##axis, TAP_STEP_##axis, \
                  INVERSE_INPUT_STEP_##axis)

INLINE uint3 get_first_tap(uint group) {
  const uint3 phase = get_phase(group);
  return (uint3)(SOLVE_FIRST_TAP(D, phase.x), SOLVE_FIRST_TAP(H, phase.y), SOLVE_FIRST_TAP(W, phase.z));
}

#define COUNT_TAPS(axis, first_tap)                                                          \
  (FILTER_SIZE_##axis % FILTER_STRIDE_##axis == 0 && TAP_STEP_##axis == FILTER_STRIDE_##axis \
       ? WINDOW_##axis                                                                       \
       : CEIL_DIV(FILTER_SIZE_##axis - (first_tap), TAP_STEP_##axis))

INLINE uint3 get_subfilter_shape(uint3 first_tap) {
  return (uint3)(COUNT_TAPS(D, first_tap.x), COUNT_TAPS(H, first_tap.y), COUNT_TAPS(W, first_tap.z));
}

// Returns the coordinate of `*b_tap` on its innermost axis, and removes that axis. The size of a non-empty subfilter is
// `max_size` or one less, so both divisions are by constants.
INLINE uint take_tap_axis(uint *b_tap, uint size, uint max_size) {
  const uint quotient = size == max_size ? *b_tap / max_size : *b_tap / MAX(max_size - 1, 1);
  const uint coordinate = *b_tap - quotient * size;
  *b_tap = quotient;
  return coordinate;
}

INLINE uint3 unravel_tap(uint b_tap, uint3 shape) {
  const uint w = take_tap_axis(&b_tap, shape.z, WINDOW_W);
  const uint h = take_tap_axis(&b_tap, shape.y, WINDOW_H);
  return (uint3)(b_tap, h, w);
}

// Returns the number of taps of `group` along each axis.
INLINE uint3 get_window_shape(uint group) {
  return get_subfilter_shape(get_first_tap(group));
}

INLINE uint get_tap_count(uint group) {
  const uint3 shape = get_window_shape(group);
  return shape.x * shape.y * shape.z;
}

#define WINDOW_SHIFT(axis, phase, first_tap, tap_count) \
  ((int)((phase) + FILTER_PADDING_##axis -              \
         ((first_tap) + ((tap_count) - 1) * TAP_STEP_##axis) * FILTER_DILATION_##axis) / FILTER_STRIDE_##axis)

// Returns the input coordinates at which the first window of `group` starts: those that its last filter tap reads.
INLINE int3 get_window_shift(uint group) {
  const uint3 phase = get_phase(group);
  const uint3 first_tap = get_first_tap(group);
  const uint3 shape = get_subfilter_shape(first_tap);
  return (int3)(WINDOW_SHIFT(D, phase.x, first_tap.x, shape.x), WINDOW_SHIFT(H, phase.y, first_tap.y, shape.y),
                WINDOW_SHIFT(W, phase.z, first_tap.z, shape.z));
}

// Returns the tap of the window that `b_tap` multiplies, or at least TAPS if `group` has no such tap.
INLINE uint get_window_tap(uint group, uint b_tap) {
  if (!VARIABLE_TAP_COUNT) {
    return b_tap;
  }
  const uint tap = ravel_index(unravel_tap(b_tap, get_window_shape(group)), PER_AXIS(WINDOW));
  return b_tap < get_tap_count(group) ? tap : TAPS;
}

// Returns the matrix of B that `group` multiplies. For a phase without taps, it is any valid one.
INLINE uint get_b_group(uint group) {
  const uint subfilter = ravel_index(min(get_first_tap(group), SUBFILTERS - 1), SUBFILTERS);
  return subfilter * GROUPS_PER_PHASE + group % GROUPS_PER_PHASE;
}

INLINE uint get_subfilter_tap_count(uint b_group) {
  const uint3 shape = get_subfilter_shape(unravel_index(b_group / W_GROUPS, SUBFILTERS));
  return shape.x * shape.y * shape.z;
}

// Returns the row-major position in the layer's filter of tap `b_tap` of the matrix `b_group`.
INLINE uint get_filter_tap(uint b_group, uint b_tap) {
  const uint3 first_tap = unravel_index(b_group / W_GROUPS, SUBFILTERS);
  const uint3 shape = get_subfilter_shape(first_tap);
  return ravel_index(first_tap + (shape - 1 - unravel_tap(b_tap, shape)) * PER_AXIS(TAP_STEP), PER_AXIS(FILTER_SIZE));
}

#define IS_IN_OUTPUT(axis, phase, index) \
  (Y_##axis % PHASES_##axis == 0 || (index) * FILTER_STRIDE_##axis + (phase) < Y_##axis)

// Returns whether `row` is within the output. If the stride does not divide its size, the last phases are shorter.
INLINE bool is_row_in_phase(uint group, uint row) {
  const uint3 phase = get_phase(group);
  return IS_IN_OUTPUT(D, phase.x, row / (OUT_H * OUT_W) % OUT_D) & IS_IN_OUTPUT(H, phase.y, row / OUT_W % OUT_H) &
         IS_IN_OUTPUT(W, phase.z, row % OUT_W);
}

#else
#define HAS_PHASES 0
#define VARIABLE_TAP_COUNT 0
#define GET_CHANNEL_GROUP(group, channel_group_count) (group)
#define get_window_shape(group) ((uint3)(WINDOW_D, WINDOW_H, WINDOW_W))
#define get_tap_count(group) ((uint)TAPS)
#define get_window_shift(group) ((int3)0)
#define get_window_tap(group, b_tap) (b_tap)
#define get_b_group(group) (group)
#define get_subfilter_tap_count(b_group) TAPS
#define get_filter_tap(b_group, b_tap) (b_tap)
#define is_row_in_phase(group, row) true
#endif
