"""Fit the cost model of an implicit-GEMM kernel to timings: python -m benchmarks.fit_cost_model conv.wgmma

The script generates seeded random convolutions, times every config that the kernel offers for each, and fits the
constants by nonlinear least squares. It prints the current and the fitted constants, and the regret of both on layers
that were not fitted. To adopt the result, edit the defaults in the core's cost_model.py.
"""

import argparse
import random
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.optimize import least_squares

import clselect as cs
from clselect_kernels.conv import KERNELS
from clselect_kernels.implicit_gemm.cpu import CpuCore
from clselect_kernels.implicit_gemm.cpu import cost_model as cpu_costs
from clselect_kernels.implicit_gemm.gpu import GpuCore
from clselect_kernels.implicit_gemm.gpu import cost_model as gpu_costs
from clselect_kernels.implicit_gemm.plugin import ImplicitGemmKernel
from clselect_kernels.implicit_gemm.tensor_core import cost_model as tensor_core_costs

CostModel = TypeVar("CostModel", cpu_costs.CpuCostModel, gpu_costs.GpuCostModel, tensor_core_costs.TensorCoreCostModel)
Config = tuple[int, ...]
Kernel = ImplicitGemmKernel[cs.Conv, Any]

FITTABLE_KERNELS: dict[str, Kernel] = {
    kernel.name: kernel for kernel in KERNELS if isinstance(kernel, ImplicitGemmKernel)
}
_PRIOR_WEIGHT = 1e-3
"""The weight of the residuals that keep a constant at its initial value if no timing depends on it."""
_MACS_PER_COMPUTE_UNIT = (1e7, 1e9)
"""The range of layer sizes, in multiply-adds. In smaller layers the launch overhead dominates."""
_VALIDATION_INTERVAL = 4
"""One layer in this many is excluded from the fit, and used to compute the regret."""


class Sample(NamedTuple):
    """One config of one layer: its cost as a function of the model's constants, and its measured time."""

    estimate_cost: Callable[[Any], float]
    seconds: float


@dataclass(frozen=True)
class _SingleConfigKernel:
    """A kernel plugin that always runs one config of `kernel`, so that `cs.bench` times that config."""

    name: str
    kernel: Kernel
    config: Config

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return self.kernel.supported_key()

    @cs.hookimpl
    def dispatch_data(self, layer: cs.Conv, device: cs.DeviceInfo) -> cs.DispatchData:
        return self.kernel.dispatch_data(layer, device, self.config)


