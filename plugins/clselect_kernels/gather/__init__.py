"""Gather kernels."""

from .vectors import GatherKernel

KERNELS = [GatherKernel(is_reference=True), GatherKernel(is_reference=False)]
