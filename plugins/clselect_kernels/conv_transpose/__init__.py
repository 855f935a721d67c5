"""Transposed convolution kernels."""

from pathlib import Path

import clselect as cs

from ..common.reference import Reference
from ..implicit_gemm.cpu import CpuCore
from ..implicit_gemm.gpu import GpuCore
from ..implicit_gemm.operators import create_conv_transpose_problem
from ..implicit_gemm.plugin import ImplicitGemmKernel
from ..implicit_gemm.tensor_core import TensorCore
from .depthwise import Depthwise

KERNELS = [
    Reference("conv_transpose", Path(__file__).with_name("reference.cl"), (*cs.with_offsets("x"), "w")),
    ImplicitGemmKernel("conv_transpose.cpu_tiled", create_conv_transpose_problem, CpuCore()),
    ImplicitGemmKernel("conv_transpose.gpu_tiled", create_conv_transpose_problem, GpuCore()),
    ImplicitGemmKernel("conv_transpose.mma", create_conv_transpose_problem, TensorCore(use_wgmma=False)),
    ImplicitGemmKernel("conv_transpose.wgmma", create_conv_transpose_problem, TensorCore(use_wgmma=True)),
    Depthwise(),
]
