"""Keys, kernel arguments, OpenCL headers and the reference plugin that the built-in kernels share."""
