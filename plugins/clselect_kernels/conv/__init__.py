"""Convolution kernels."""

from pathlib import Path

import clselect as cs

from ..common.reference import Reference
from ..filtering.direct import DirectFilter
from ..filtering.fft import FftFilter
from ..implicit_gemm.cpu import CpuCore
from ..implicit_gemm.gpu import GpuCore
from ..implicit_gemm.operators import create_conv_problem
from ..implicit_gemm.plugin import ImplicitGemmKernel
from ..implicit_gemm.tensor_core import TensorCore
from .depthwise import Depthwise
from .depthwise_dp2a import DepthwiseDp2a
from .im2col_gemm import Im2ColGemm
from .imad import Imad
from .padded import Padded
from .winograd import Winograd

KERNELS = [
    Reference("conv", Path(__file__).with_name("reference.cl"), (*cs.with_offsets("x"), "w")),
    ImplicitGemmKernel("conv.cpu_tiled", create_conv_problem, CpuCore()),
    ImplicitGemmKernel("conv.gpu_tiled", create_conv_problem, GpuCore()),
    ImplicitGemmKernel("conv.mma", create_conv_problem, TensorCore(use_wgmma=False)),
    ImplicitGemmKernel("conv.wgmma", create_conv_problem, TensorCore(use_wgmma=True)),
    Depthwise(),
    DepthwiseDp2a(),
    DirectFilter("conv"),
    FftFilter("conv"),
    Im2ColGemm(),
    Imad(),
    Padded(),
    Winograd(2),
    Winograd(4),
]
