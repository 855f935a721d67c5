"""Seeded random layers of every operator, type and layout, on every kernel that accepts them.

CLSELECT_TEST_SEEDS, as in "0:5000", sets the range of seeds. The default range is short.
On a CPU, consecutive seeds cycle through the vector widths.
"""

import os
from dataclasses import replace
from random import Random

import pytest

import clselect as cs
from clselect.core.sampler import SamplingGoal
from clselect.selection import ranking
from clselect.selection.context import capture_context
from clselect.selection.evaluation import list_configs_or_default
from clselect.testing.generation import generate_layer
from clselect.testing.runner import run_cases
from clselect_runtime.devices import open_device
from fence import fence
from helpers import CPU_VECTOR_WIDTHS, simulate_cpu

SEEDS = range(*map(int, os.environ.get("CLSELECT_TEST_SEEDS", "0:40").split(":")))
KEYS = [kernel.key for kernel in cs.kernels() if kernel.package == "clselect"]


def generate_supported_layer(random, device):
    """Generate a layer from a random kernel's key, so that specialized kernels are covered too."""
    while True:
        layer = generate_layer(random.choice(KEYS), random, SamplingGoal(multi_tile=random.random() < 0.05))
        if layer and not set(layer.required_key.device_features) - device.features:
            return layer


@pytest.mark.parametrize("seed", SEEDS)
def test_accepting_kernels_match_reference_with_random_config(seed, device, monkeypatch):
    target_device = (
        simulate_cpu(list(CPU_VECTOR_WIDTHS)[seed % len(CPU_VECTOR_WIDTHS)]) if device.is_cpu else open_device()
    )
    device = target_device.info
    if device.is_cpu:
        fence(monkeypatch, at_end=bool(seed % 4))
    random = Random(seed)
    layer = generate_supported_layer(random, device)
    evaluations = list(ranking.rank_kernels(layer, capture_context(device)))
    assert [evaluation.reason for evaluation in evaluations if evaluation.stage == "error"] == []
    runs = []
    for evaluation in evaluations:
        if not evaluation.stage:
            config = random.choice(list_configs_or_default(evaluation, device)) if layer.operands["y"].size else None
            reconfigured = ranking.dispatch_kernel(replace(evaluation, config=config), layer, capture_context(device))
            assert reconfigured.stage in (None, "dispatch"), reconfigured.reason
            runs.append((layer, evaluation if reconfigured.stage else reconfigured))
    assert runs, cs.explain(layer)
    run_cases(runs, target_device, seed)


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize(
    "layer",
    [
        cs.AvgPool(input=(2, 5, 40), window=40, dtype="float16"),
        cs.MaxPool(input=(2, 4, 6, 1), window=3, stride=1, padding=1),
        cs.Conv(input=(1, 4, 8, 2), weights=(4, 1, 3, 5), groups=4, stride=2, padding=(1, 2)),
    ],
    ids=str,
)
def test_kernels_stay_in_bounds_for_output_of_width_one(layer, at_end, device, monkeypatch):
    if device.is_cpu:
        fence(monkeypatch, at_end)
    runs = [
        (layer, evaluation)
        for evaluation in ranking.rank_kernels(layer, capture_context(device))
        if not evaluation.stage
    ]
    assert len(runs) >= 2
    run_cases(runs, open_device(), 0)
