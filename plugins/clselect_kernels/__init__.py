"""The built-in kernels. Each operator's package lists its kernels as `KERNELS`, which an entry point refers to.

`implicit_gemm` contains the code that convolution and GEMM share, `sliding_window` the code that depthwise convolution
and pooling share, `reduction` the code that reductions, normalizations and softmax share, `filtering` the code that
correlation and few-channel convolution share, and `common` the keys, headers and reference plugin that all
operators use.
"""
