"""bench, tune, check_kernel and sanitize_kernel read only the roles of an operator's operands."""

from typing import Literal

import numpy as np
import pytest

import clselect as cs
from clselect.testing import ConformanceError, check_kernel, reference, sanitize_kernel
from clselect.tuning.verification import Verifier
from custom_operators import MIX_SOURCE, Lrn, LrnKernel, Mix, MixKernel, register_custom_operators

LAYERS = [Mix(shape=(2, 5), kernel=3), Mix(shape=(2, 5), kernel=3, is_signs_first=True), Mix(shape=(), kernel=3)]
LAYER_IDS = ["float_first", "integer_first", "scalar"]


@pytest.fixture(autouse=True)
def custom_operators(tmp_path, monkeypatch):
    monkeypatch.setenv("CLSELECT_CACHE_DIR", str(tmp_path))
    with register_custom_operators():
        yield


@pytest.mark.parametrize("layer", LAYERS, ids=LAYER_IDS)
def test_bench_and_tune_run_custom_operator(layer):
    (measurement,) = cs.bench(layer).results
    assert measurement.fault is None
    assert measurement.error < 1e-6
    assert cs.tune(layer, budget=0).winner.fault is None
    assert cs.select(layer).decided_by == "tuned"


def test_check_kernel_runs_given_layers_without_generator():
    assert check_kernel("acme.mix", layers=LAYERS).runs == len(LAYERS)


def test_check_kernel_needs_layers_without_generator():
    with pytest.raises(ConformanceError, match="no generate_layer: pass layers="):
        check_kernel("acme.mix")


def test_check_kernel_rejects_layer_of_other_operator():
    with pytest.raises(ConformanceError, match="its operator is mix, got lrn"):
        check_kernel("acme.mix", layers=[Lrn(input=(3,))])


@pytest.mark.parametrize(("old", "new", "output"), [(" + bias[i]", "", "total"), ("> 0", "< 0", "signs")])
def test_tools_detect_mismatch_in_any_output(old, new, output):
    cs.register(MixKernel(MIX_SOURCE.replace(old, new)))
    assert f"values of {output} are wrong" in cs.bench(LAYERS[0]).results[0].fault
    with pytest.raises(cs.NoKernelError, match=f"values of {output} are wrong"):
        cs.tune(LAYERS[0])
    with pytest.raises(ConformanceError, match=f"values of {output} are wrong"):
        check_kernel("acme.mix", layers=LAYERS[:1])


@pytest.mark.parametrize("key_fields", [{}, {"layouts": {"NCHW", "NHWC"}, "ranks": {1, 3}, "reorder": "NCHW"}])
def test_check_kernel_ignores_layouts_and_ranks_of_operator_without_them(key_fields):
    assert check_kernel(LrnKernel(**key_fields)).layers == 2


def test_check_kernel_accepts_given_layers_that_exhaust_generator():
    assert check_kernel("acme.lrn", layers=[Lrn(input=(2, 3)), Lrn(input=(2, 7))]).layers == 2


def test_check_kernel_reports_type_that_generator_never_returns():
    with pytest.raises(ConformanceError, match=r"never ran.*type float16"):
        check_kernel(LrnKernel(dtypes={"float32", "float16"}), budget=0)


@pytest.mark.parametrize(("kernel", "layers"), [("acme.mix", LAYERS[:2]), ("acme.lrn", [])])
def test_sanitize_kernel_runs_operator_without_entry_point(kernel, layers):
    if not any(device.platform == "Oclgrind" for device in cs.devices()):
        pytest.skip("Oclgrind is not installed")
    assert sanitize_kernel(kernel, layers=layers, budget=4).layers == 2


def test_verifier_detects_mismatch_in_last_batch_item():
    layer = cs.MaxPool(input=(8, 2, 4, 4), window=2, indices="window")
    verifier = Verifier(layer)
    results = reference(layer, verifier.operands)
    assert verifier.verify_results(results) == (0, None)
    results["indices"][7, 1, 0, 0] += 1
    assert "at (7, 1, 0, 0)" in verifier.verify_results(results).mismatch


def test_verifier_accepts_operator_that_combines_batch_items():
    class BatchSum(cs.Windowed):
        op: Literal["batch_sum"] = "batch_sum"

    def compute_batch_sum(layer, arrays):
        return {"y": np.cumsum(arrays["x"], axis=0)}

    layer = BatchSum(input=(5, 2, 4), window=1)
    cs.register_operator(cs.Operator(layer_type=BatchSum, compute_reference=compute_batch_sum))
    try:
        verifier = Verifier(layer)
        assert verifier.verify_results(reference(layer, verifier.operands)).mismatch is None
    finally:
        cs.unregister_operator(layer.op)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (np.zeros(3), r"must return a dict with the keys \['y'\], got ndarray"),
        (None, r"must return a dict with the keys \['y'\], got NoneType"),
        ({"out": np.zeros(3)}, r"must return 'y' of shape \(1, 2, 3, 4\), got only the keys \['out'\]"),
        ({"y": np.zeros(3)}, r"must return 'y' of shape \(1, 2, 3, 4\), got \(3,\)"),
    ],
    ids=["array", "none", "wrong_key", "wrong_shape"],
)
def test_reference_rejects_malformed_result_of_operator(outputs, message):
    cs.register_operator(cs.Operator(layer_type=Lrn, compute_reference=lambda layer, arrays: outputs))
    with pytest.raises(cs.PluginError, match=message):
        reference(Lrn(input=(1, 2, 3, 4)), {"x": np.ones((1, 2, 3, 4), np.float32)})


def test_conformance_text_uses_singular_for_count_of_one():
    report = check_kernel(LrnKernel(), layers=[Lrn(input=(1, 2, 3, 4))], draw=False, isolate=False)
    assert str(report).endswith(": 1 run, of 1 layer and 1 config")
