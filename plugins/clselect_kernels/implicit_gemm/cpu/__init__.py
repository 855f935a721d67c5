"""The CPU core: cache blocking around a microkernel whose accumulators stay in vector registers."""

from .core import CpuCore

__all__ = ["CpuCore"]
