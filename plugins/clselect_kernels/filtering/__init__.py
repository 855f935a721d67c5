"""Kernels that filter planes, which `correlate` and convolutions with few channels share.

Their vectors hold adjacent pixels, whereas those of `implicit_gemm` and `sliding_window` hold adjacent channels.
"""
