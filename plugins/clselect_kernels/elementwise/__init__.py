"""Elementwise kernels."""

from .vectors import ElementwiseKernel

KERNELS = [ElementwiseKernel(is_reference=True), ElementwiseKernel(is_reference=False)]
