"""The fitting step of benchmarks/fit_cost_model.py, on timings that are generated from known constants."""

from dataclasses import asdict, replace

import pytest

import clselect as cs
from benchmarks.fit_cost_model import (
    FITTABLE_KERNELS,
    Sample,
    compute_regrets,
    create_cost_function,
    fit_constants,
    generate_layers,
)
from helpers import HOPPER


def generate_samples(kernel, device, model):
    """Return samples whose times are the estimates of `model`, with a different scale factor for each layer."""
    layer_samples = []
    for number, layer in enumerate(generate_layers(24, device, seed=0), start=1):
        functions = [create_cost_function(kernel, layer, device, config) for config in kernel.configs(layer, device)]
        layer_samples.append([Sample(function, function(model) * number * 1e-9) for function in functions])
    return layer_samples


@pytest.mark.parametrize(
    ("kernel_name", "device", "changed_constants"),
    [
        ("conv.cpu_tiled", cs.profiles()["zen5-pocl"], {"overhead_slots_per_load": 0.4}),
        ("conv.gpu_tiled", HOPPER, {"half_rate_work_items": 150, "split_k_launch_cycles": 3000}),
        ("conv.wgmma", HOPPER, {"wgmma_register_cycles_per_column": 0.5, "split_k_cycles": 2000}),
    ],
    ids=["cpu", "gpu", "tensor_core"],
)
def test_fit_constants_recovers_known_constants(kernel_name, device, changed_constants):
    kernel = FITTABLE_KERNELS[kernel_name]
    expected = replace(kernel.core.cost_model, **changed_constants)
    layer_samples = generate_samples(kernel, device, expected)

    fitted = fit_constants(kernel.core.cost_model, layer_samples)

    assert asdict(fitted) == pytest.approx(asdict(expected), rel=0.02)
    assert max(compute_regrets(fitted, layer_samples)) == pytest.approx(1, abs=1e-3)


def test_compute_regrets_divides_selected_time_by_fastest_time():
    samples = [Sample(lambda model: 1, seconds=3.0), Sample(lambda model: 2, seconds=2.0)]
    assert compute_regrets(None, [samples]) == [1.5]
