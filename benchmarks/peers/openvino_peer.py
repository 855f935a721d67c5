"""OpenVINO on the CPU, with its inference precision set to float32."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import openvino

import clselect as cs

from ..timing import BenchmarkConfig, measure_wall_seconds
from . import Operands, PeerUnavailableError, Variant
from .onnx_models import build_conv_model


def describe_peer(config: BenchmarkConfig) -> str:
    if config.device_kind != "cpu":
        raise PeerUnavailableError("this peer is benchmarked only on a CPU")
    return f"OpenVINO {openvino.__version__}, {config.thread_count} threads"


def generate_variants(layer: cs.Layer, operands: Operands, config: BenchmarkConfig) -> Iterator[Variant]:
    if not isinstance(layer, cs.Conv) or layer.dtype != "float32":
        return
    core = openvino.Core()
    options = {
        "INFERENCE_NUM_THREADS": config.thread_count,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_HYPER_THREADING": True,
    }
    for layout in config.layouts:
        channels_last = layout == "NHWC"
        model = core.read_model(build_conv_model(layer, operands, channels_last))
        request = core.compile_model(model, "CPU", options).create_infer_request()
        x = np.ascontiguousarray(np.moveaxis(operands["x"], 1, -1 if channels_last else 1))
        request.set_input_tensor(openvino.Tensor(x))
        call = partial(request.infer, share_outputs=True)
        yield Variant(layout, partial(_compute_output, call, channels_last), partial(measure_wall_seconds, call))


def _compute_output(call: Callable[[], Mapping[int, np.ndarray]], channels_last: bool) -> np.ndarray:
    return np.moveaxis(call()[0], -1 if channels_last else 1, 1)
