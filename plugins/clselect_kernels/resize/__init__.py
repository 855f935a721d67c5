"""Resize kernels."""

from .rows import ResizeKernel, ResizeReference

KERNELS = [ResizeReference(), ResizeKernel()]
