"""Measure the wall time from the first import to a model's first result, in a fresh process for each measurement.

clselect runs with an empty cache directory, and then with the cache of that run. The peers run on the CPU in float32.
Each model must have one float32 input, whose dynamic dimensions are set to 1. Every first output is compared.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import onnx

_SCRIPT = """
import json, sys, time
path, name, shape, output_path, device = json.loads(sys.argv[1])
start = time.perf_counter()
import numpy as np
x = np.linspace(-1, 1, np.prod(shape), dtype=np.float32).reshape(shape)
{code}
print(time.perf_counter() - start)
np.save(output_path, y)
"""
_LIBRARY_CODE = {
    "clselect": """
import clselect
y = clselect.load_onnx(path, device=device).run({name: x})[0]""",
    "openvino": """
sys.modules["openvino_telemetry"] = None  # Otherwise the import sends a usage event over the network.
import openvino
y = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0]""",
    "onnxruntime": """
import onnxruntime
y = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, {name: x})[0]""",
}
_PEERS = ("openvino", "onnxruntime")
_MAX_RELATIVE_ERROR = 1e-3


def read_input_type(path: Path) -> tuple[str, list[int]]:
    """Return the name and the shape of the first input of the model at `path`."""
    value = onnx.load(path, load_external_data=False).graph.input[0]
    return value.name, [max(dim.dim_value, 1) for dim in value.type.tensor_type.shape.dim]


def measure_model(path: Path, device: str | None, round_count: int) -> dict[str, float]:
    """Return the seconds of clselect's cold start, and the median seconds of its cached start and of each peer."""
    name, shape = read_input_type(path)
    with tempfile.TemporaryDirectory() as directory:
        output_path = os.path.join(directory, "y.npy")
        arguments = json.dumps([str(path), name, shape, output_path, device])
        # NVIDIA's driver has a cache of its own.
        environment = os.environ | {"CLSELECT_CACHE_DIR": directory, "CUDA_CACHE_PATH": directory}

        def run_library(library: str) -> tuple[float, np.ndarray]:
            command = [sys.executable, "-P", "-c", _SCRIPT.format(code=_LIBRARY_CODE[library]), arguments]
            process = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
            return float(process.stdout.split()[-1]), np.load(output_path)

        cold_seconds, expected = run_library("clselect")
        libraries = {"cached": "clselect"} | {peer: peer for peer in _PEERS if find_spec(peer)}
        samples: dict[str, list[float]] = {label: [] for label in libraries}
        for _ in range(round_count):
            for label, library in libraries.items():
                seconds, y = run_library(library)
                error = np.linalg.norm(y - expected) / np.linalg.norm(expected)
                if not error <= _MAX_RELATIVE_ERROR:
                    raise RuntimeError(f"the output of {label} for {path} has the relative error {error:.1e}")
                samples[label].append(seconds)
    return {"cold": cold_seconds} | {label: median(seconds) for label, seconds in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.startup", description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help=".onnx files")
    parser.add_argument("--device", help="cpu, gpu or a substring of a device name")
    parser.add_argument("--rounds", type=int, default=3, help="the number of runs of each start but the cold one")
    arguments = parser.parse_args()
    results = []
    for path in arguments.models:
        results.append(measure_model(path, arguments.device, arguments.rounds))
        times = ", ".join(f"{label} {seconds:.2f} s" for label, seconds in results[-1].items())
        print(f"{path.name}: {times}", flush=True)
    for peer in filter(results[0].__contains__, _PEERS):
        cold, cached = (geometric_mean(each[label] / each[peer] for each in results) for label in ("cold", "cached"))
        print(f"Geometric mean, as a multiple of the time of {peer}: cold {cold:.1f}x, cached {cached:.1f}x")


if __name__ == "__main__":
    main()
