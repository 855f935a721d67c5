"""bench, its roofline and plots, and compare_kernels."""

import ast
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import clselect as cs
from clselect.cli import main
from clselect.tuning import device_limits
from clselect.tuning.roofline import RooflineModel
from clselect.tuning.tables import TableRow, render_report_table
from clselect.tuning.workload import Workload
from helpers import HOPPER, PLAIN_GPU, POINTWISE_LAYER, POINTWISE_SOURCE, Pointwise

LIMITS = cs.DeviceLimits(
    float32_operations_per_second=1e12, float64_operations_per_second=1e11, bytes_per_second=1e11, launch_seconds=1e-6
)
WRONG_SOURCE = POINTWISE_SOURCE.replace("= sum;", "= sum + 1;")
LARGE_GEMM = {"a": (1000, 1000), "b": (1000, 1000)}


class Configurable(Pointwise):
    @cs.hookimpl
    def configs(self):
        return [{"group_size": 1}, {"group_size": 2}, {"group_size": 1 << 30}]

    @cs.hookimpl
    def dispatch_data(self, layer, config):
        (launch,) = super().dispatch_data(layer).launches
        return cs.DispatchData(launches=[replace(launch, local_size=(config["group_size"], 1, 1))])


@pytest.fixture(autouse=True)
def fixed_limits(monkeypatch):
    monkeypatch.setattr("clselect.tuning.benchmark.measure_device_limits", lambda device: LIMITS)


@pytest.mark.parametrize(
    ("layer", "bound", "min_seconds"),
    [
        (cs.Gemm(**LARGE_GEMM), "compute", 2e-3),
        (cs.Gemm(**LARGE_GEMM, dtype="float64"), "compute", 2e-2),
        (cs.Gemm(**LARGE_GEMM, dtype="int8"), "compute", 1e-3),
        (cs.Gemm(a=(1, 1000), b=(1000, 1000)), "memory", 4.008e-5),
        (cs.Gemm(a=(2, 2), b=(2, 2)), "launch", 3e-6),
    ],
)
def test_roofline_names_the_slowest_limit(layer, bound, min_seconds):
    roofline = RooflineModel(PLAIN_GPU, LIMITS).analyze_layer(layer, "gemm.tiled", 4 * min_seconds, launch_count=3)
    assert (roofline.bound, roofline.min_seconds) == (bound, pytest.approx(min_seconds))
    assert roofline.efficiency == pytest.approx(0.25)


@pytest.mark.parametrize(("kernel", "expected"), [("gemm.wgmma", 16e12), ("gemm.gpu_tiled", 1e12)])
def test_peak_throughput_follows_tensor_core_use(kernel, expected):
    assert device_limits.get_peak_throughput(LIMITS, HOPPER, cs.Gemm(**LARGE_GEMM, dtype="float16"), kernel) == expected


