"""Network.bench, Network.compare_kernels and Network.tune."""

import json
from unittest import mock

import onnx
import pytest

import clselect as cs
from clselect.cli import main
from clselect.graph.executor import Executor
from helpers import Pointwise, generate_normal
from onnx_models import parse_model

MODEL = parse_model(
    f"g (float[1,4,3,3] x) => (y) {{ [first] a = Conv(x, w)  [{'long' * 40}] y = Conv(a, w) }}",
    w=generate_normal(4, 4, 1, 1),
)


@pytest.fixture
def network(register_kernels):
    register_kernels(Pointwise())
    return cs.load_onnx(MODEL)


def test_bench_reports_totals_latency_and_memory(network):
    report = network.bench()
    ((op, step_count, seconds),) = [(each.op, each.step_count, each.seconds) for each in report.operators]
    assert (op, step_count, seconds) == ("conv", 2, pytest.approx(sum(row.seconds for row in report.rows)))
    assert [row.roofline.operation_count for row in report.rows] == [2 * 4 * 36] * 2
    assert (report.weight_bytes, report.intermediate_bytes, report.input_output_bytes) == (2 * 64, 144, 2 * 144)
    assert min(report.latency_seconds, report.host_latency_seconds) > 0
    assert max(map(len, str(report).splitlines())) <= 100


def test_bench_command_compares_kernels_of_model(network, tmp_path, capsys):
    onnx.save(MODEL, tmp_path / "model.onnx")
    plot_path = tmp_path / "plot.png"
    with pytest.raises(SystemExit):
        main(["bench", str(tmp_path / "model.onnx"), "--kernels", "acme.*", "--json", "--plot", str(plot_path)])
    comparison = json.loads(capsys.readouterr().out)
    assert comparison["layers"][0]["names"][0] == "first"
    assert comparison["kernels"] == [{"kernel": "acme.pointwise", "layer_count": 1, "failure_count": 0, "speedup": 1}]
    assert plot_path.read_bytes().startswith(b"\x89PNG")


def test_tune_stores_winners_and_drops_built_executors(network, tmp_path, monkeypatch):
    monkeypatch.setenv("CLSELECT_CACHE_DIR", str(tmp_path))
    x = generate_normal(1, 4, 3, 3)
    network(x)
    (tuned,) = network.tune(budget=0).layers
    assert (len(tuned.names), cs.select(tuned.layer).decided_by) == (2, "tuned")
    with mock.patch("clselect.graph.network.Executor", wraps=Executor) as executor_type:
        network(x)
    executor_type.assert_called_once()
