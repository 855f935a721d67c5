"""The copy kernels, which implement type conversion, layout reorders, padding and weight packing."""
