"""Cumulative sum kernels."""

from .serial import CumulativeSumKernel

KERNELS = [CumulativeSumKernel(is_reference=True), CumulativeSumKernel(is_reference=False)]
