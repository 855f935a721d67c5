"""Prepares a layer for benchmarking on clselect's default kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from itertools import cycle

import numpy as np

import clselect as cs
from clselect.tuning.timing import measure_device_seconds
from clselect.tuning.workload import Workload
from clselect_runtime.driver.device import Device

from .timing import COLD_CACHE_BYTES, COMPUTE_BOUND_LAYERS, BenchmarkConfig, measure_wall_seconds
from .verification import compute_sampled_error

Array = np.ndarray | cs.Tensor

# The layer fields that the functional API (cs.conv, cs.gemm, ...) accepts as keyword arguments.
_FUNCTION_OPTIONS = (
    *("stride", "padding", "padding_mode", "dilation", "layout", "window", "indices", "groups", "trans_a", "trans_b"),
    *("activation", "quant", "precision", "output_padding"),
)


@dataclass(frozen=True)
class PreparedLayer:
    """A compiled and verified layer."""

    layer: cs.Layer
    kernel: str
    error: float
    measure_seconds: Callable[[], float]


def prepare_layer(
    layer: cs.Layer, device: Device, config: BenchmarkConfig, excluded_kernels: list[str], kernel: str | None = None
) -> PreparedLayer:
    """Compile and verify `layer` on `kernel`, or the best-ranked one that matches no glob in `excluded_kernels`."""
    workload = Workload(layer, device)
    kernel = kernel or _select_kernel(layer, device, excluded_kernels)
    plan = cs.plan(layer, *workload.constants.values(), kernel=kernel, device=device)
    if config.interface == "device":
        y = workload.compute_results(plan)["y"]
        is_memory_bound = not isinstance(layer, COMPUTE_BOUND_LAYERS)
        needs_cold_cache = is_memory_bound and not device.info.is_cpu
        call = _make_cold_cache_call(plan, workload) if needs_cold_cache else workload.make_call(plan)
    else:
        uses_numpy = config.interface.startswith("numpy")
        x = workload.operands["x"]
        if not uses_numpy:
            x = cs.to_device(x, layout=layer.operands["x"].layout, device=device)
        inputs = {}
        if isinstance(layer, cs.ConvBackwardWeights):
            grad_y = workload.operands["grad_y"]
            inputs["grad_y"] = grad_y if uses_numpy else cs.to_device(grad_y, layout=layer.out_layout, device=device)
        if config.interface.endswith("function"):
            weights = [workload.operands[name] if uses_numpy else tensor for name, tensor in workload.constants.items()]
            call = _make_function_call(
                layer, x, [*inputs.values(), *weights], device, kernel if excluded_kernels else None
            )
        else:
            call = partial(plan, x, **inputs)
        outputs = call()
        y = outputs[0] if isinstance(outputs, tuple) else outputs
        if not uses_numpy:
            y = y.numpy()

    def measure_seconds() -> float:
        if config.interface in ("device", "function") and not device.info.is_cpu:
            return measure_device_seconds(call, device, 1)[0]
        return measure_wall_seconds(call, device.finish)

    return PreparedLayer(layer, kernel, compute_sampled_error(layer, workload.operands, y), measure_seconds)


def _select_kernel(layer: cs.Layer, device: Device, excluded_kernels: list[str]) -> str:
    for candidate in cs.explain(layer, device=device).candidates:
        is_excluded = any(fnmatch(candidate.kernel, pattern) for pattern in excluded_kernels)
        if candidate.status != "rejected" and not is_excluded:
            return candidate.kernel
    raise ValueError(f"--without must leave a kernel that supports {layer}, got {excluded_kernels}")


def _make_function_call(
    layer: cs.Layer, x: Array, weights: list[Array], device: Device, kernel: str | None
) -> Callable[[], object]:
    """Return a call of the functional API that computes `layer`."""
    options = {name: getattr(layer, name) for name in _FUNCTION_OPTIONS if hasattr(layer, name)}
    if isinstance(layer, cs.Conv | cs.ConvTranspose):
        del options["window"]  # The shape of the weights determines it.
    return partial(getattr(cs, layer.op), x, *weights, device=device, kernel=kernel, **options)


def _make_cold_cache_call(plan: cs.Plan, workload: Workload) -> Callable[[], None]:
    """Return a call that cycles through enough inputs and outputs to miss every cache."""
    layer = workload.layer
    x = cs.to_device(workload.operands["x"], layout=layer.layout, device=workload.device)
    copy_count = cs.ceil_div(COLD_CACHE_BYTES, sum(spec.nbytes for spec in layer.operands.values()))
    tensor_pairs = cycle([(x.to(), plan(x)) for _ in range(copy_count)])

    def call() -> None:
        x, out = next(tensor_pairs)
        plan(x, out=out)

    return call
