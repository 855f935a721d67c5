"""`load_onnx(kernels=)`, `explain(node=)` and their flags."""

import json
import pickle

import numpy as np
import onnx
import pytest

import clselect as cs
from clselect.cli.main import main
from helpers import Pointwise, generate_normal
from onnx_models import assert_matches_onnx_runtime, explain_model, parse_model

MODEL = parse_model(
    """g (float[1,4,5,5] x) => (float[1,2,3,3] y) {
        ["/a/conv[0]"] s = Conv(x, w1, b)
        ["/a/relu"] t = Relu(s)
        ["/b/conv"] y = Conv(t, w2)
    }""",
    w1=generate_normal(3, 4, 1, 1),
    b=generate_normal(3),
    w2=generate_normal(2, 3, 3, 3),
)
INPUTS = {"x": generate_normal(1, 4, 5, 5)}


@pytest.fixture(autouse=True)
def register_pointwise(register_kernels):
    register_kernels(Pointwise(priority=50))


def list_conv_kernels(report):
    return [row.kernel for row in report.rows if row.op == "conv"]


def test_forced_kernel_runs_in_its_own_layout_and_unfused():
    network = assert_matches_onnx_runtime(MODEL, INPUTS, kernels={"/a/*": "acme.pointwise"})
    explanation = network.explain(node="/a/conv[0]")
    assert (explanation.winner, explanation.decided_by) == ("acme.pointwise", "forced")
    assert (explanation.layer.layout, explanation.layer.epilogue) == ("NCHW", ())
    assert network.explain(node="/b/conv").decided_by == "priority"
    with cs.record_trace() as trace:
        outputs = pickle.loads(pickle.dumps(network)).run(INPUTS)
    assert ("/a/conv[0]", "acme.pointwise") in [(event.node, event.kernel) for event in trace.events]
    np.testing.assert_array_equal(outputs, network.run(INPUTS))


def test_exact_name_takes_precedence_over_a_pattern():
    report = explain_model(MODEL, kernels={"*": "conv.reference", "/a/conv[0]": "acme.pointwise"})
    assert list_conv_kernels(report) == ["acme.pointwise", "conv.reference"]


def test_elementwise_node_with_a_forced_kernel_is_not_fused():
    report = explain_model(MODEL, kernels={"/a/relu": "elementwise.vectors"})
    assert ("/a/relu", "elementwise.vectors") in [(row.name, row.kernel) for row in report.rows]


def test_config_accompanies_a_kernel_name():
    def load_network(config):
        return cs.load_onnx(MODEL, device="nvidia-h200", kernels={"/b/conv": ("conv.gpu_tiled", config)})

    default = load_network(None).explain(node="/b/conv")
    with pytest.raises(ValueError, match="Choose from") as error:
        cs.select(default.layer, device="nvidia-h200", kernel=default.winner, config="invalid")
    second_config = str(error.value).splitlines()[2].strip()
    assert repr(load_network(second_config).explain(node="/b/conv").config) == second_config != repr(default.config)
    assert second_config in load_network("invalid").explain().unsupported[0]


def test_node_that_the_forced_kernel_rejects_is_unsupported():
    with pytest.raises(cs.UnsupportedError, match=r"'/b/conv' cannot run on the forced kernel .*needs a 1x1 window"):
        cs.load_onnx(MODEL, kernels={"*": "acme.pointwise"}).run(INPUTS)


@pytest.mark.parametrize(
    ("kernels", "error_type", "message"),
    [
        ({"/c/*": "acme.pointwise"}, ValueError, "matches no conv layer"),
        ({"/a/relu": "acme.pointwise"}, ValueError, "matches no conv layer"),
        ({"*": "acme.pointwis"}, ValueError, "Did you mean 'acme.pointwise'"),
        ({"*": 3}, TypeError, "must map a pattern"),
        ("acme.pointwise", TypeError, "must be a dict"),
    ],
)
def test_load_onnx_rejects_invalid_kernels(kernels, error_type, message):
    with pytest.raises(error_type, match=message):
        cs.load_onnx(MODEL, device="nvidia-h200", kernels=kernels)


def test_explain_rejects_a_fused_node():
    with pytest.raises(ValueError, match=r"layer of its own.*/b/conv"):
        cs.load_onnx(MODEL, device="nvidia-h200").explain(node="/a/relu")


@pytest.mark.parametrize("flag", ["conv.reference", "/b/*=conv.reference"])
def test_command_line_forces_and_explains_a_node(tmp_path, capsys, flag):
    onnx.save(MODEL, path := str(tmp_path / "model.onnx"))
    with pytest.raises(SystemExit, match="0"):
        main(["explain", path, "--device", "nvidia-h200", "--kernel", flag, "--node", "/b/conv", "--json"])
    assert json.loads(capsys.readouterr().out)["winner"] == "conv.reference"
