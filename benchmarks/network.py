"""Benchmark ResNet-50 against PyTorch on a GPU or ONNX Runtime on a CPU: wall time, with the input on the device."""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch.fx.experimental.optimization import fuse

import clselect as cs

from .models import ResNet50, build_seeded_model, export_onnx, load_pretrained_resnet50
from .timing import measure_wall_seconds

PeerCalls = dict[str, Callable[[], torch.Tensor]]

_IMAGE_SHAPE = (3, 224, 224)
_ROUND_COUNT = 15
# Each case is (batch, dtype, precision).
_CPU_CASES = [(1, "float32", "exact"), (1, "float32", "fast")]
_GPU_CASES = [(1, "float32", "exact"), (32, "float32", "exact"), (32, "float16", "exact")]


def make_pytorch_calls(model: torch.nn.Module, x: np.ndarray, dtype: str) -> PeerCalls:
    """Return calls of `model` on CUDA: in eager mode, and as a CUDA graph with batch normalization folded."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    memory_format = torch.channels_last if dtype == "float16" else torch.contiguous_format
    tensor_options = {"device": "cuda", "dtype": getattr(torch, dtype), "memory_format": memory_format}
    eager_model = copy.deepcopy(model).to(**tensor_options)
    folded_model = fuse(model).to(**tensor_options)
    input_tensor = torch.from_numpy(x).to(**tensor_options)
    folded_model(input_tensor)  # cuDNN's algorithm search must run before the capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = folded_model(input_tensor)

    # The graph reads the model's weights without owning them, so the default argument keeps them alive.
    def replay_graph(_model: torch.nn.Module = folded_model) -> torch.Tensor:
        graph.replay()
        return output

    return {"PyTorch eager": lambda: eager_model(input_tensor), "PyTorch folded, in a CUDA graph": replay_graph}


def make_onnx_runtime_calls(model_path: Path, x: np.ndarray, thread_count: int) -> PeerCalls:
    """Return a call of the ONNX model on ONNX Runtime's CPU provider."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model_path, options)
    return {"ONNX Runtime": lambda: torch.from_numpy(session.run(None, {"input": x})[0])}


def run_case(
    model: torch.nn.Module, model_path: Path, device: cs.DeviceInfo, batch: int, dtype: str, precision: str
) -> None:
    """Measure clselect and its peers in interleaved rounds, and print their times and relative differences."""
    x = np.random.default_rng(0).standard_normal((batch, *_IMAGE_SHAPE), np.float32)
    tensor = cs.to_device(x.astype(dtype), device=device)
    start = time.perf_counter()
    network = cs.load_onnx(model_path, dtype=dtype, precision=precision)
    y = network(tensor).numpy()
    load_seconds = time.perf_counter() - start

    timers = {"clselect": (lambda: network(tensor), tensor.device.finish)}
    if device.is_cpu:
        peer_calls = make_onnx_runtime_calls(model_path, x, device.compute_units)
        timers |= {name: (call, lambda: None) for name, call in peer_calls.items()}
    else:
        peer_calls = make_pytorch_calls(model, x, dtype)
        timers |= {name: (call, torch.cuda.synchronize) for name, call in peer_calls.items()}
    differences = {}
    for name, call in peer_calls.items():
        differences[name] = np.linalg.norm(call().float().cpu().numpy() - y) / np.linalg.norm(y)

    rounds = [{name: measure_wall_seconds(*timer) for name, timer in timers.items()} for _ in range(_ROUND_COUNT)]
    milliseconds = {name: median(times[name] for times in rounds) * 1e3 for name in timers}
    print(
        f"{dtype}, {precision}, batch {batch}: {milliseconds['clselect']:.2f} ms; "
        f"loading and the first call took {load_seconds:.1f} s"
    )
    for name, difference in differences.items():
        speedup = milliseconds[name] / milliseconds["clselect"]
        print(f"  {name}: {milliseconds[name]:.2f} ms, {speedup:.2f}x; outputs differ by {difference:.0e}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.network", description=__doc__)
    parser.add_argument("--device", help="cpu, gpu or a substring of a device name")
    device = cs.device_info(parser.parse_args().device)
    model = load_pretrained_resnet50() if device.is_cpu else build_seeded_model(ResNet50)
    print(f"ResNet-50 on {device}")
    with tempfile.TemporaryDirectory() as directory, torch.no_grad():
        model_path = export_onnx(model, (1, *_IMAGE_SHAPE), Path(directory, "resnet50.onnx"))
        for batch, dtype, precision in _CPU_CASES if device.is_cpu else _GPU_CASES:
            run_case(model, model_path, device, batch, dtype, precision)


if __name__ == "__main__":
    main()
