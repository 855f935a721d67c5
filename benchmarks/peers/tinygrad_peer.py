"""tinygrad's OpenCL back end, compiled by its JIT. BEAM=2 in the environment enables its kernel search."""

import os
from collections.abc import Iterator
from functools import partial
from importlib import metadata

import clselect as cs

from ..timing import BenchmarkConfig, measure_wall_seconds
from . import Operands, PeerUnavailableError, Variant

os.environ["DEV"] = "CL"


def describe_peer(config: BenchmarkConfig) -> str:
    from tinygrad import Device

    # tinygrad always uses the first OpenCL platform. OCL_ICD_VENDORS can hide the others.
    name = Device["CL"].device_name
    if name.lower() not in config.device_name.lower():
        raise PeerUnavailableError(f"tinygrad must use {config.device_name}, but selected {name}")
    return f"tinygrad {metadata.version('tinygrad')}, on {name}"


def generate_variants(layer: cs.Layer, operands: Operands, config: BenchmarkConfig) -> Iterator[Variant]:
    from tinygrad import Device, Tensor, TinyJit

    if not isinstance(layer, cs.Conv) or layer.dtype != "float32":
        return
    x, w, bias = (Tensor(operands[name]).realize() for name in ("x", "w", "bias"))
    padding = [side for pair in reversed(layer.padding) for side in pair]
    jitted = TinyJit(lambda x: x.conv2d(w, bias, layer.groups, layer.stride, layer.dilation, padding).relu().realize())
    for _ in range(3):  # The JIT captures the kernels during the first calls.
        jitted(x)
    yield Variant(
        "jit", lambda: jitted(x).numpy(), partial(measure_wall_seconds, partial(jitted, x), Device["CL"].synchronize)
    )
