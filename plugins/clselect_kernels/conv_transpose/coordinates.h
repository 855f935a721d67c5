// The inverse of output = input * stride + tap * dilation - padding, along one axis.

// Returns the input coordinate that `tap` adds to `output`, or -1 if there is none.
INLINE int find_input(uint output, uint tap, uint stride, uint dilation, uint padding, uint input_size) {
  const uint position = output + padding - tap * dilation;
  const bool exists = output + padding >= tap * dilation && position % stride == 0 && position / stride < input_size;
  return exists ? position / stride : -1;
}

#define FIND_INPUT(axis, output, tap) find_input(output, tap, STRIDE_##axis, DILATION_##axis, BEFORE_##axis, X_##axis)
