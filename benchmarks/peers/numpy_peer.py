"""numpy.matmul, which calls numpy's BLAS library."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import clselect as cs

from ..timing import BenchmarkConfig, measure_wall_seconds
from . import Operands, PeerUnavailableError, Variant


def describe_peer(config: BenchmarkConfig) -> str:
    if config.device_kind != "cpu":
        raise PeerUnavailableError("this peer is benchmarked only on a CPU")
    return f"numpy {np.__version__}"


def generate_variants(layer: cs.Layer, operands: Operands, config: BenchmarkConfig) -> Iterator[Variant]:
    if isinstance(layer, cs.Gemm) and layer.dtype == "float32":
        a, b = operands["x"], operands["w"]
        out = np.empty(layer.output, np.float32)
        call = partial(np.matmul, a.T if layer.trans_a else a, b.T if layer.trans_b else b, out=out)
        yield Variant("matmul", call, partial(measure_wall_seconds, call))
