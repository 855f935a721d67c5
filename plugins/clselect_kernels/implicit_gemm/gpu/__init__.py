"""The portable GPU core: operand tiles in local memory, and accumulators in each work-item's registers."""

from .core import GpuCore

__all__ = ["GpuCore"]
