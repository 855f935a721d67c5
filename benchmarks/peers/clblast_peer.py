"""CLBlast's Convgemm, on the same OpenCL device. It supports no bias, activation or groups."""

import ctypes
from collections.abc import Iterator
from functools import cache

import clselect as cs
from clselect.tuning.timing import measure_device_seconds
from clselect_runtime.devices import open_device

from ..timing import BenchmarkConfig
from . import Operands, PeerUnavailableError, Variant

_CROSS_CORRELATION = 151


@cache
def _load_library() -> ctypes.CDLL:
    return ctypes.CDLL("libclblast.so.1")


def describe_peer(config: BenchmarkConfig) -> str:
    device = open_device(config.device_name)
    _load_library()
    return f"CLBlast, on {device.info}"


def generate_variants(layer: cs.Layer, operands: Operands, config: BenchmarkConfig) -> Iterator[Variant]:
    if not isinstance(layer, cs.Conv) or (layer.dtype, layer.rank, layer.groups) != ("float32", 2, 1):
        return
    device = open_device(config.device_name)
    x, w = (cs.to_device(operands[name], device=device) for name in "xw")
    y = cs.empty(layer.output, device=device)
    padding = [pad_begin for pad_begin, _ in layer.padding]
    sizes = (*layer.input[1:], *layer.window, *padding, *layer.stride, *layer.dilation, layer.out_channels, layer.batch)
    queue = ctypes.c_void_p(device.queue.int_ptr)

    def call() -> cs.Tensor:
        buffers = [ctypes.c_size_t(value) for tensor in (x, w, y) for value in (tensor.memory.int_ptr, 0)]
        status = _load_library().CLBlastSconvgemm(
            _CROSS_CORRELATION, *map(ctypes.c_size_t, sizes), *buffers, ctypes.byref(queue), None
        )
        if status != 0:
            raise PeerUnavailableError(f"CLBlastSconvgemm returned status {status}")
        return y

    yield Variant(
        "Convgemm", lambda: call().numpy(), lambda: measure_device_seconds(call, device, 1)[0], omits_epilogue=True
    )
