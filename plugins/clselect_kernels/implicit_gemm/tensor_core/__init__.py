"""The core for NVIDIA tensor cores, in inline PTX: `mma.sync` on Ampere and later, and `wgmma` on Hopper."""

from .core import TensorCore

__all__ = ["TensorCore"]
