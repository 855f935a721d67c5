"""The kernel that Reduce, Normalization and Softmax share: statistics over some axes, and results from those.

`problem` orders a layer's axes by memory, `tiling` divides them among work-items, `functions` describes the arithmetic,
and `launches` combines the three. Start with kernel.cl.
"""

from .plugin import make_kernels

__all__ = ["make_kernels"]
