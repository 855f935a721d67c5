"""Benchmark the PyTorch integration against PyTorch on the CPU: wall time, with CPU tensors in and out."""

import argparse
import copy
import time
import warnings
from collections.abc import Callable
from functools import partial
from statistics import median

import torch
from torch import nn

import clselect as cs
import clselect.torch

from .models import ResNet50, build_mobilenet_v2, build_resnet18, build_seeded_model

Calls = dict[str, Callable[[], torch.Tensor]]

_MODELS = {"resnet50": ResNet50, "mobilenet-v2": build_mobilenet_v2, "resnet18": build_resnet18}
_MEMORY_FORMATS = {"contiguous": torch.contiguous_format, "channels-last": torch.channels_last}
_IMAGE_SHAPE = (3, 224, 224)
_TRAINING_BATCH = 16
_MAX_RELATIVE_ERROR = 1e-3
_IDLE_SECONDS = 0.05  # The worker threads of the previous library stop spinning within this time.


def make_inference_calls(model: nn.Module, arguments: argparse.Namespace) -> Calls:
    """Return calls of `model` at batch 1 in eager mode, on the backend, and optionally on Inductor."""
    x, calls = torch.randn(1, *_IMAGE_SHAPE), {}
    for name, memory_format in _MEMORY_FORMATS.items():
        calls[f"eager, {name}"] = partial(
            copy.deepcopy(model).to(memory_format=memory_format), x.contiguous(memory_format=memory_format)
        )
    for name, freeze in (("clselect", False), ("clselect, freeze", True)):
        options = {"device": arguments.device, "precision": arguments.precision, "freeze": freeze}
        calls[name] = partial(torch.compile(model, backend="clselect", options=options, fullgraph=True), x)
    if arguments.inductor:
        compiled = torch.compile(copy.deepcopy(model), fullgraph=True)
        # TorchDynamo reads this setting too, so it must not apply to the other backend.
        calls["Inductor, freezing"] = torch._inductor.config.patch(freezing=True)(lambda: compiled(x))
    return calls


def run_training_step(model: nn.Module, optimizer: torch.optim.Optimizer, x: torch.Tensor) -> torch.Tensor:
    """Run one step of training, and return the logits."""
    with torch.enable_grad():
        optimizer.zero_grad()
        logits = model(x)
        nn.functional.cross_entropy(logits, torch.arange(len(x))).backward()
        optimizer.step()
    return logits.detach()


def make_training_calls(model: nn.Module, arguments: argparse.Namespace) -> Calls:
    """Return training steps of `model` in each memory format, before and after `convert_module`."""
    x, calls = torch.randn(_TRAINING_BATCH, *_IMAGE_SHAPE), {}
    for name, memory_format in _MEMORY_FORMATS.items():
        eager = copy.deepcopy(model).train().requires_grad_().to(memory_format=memory_format)
        converted = copy.deepcopy(eager)
        clselect.torch.convert_module(converted, device=arguments.device, precision=arguments.precision)
        for library, each in (("eager", eager), ("clselect", converted)):
            optimizer = torch.optim.SGD(each.parameters(), lr=1e-4, momentum=0.9)
            batch = x.contiguous(memory_format=memory_format)
            calls[f"{library}, {name}"] = partial(run_training_step, each, optimizer, batch)
    return calls


def verify_calls(calls: Calls) -> None:
    """Call each function twice, so that a training step's result depends on its gradients, and compare the results."""
    expected = None
    for name, call in calls.items():
        start = time.perf_counter()
        call()
        print(f"{name}: the first call took {time.perf_counter() - start:.1f} s", flush=True)
        actual = call()
        expected = actual if expected is None else expected
        error = float((actual - expected).norm() / expected.norm())
        if not error <= _MAX_RELATIVE_ERROR:
            raise SystemExit(f"{name} must match eager mode within {_MAX_RELATIVE_ERROR}, got the error {error:.1e}")


def measure_calls(calls: Calls, round_count: int, repeat_count: int) -> dict[str, float]:
    """Return the median seconds of each call, over interleaved rounds of `repeat_count` consecutive calls."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(round_count):
        for name, call in calls.items():
            time.sleep(_IDLE_SECONDS)
            for _ in range(repeat_count):
                start = time.perf_counter()
                call()
                seconds[name].append(time.perf_counter() - start)
    return {name: median(values) for name, values in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pytorch", description=__doc__)
    parser.add_argument("workload", choices=("inference", "training"))
    parser.add_argument("model", choices=_MODELS)
    parser.add_argument("--device", help="cpu, gpu or a substring of a device name")
    parser.add_argument("--precision", choices=("exact", "fast"), default="exact")
    parser.add_argument("--inductor", action="store_true", help="also measure Inductor, which needs a C++ compiler")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    warnings.simplefilter("error", clselect.torch.FallbackWarning)
    print(f"{arguments.model} on {cs.device_info(arguments.device)}; PyTorch has {torch.get_num_threads()} threads")
    make_calls, repeat_count = (
        (make_inference_calls, 5) if arguments.workload == "inference" else (make_training_calls, 1)
    )
    with torch.no_grad():
        calls = make_calls(build_seeded_model(_MODELS[arguments.model]), arguments)
        verify_calls(calls)
        seconds = measure_calls(calls, arguments.rounds, repeat_count)
    eager_seconds = min(value for name, value in seconds.items() if name.startswith("eager"))
    for name, value in seconds.items():
        print(f"{name}: {value * 1e3:.1f} ms, {eager_seconds / value:.2f}x the faster eager mode")


if __name__ == "__main__":
    main()
