"""ONNX Runtime on the CPU. Its time includes the reorders to and from its internal blocked layout."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnxruntime

import clselect as cs

from ..timing import BenchmarkConfig, measure_wall_seconds
from . import Operands, PeerUnavailableError, Variant
from .onnx_models import build_conv_model


def describe_peer(config: BenchmarkConfig) -> str:
    if config.device_kind != "cpu":
        raise PeerUnavailableError("this peer is benchmarked only on a CPU")
    return f"ONNX Runtime {onnxruntime.__version__}, {config.thread_count} threads"


def generate_variants(layer: cs.Layer, operands: Operands, config: BenchmarkConfig) -> Iterator[Variant]:
    if not isinstance(layer, cs.Conv) or layer.dtype in ("float16", "bfloat16", "float64"):
        return
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = config.thread_count
    options.log_severity_level = 3  # Errors only.
    # Spinning threads of one session would slow down the other sessions.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    for layout in config.layouts:
        channels_last = layout == "NHWC"
        model = build_conv_model(layer, operands, channels_last)
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        x = np.ascontiguousarray(np.moveaxis(operands["x"], 1, -1 if channels_last else 1))
        call = partial(session.run, None, {"x": x})
        yield Variant(layout, partial(_compute_output, layer, call, channels_last), partial(measure_wall_seconds, call))


def _compute_output(layer: cs.Conv, call: Callable[[], list[np.ndarray]], channels_last: bool) -> np.ndarray:
    y = np.moveaxis(call()[0], -1 if channels_last else 1, 1)
    return np.maximum(y, layer.quant.y_zero) if layer.quant else y  # QLinearConv has no fused ReLU.
