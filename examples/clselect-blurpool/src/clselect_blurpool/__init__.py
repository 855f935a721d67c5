"""Blur pooling for clselect: an operator and its kernel."""

from clselect_blurpool.direct import Direct
from clselect_blurpool.operator import OPERATOR, BlurPool

__all__ = ["KERNELS", "OPERATOR", "BlurPool", "Direct"]

KERNELS = [Direct()]
