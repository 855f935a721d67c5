"""Local response normalization kernels."""

from .vectors import LocalResponseNormKernel

KERNELS = [LocalResponseNormKernel(is_reference=True), LocalResponseNormKernel(is_reference=False)]
