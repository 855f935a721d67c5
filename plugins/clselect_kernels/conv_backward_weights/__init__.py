"""Kernels for the gradient of a convolution's weights.

The gradient is a GEMM whose reduction runs over pixels. Both operands change on every call and are as large as the
activations, so these kernels read them in place, whereas the cores of implicit_gemm/ would pack one of them first.

    problem.py       the operands as strided views, their staging, and the launch that reduces split-K partial sums
    cpu.py           register tiles on a CPU
    gpu.py           tiles in local memory, in portable OpenCL C
    tensor_core.py   NVIDIA's mma.sync and wgmma
    depthwise.py     one input channel per group, on any device
"""

from pathlib import Path

import clselect as cs

from ..common.reference import Reference
from .cpu import CpuTiled
from .depthwise import Depthwise
from .gpu import GpuTiled
from .tensor_core import TensorCore

KERNELS = [
    Reference("conv_backward_weights", Path(__file__).with_name("reference.cl"), cs.with_offsets("x", "grad_y")),
    CpuTiled(),
    GpuTiled(),
    TensorCore(use_wgmma=False),
    TensorCore(use_wgmma=True),
    Depthwise(),
]
