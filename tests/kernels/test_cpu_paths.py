"""Paths of the CPU kernels that small random layers rarely cover."""

from dataclasses import replace

import pytest

import clselect as cs
from clselect.selection import ranking
from clselect.selection.context import capture_context
from clselect.testing import check_kernel
from clselect.testing.runner import run_cases
from fence import fence
from helpers import CPU_VECTOR_WIDTHS, simulate_cpu

TRANSPOSED_B_LAYERS = [
    cs.Conv(input=(1, 70, 5, 9), weights=(83, 70, 3, 3), padding=1, bias=True),
    cs.Conv(input=(2, 6, 7, 1030), weights=(32, 515, 1, 1), groups=2, layout="NHWC", dtype="float16"),
    cs.Conv(input=(1, 2, 30, 31), weights=(16, 2, 3, 3), stride=(1, 2)),
    cs.Gemm(a=(2, 13, 16), b=(2, 65, 16), trans_b=True),
]


@pytest.fixture(autouse=True)
def _require_cpu(device):
    if not device.is_cpu:
        pytest.skip("requires a CPU device")


@pytest.fixture(params=CPU_VECTOR_WIDTHS)
def simulated_cpu(request):
    return simulate_cpu(request.param)


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("layer", TRANSPOSED_B_LAYERS, ids=str)
def test_cpu_core_transposes_single_use_weights_without_packing(layer, at_end, simulated_cpu, monkeypatch):
    fence(monkeypatch, at_end)
    evaluation = ranking.find_winner(
        layer, capture_context(simulated_cpu.info), "conv.cpu_tiled" if layer.op == "conv" else "gemm.cpu_packed"
    )
    assert "packed" not in (evaluation.schedule.single_use or evaluation.schedule).buffers
    run_cases([(layer, evaluation)], simulated_cpu, 0)


def test_cpu_core_transposes_only_the_columns_of_a_one_vector_tile(simulated_cpu, monkeypatch):
    fence(monkeypatch, at_end=True)
    layer = cs.Conv(input=(1, 20, 24), weights=(32, 20, 3))
    evaluation = ranking.find_winner(layer, capture_context(simulated_cpu.info), "conv.cpu_tiled")
    one_vector_tile = replace(evaluation, config=evaluation.config._replace(tile_rows=8, tile_vectors=1))
    run_cases(
        [(layer, ranking.dispatch_kernel(one_vector_tile, layer, capture_context(simulated_cpu.info)))],
        simulated_cpu,
        0,
    )


def test_cpu_core_handles_tiles_within_and_across_output_lines():
    layer = cs.Conv(input=(2, 9, 53, 3), weights=(16, 3, 3, 5), stride=2, padding=(1, 2), layout="NHWC")
    assert check_kernel("conv.cpu_tiled", layers=[layer], draw=False).configs >= 12


@pytest.mark.parametrize(
    "layer",
    [
        cs.Conv(input=(1, 19, 21, 32), weights=(32, 1, 5, 5), groups=32, stride=2, padding=2, layout="NHWC"),
        cs.AvgPool(input=(1, 19, 21, 32), window=3, stride=1, padding=1, count_include_pad=False, layout="NHWC"),
        cs.MaxPool(input=(1, 400, 401, 32), window=3, stride=2, padding=1, layout="NHWC"),
    ],
    ids=["depthwise", "average", "prefetched"],
)
def test_sliding_window_uses_16_lanes_on_every_cpu(layer, simulated_cpu, monkeypatch):
    fence(monkeypatch, at_end=True)
    evaluation = ranking.find_winner(layer, capture_context(simulated_cpu.info), None)
    assert evaluation.config.lanes == 16
    run_cases([(layer, evaluation)], simulated_cpu, 0, repeats_calls=False)
