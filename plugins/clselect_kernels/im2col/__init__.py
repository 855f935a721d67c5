"""im2col kernels."""

from pathlib import Path

from ..common.reference import Reference
from .columns import Columns

KERNELS = [Reference("im2col", Path(__file__).with_name("reference.cl")), Columns()]
