"""Max and average pooling kernels."""

from pathlib import Path

from ..common.reference import Reference
from .blocks import BlockPooling
from .reduction import GlobalPooling
from .running_sums import RunningSumPooling
from .separable import SeparablePooling

_REFERENCE_SOURCE = Path(__file__).with_name("reference.cl")

KERNELS = [
    Reference("max_pool", _REFERENCE_SOURCE),
    BlockPooling("max_pool"),
    GlobalPooling("max_pool"),
    SeparablePooling("max_pool"),
    Reference("avg_pool", _REFERENCE_SOURCE),
    BlockPooling("avg_pool"),
    GlobalPooling("avg_pool"),
    SeparablePooling("avg_pool"),
    RunningSumPooling(),
]