def generate_layers(count: int, device: cs.DeviceInfo, seed: int) -> list[cs.Conv]:
    """Return `count` random NHWC convolutions whose sizes are proportional to the compute units of `device`."""
    generator = random.Random(seed)
    min_macs, max_macs = _MACS_PER_COMPUTE_UNIT
    quant = cs.Affine(x_scale=0.03, x_zero=3, w_scale=0.0001, y_scale=0.05, y_zero=5)
    layers: list[cs.Conv] = []
    while len(layers) < count:
        dtype = generator.choice(("float32", "float16", "int8"))
        window = generator.choice((1, 1, 3, 3, 5))
        size = generator.randint(7, 112)
        in_channels = 16 * round(2 ** generator.uniform(0, 6))
        out_channels = 16 * round(2 ** generator.uniform(0, 6))
        layer = cs.Conv(
            input=(generator.choice((1, 4, 16, 32)), size, size, in_channels),
            weights=(out_channels, in_channels, window, window),
            stride=generator.choice((1, 1, 2)),
            padding=generator.choice((0, window // 2)),
            layout="NHWC",
            dtype=dtype,
            bias=True,
            quant=quant if dtype == "int8" else None,
        )
        if min_macs <= layer.operands["y"].size * layer.reduction_length / device.compute_units <= max_macs:
            layers.append(layer)
    return layers


def create_cost_function(kernel: Kernel, layer: cs.Conv, device: cs.DeviceInfo, config: Any) -> Callable[[Any], float]:
    """Return the function from a cost model to the estimated cost of `config`."""
    problem = kernel.create_problem(layer)
    if isinstance(kernel.core, CpuCore):
        return partial(cpu_costs.estimate_issue_slots, problem, device, config)
    if isinstance(kernel.core, GpuCore):
        return partial(gpu_costs.estimate_cycles, problem, device, config)
    return partial(tensor_core_costs.estimate_cycles, kernel.core.get_tiling(problem, device, config), device)


def measure_configs(kernel: Kernel, layer: cs.Conv, device: cs.DeviceInfo) -> list[Sample]:
    """Time every config that `kernel` offers for `layer`.

    Raises:
        RuntimeError: A config failed to build, or computed a wrong result.
    """
    candidates = {
        f"conv.fit_{index}": _SingleConfigKernel(f"conv.fit_{index}", kernel, config)
        for index, config in enumerate(kernel.configs(layer, device))
    }
    other_kernels = [registered.name for registered in cs.kernels()]
    for candidate in candidates.values():
        cs.register(candidate)
    try:
        with cs.configure(deny=other_kernels):
            measurements = cs.bench(layer, device=device).results
    finally:
        for name in candidates:
            cs.unregister(name)

    samples = []
    for measurement in measurements:
        config = candidates[measurement.kernel].config
        if measurement.fault:
            raise RuntimeError(f"{kernel.name} with {config} failed on {layer}: {measurement.fault}")
        samples.append(Sample(create_cost_function(kernel, layer, device, config), measurement.seconds))
    return samples


def fit_constants(initial_model: CostModel, layer_samples: Sequence[Sequence[Sample]]) -> CostModel:
    """Return the constants that minimize the squared error of the logarithm of the estimated times.

    A cost model only ranks the configs of one layer, so each layer has a free scale factor. The constants are fitted
    as logarithms too, which keeps them positive.
    """
    initial_values = asdict(initial_model)

    def create_model(log_factors: np.ndarray) -> CostModel:
        values = np.array(list(initial_values.values())) * np.exp(log_factors)
        return replace(initial_model, **dict(zip(initial_values, values.tolist(), strict=True)))

    def compute_residuals(log_factors: np.ndarray) -> np.ndarray:
        model = create_model(log_factors)
        residuals = [_PRIOR_WEIGHT * log_factors]
        for samples in layer_samples:
            log_errors = np.log([sample.estimate_cost(model) / sample.seconds for sample in samples])
            residuals.append(log_errors - log_errors.mean())
        return np.concatenate(residuals)

    return create_model(least_squares(compute_residuals, np.zeros(len(initial_values))).x)


def compute_regrets(model: CostModel, layer_samples: Sequence[Sequence[Sample]]) -> list[float]:
    """Return, for each layer, the time of the config that `model` selects divided by the time of the fastest."""
    regrets = []
    for samples in layer_samples:
        selected = min(samples, key=lambda sample: sample.estimate_cost(model))
        regrets.append(selected.seconds / min(sample.seconds for sample in samples))
    return regrets


def print_report(current: CostModel, fitted: CostModel, validation_samples: Sequence[Sequence[Sample]]) -> None:
    """Print both sets of constants, and their regret on `validation_samples`."""
    print(f"{'constant':<42}{'current':>10}{'fitted':>10}")
    for name, value in asdict(current).items():
        print(f"{name:<42}{value:>10.4g}{getattr(fitted, name):>10.4g}")
    print(f"\nregret on {len(validation_samples)} validation layers")
    for label, statistic in (("geometric mean", geometric_mean), ("maximum", max)):
        current_regret = statistic(compute_regrets(current, validation_samples))
        fitted_regret = statistic(compute_regrets(fitted, validation_samples))
        print(f"{label:<42}{current_regret:>10.3f}{fitted_regret:>10.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kernel", choices=FITTABLE_KERNELS)
    parser.add_argument("--layers", type=int, default=200, help="the number of random layers (default: 200)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help="the OpenCL device (default: the one that clselect selects)")
    arguments = parser.parse_args()
    if arguments.layers < _VALIDATION_INTERVAL:
        parser.error(f"--layers must be at least {_VALIDATION_INTERVAL}, got {arguments.layers}")

    kernel = FITTABLE_KERNELS[arguments.kernel]
    device = cs.device_info(arguments.device)
    training_samples = []
    validation_samples = []
    for number, layer in enumerate(generate_layers(arguments.layers, device, arguments.seed), start=1):
        cs.select(layer, device=device, kernel=kernel.name)  # Raises NoKernelError if the device is unsupported.
        print(f"{number}/{arguments.layers} {layer}", flush=True)
        samples = measure_configs(kernel, layer, device)
        if number % _VALIDATION_INTERVAL == 0:
            validation_samples.append(samples)
        else:
            training_samples.append(samples)
    current = kernel.core.cost_model
    print_report(current, fit_constants(current, training_samples), validation_samples)


if __name__ == "__main__":
    main()
