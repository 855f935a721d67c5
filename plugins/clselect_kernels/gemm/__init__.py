"""GEMM kernels."""

from pathlib import Path

import clselect as cs

from ..common.reference import Reference
from ..implicit_gemm.cpu import CpuCore
from ..implicit_gemm.gpu import GpuCore
from ..implicit_gemm.operators import create_gemm_problem
from ..implicit_gemm.plugin import ImplicitGemmKernel
from ..implicit_gemm.tensor_core import TensorCore
from .skinny import SkinnyCore

KERNELS = [
    Reference("gemm", Path(__file__).with_name("reference.cl"), cs.with_offsets("x", "w"), "int16"),
    ImplicitGemmKernel("gemm.cpu_direct", create_gemm_problem, CpuCore(packed=False)),
    ImplicitGemmKernel("gemm.cpu_packed", create_gemm_problem, CpuCore()),
    ImplicitGemmKernel("gemm.gpu_direct", create_gemm_problem, GpuCore(packed=False)),
    ImplicitGemmKernel("gemm.gpu_packed", create_gemm_problem, GpuCore()),
    ImplicitGemmKernel("gemm.mma", create_gemm_problem, TensorCore(use_wgmma=False)),
    ImplicitGemmKernel("gemm.wgmma", create_gemm_problem, TensorCore(use_wgmma=True)),
    ImplicitGemmKernel("gemm.skinny", create_gemm_problem, SkinnyCore()),
]