def test_device_limits_are_measured_once_until_refreshed(monkeypatch, tmp_path):
    other_limits = LIMITS.model_copy(update={"launch_seconds": 2.0})
    measurements = iter([LIMITS, other_limits])
    monkeypatch.setenv("CLSELECT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(device_limits, "_measure_limits", lambda device: next(measurements))
    monkeypatch.setattr(device_limits, "_limits_by_key", {})
    assert cs.measure_device_limits() == LIMITS
    device_limits._limits_by_key.clear()  # As in a new process.
    assert cs.measure_device_limits() == LIMITS
    assert cs.measure_device_limits(refresh=True) == other_limits
    device_limits._limits_by_key.clear()
    assert cs.measure_device_limits() == other_limits


def test_bench_measures_each_fitting_config_of_matching_kernels(register_kernels):
    register_kernels(Configurable())
    report = cs.bench(POINTWISE_LAYER, kernels=["acme.*"], all_configs=True)
    assert {(each.config["group_size"], each.selected) for each in report.results} == {(1, True), (2, False)}
    roofline = report.results[0].roofline
    assert (roofline.operation_count, roofline.byte_count) == (2 * 5 * 144, 4 * (240 + 15 + 144))
    assert ast.literal_eval(str(report).splitlines()[-1].removeprefix("    config: ")) == report.results[-1].config
    assert cs.Bench.model_validate_json(report.model_dump_json()) == report


def test_bench_attributes_bytes_and_operations_to_each_launch(register_kernels):
    register_kernels(Pointwise(reorder="NCHW"))
    report = cs.bench(POINTWISE_LAYER.with_layouts("NHWC", "NHWC"), kernels="acme.pointwise")
    (result,) = report.results
    work = [(launch.roofline.operation_count, launch.roofline.byte_count) for launch in result.launches]
    assert work == [(0, 2 * 4 * 240), (2 * 5 * 144, 4 * (240 + 15 + 144)), (0, 2 * 4 * 144)]
    assert result.roofline.launch_count == 3
    assert "launch pointwise" in str(report)


@pytest.mark.parametrize(
    ("kernels", "error_type", "message"),
    [
        (["conv.referense"], ValueError, "Did you mean 'conv.reference'"),
        ([], ValueError, "at least one"),
        ([3], TypeError, "got 3"),
        ("conv.depthwise", cs.NoKernelError, "conv.depthwise: "),
    ],
)
def test_bench_rejects_unusable_patterns(kernels, error_type, message):
    with pytest.raises(error_type, match=message):
        cs.bench(POINTWISE_LAYER, kernels=kernels)


def test_compare_kernels_takes_geometric_mean_of_correct_kernels(register_kernels, monkeypatch):
    register_kernels(Pointwise("acme.first"), Pointwise("acme.second", 2), Pointwise("acme.wrong", 3, WRONG_SOURCE))

    def measure_plan(workload, plan):
        return [1 / (2 * plan.layer.batch**2) if plan.kernel == "acme.second" else 1]

    monkeypatch.setattr(Workload, "measure_plan", measure_plan)
    single_image = POINTWISE_LAYER.replace(input=(1, 5, 4, 6))
    layers = {"a": POINTWISE_LAYER, "b": single_image, "c": POINTWISE_LAYER, "d": cs.Gemm(a=(2, 2), b=(2, 2))}
    comparison = cs.compare_kernels(layers, ["acme.second", "acme.wrong"])
    summaries = [(each.kernel, each.layer_count, each.failure_count, each.speedup) for each in comparison.kernels]
    assert summaries == [("acme.second", 2, 0, pytest.approx(4)), ("acme.wrong", 0, 2, None)]
    assert ([layer.names for layer in comparison.layers], comparison.skipped_count) == ([("a", "c"), ("b",)], 1)
    assert "4.00x" in str(comparison)
    assert max(map(len, str(comparison).splitlines())) <= 100


def test_report_table_shortens_and_escapes_names():
    table = render_report_table(("node", "time"), [TableRow((f"/start{'x' * 200}\x1b/end", "1.0"))])
    assert max(map(len, table.splitlines())) == 100
    assert table.splitlines()[-1].startswith("/start")
    assert table.endswith("\\x1b/end   1.0")


def test_plot_shows_names_literally(register_kernels, tmp_path):
    import matplotlib

    name = r"acme.$\frac{<b>$"
    register_kernels(Pointwise(name))
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        cs.bench(POINTWISE_LAYER, kernels=name).save_plot(tmp_path / "plot.svg")
    texts = [text.strip() for text in ElementTree.parse(tmp_path / "plot.svg").getroot().itertext()]
    assert [text for text in texts if "$" in text] == [f"{name}  [1]"]
    assert [path.name for path in tmp_path.iterdir()] == ["plot.svg"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("gemm --a 2,2 --b 2,2 --plot plot.txt", "must end in .png"), ("model.onnx --all-configs", "needs --kernels")],
)
def test_bench_command_rejects_invalid_flags_before_measuring(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["bench", *arguments.split()])
    output = capsys.readouterr()
    assert message in output.err
    assert not output.out
