"""check_kernel reports crashes, hangs and the exceptions of hooks."""

import threading
from dataclasses import replace

import numpy as np
import pytest

import clselect as cs
from clselect.cli import main
from clselect.testing import ConformanceError, Expectation, check_kernel
from helpers import POINTWISE_LAYER, POINTWISE_SOURCE, Pointwise

# These would leave a GPU in a faulted or busy state.
requires_cpu = pytest.mark.skipif("not cs.device_info().is_cpu", reason="needs a CPU device")
CRASH = "*(volatile global float *)(size_t)(8 + 8 * n) = sum;"
HANG = "for (volatile int spins = 1; spins;) y[0] = sum;"


class FailsInSecondConfig(Pointwise):
    def __init__(self, statement):
        super().__init__(source=POINTWISE_SOURCE.replace("= sum;", f"= sum; if (CONFIG == 77) {statement}"))
        self.unpicklable = threading.Lock()

    @cs.hookimpl
    def configs(self):
        return [1, 77]

    @cs.hookimpl
    def dispatch_data(self, layer, config):
        (launch,) = super().dispatch_data(layer).launches
        return cs.DispatchData(launches=[replace(launch, defines={**launch.defines, "CONFIG": config})])


class RaisesInValidate(Pointwise):
    @cs.hookimpl
    def validate(self, layer):
        return {}["missing"]


class RaisesInLaterConfig(Pointwise):
    @cs.hookimpl
    def configs(self):
        yield 1
        yield {}["missing"]


@requires_cpu
def test_check_kernel_reports_crash_with_layer_and_config():
    with pytest.raises(ConformanceError, match=r"(?s)crashed the process with signal.*config.*77") as error:
        check_kernel(FailsInSecondConfig(CRASH), layers=[POINTWISE_LAYER], draw=False)
    assert error.value.layer == POINTWISE_LAYER


@requires_cpu
def test_check_command_reports_hang_with_layer_and_config(register_kernels, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("clselect.testing.coverage.CoverageSearch._cover_traits", lambda *_: None)
    register_kernels(FailsInSecondConfig(HANG))
    path = tmp_path / "layers.json"
    path.write_text(POINTWISE_LAYER.model_dump_json())
    with pytest.raises(SystemExit, match="1"):
        main(["check", "acme.pointwise", "--layers", str(path), "--budget", "1", "--timeout", "5"])
    message = capsys.readouterr().err
    assert "timeout of 5 s" in message
    assert str(POINTWISE_LAYER) in message
    assert "77" in message


def test_check_kernel_runs_builtin_kernel_in_this_process(monkeypatch):
    monkeypatch.setattr("clselect.testing.conformance.find_first_failure_in_child", None)
    assert check_kernel("conv.reference", layers=[POINTWISE_LAYER], draw=False).runs == 1


@pytest.mark.parametrize(("kernel", "hook"), [(RaisesInValidate(), "validate"), (RaisesInLaterConfig(), "configs")])
def test_check_kernel_keeps_traceback_of_hook(kernel, hook):
    with pytest.raises(ConformanceError, match=rf'test_check_isolation.py", line \d+, in {hook}') as error:
        check_kernel(kernel, layers=[POINTWISE_LAYER], draw=False)
    assert isinstance(error.value.__cause__, KeyError)


@pytest.mark.parametrize("options", [{"timeout": 0}, {"timeout": np.nan}, {"timeout": 1, "isolate": False}])
def test_check_kernel_rejects_invalid_timeout(options):
    with pytest.raises(ValueError, match="timeout"):
        check_kernel(Pointwise(), **options)


@pytest.mark.parametrize("actual", [103, 2_000_000_001])
def test_mismatch_prints_integers_exactly(actual):
    layer = cs.Gemm(a=(1, 1), b=(1, 1), dtype="int8")
    expectation = Expectation(layer, {"x": np.int8([[5]]), "w": np.int8([[17]])})
    assert expectation.find_mismatch({"y": np.int32([[actual]])}).endswith(f"expected 85, got {actual}")
