"""The forms of model that `load_onnx` takes, copies of networks, and the reports of unsupported nodes."""

import copy
import io
import pickle
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import clselect as cs
from clselect.cli import main
from onnx_models import explain_model, parse_model

X = np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4)
WEIGHTS = np.cos(np.arange(20, dtype=np.float32)).reshape(4, 5)
MODEL = parse_model("g (float[N,4] x) => (float[N,5] y) { y = MatMul(x, w) }", w=WEIGHTS)
DATA = MODEL.SerializeToString()


@pytest.mark.parametrize(
    "source", [DATA, bytearray(DATA), io.BytesIO(DATA), SimpleNamespace(model_proto=MODEL)], ids=type
)
def test_load_onnx_accepts_model_in_memory(source):
    np.testing.assert_allclose(cs.load_onnx(source)(X), X @ WEIGHTS, atol=1e-5)


@pytest.mark.parametrize(
    ("source", "error_type", "message"),
    [
        (DATA[:-30], ValueError, "truncated"),
        (io.BytesIO(b""), ValueError, "truncated"),
        (io.StringIO("text"), TypeError, "binary file.*got StringIO"),
        (None, TypeError, "got NoneType"),
    ],
    ids=["bytes", "empty_file", "text_file", "none"],
)
def test_load_onnx_rejects_invalid_source(source, error_type, message):
    with pytest.raises(error_type, match=message):
        cs.load_onnx(source)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda network: pickle.loads(pickle.dumps(network))])
def test_duplicated_network_keeps_options_and_results(duplicate):
    network = cs.load_onnx(MODEL, {"x": (3, 4)}, device=cs.to_device(X).device.queue)
    expected = network(X)
    duplicated = duplicate(network)
    del network
    np.testing.assert_array_equal(duplicated(X), expected)
    with pytest.raises(ValueError, match=r"must have shape \(3, 4\)"):
        duplicated(X[:1])


def test_report_lists_root_causes_by_operator_and_reason():
    blocks = (
        f"[mix{i}] m{i} = acme.Mix(t{i})  s{i} = Shape(m{i})  z{i} = ConstantOfShape(s{i})  t{i + 1} = Add(m{i}, z{i})"
        for i in range(6)
    )
    model = parse_model(f"g (float[2,2] t0) => (float y) {{ {'  '.join(blocks)}  [last] y = Det(t6) }}")
    report = explain_model(model)
    assert report.unsupported == (
        "acme::Mix 'mix0' is not a supported operator (also 'mix1', 'mix2', 'mix3' and 2 more)",
        "Det 'last' is not a supported operator",
    )
    assert report.rejections[0].nodes == tuple(f"mix{index}" for index in range(6))
    with pytest.raises(cs.UnsupportedError, match="7 nodes cannot run") as error:
        cs.load_onnx(model)(X[:2, :2])
    assert all(message in str(report) and message in str(error.value) for message in report.unsupported)


@pytest.mark.parametrize(
    ("nodes", "op", "kind"),
    [
        ("a = NonZero(x)  y = Transpose(a)", "NonZero", "data-dependent shapes"),
        ("a = NonMaxSuppression(x, x)  y = Transpose(a)", "NonMaxSuppression", "data-dependent shapes"),
        ("a = LSTM<hidden_size=1>(x, x, x)  y = Relu(a)", "LSTM", "recurrent operators"),
        ("y = Scan<num_scan_inputs=1, body=b (a) => (c) { c = Relu(a) }>(x)", "Scan", "loops"),
        ("y = SplitToSequence(x)", "SplitToSequence", "sequences"),
        ("y = Cast<to=8>(x)", "Cast", "strings|not a supported"),
    ],
)
def test_excluded_operator_is_rejected_by_name(nodes, op, kind):
    with pytest.raises(cs.UnsupportedError, match=f"1 node cannot run:\n  {op} '#0' .*({kind})"):
        cs.load_onnx(parse_model(f"g (float[1,3,4] x) => (y) {{ {nodes} }}"))(X[None])


def test_load_onnx_rejects_sequence_input():
    with pytest.raises(ValueError, match="'x' must be a tensor, got the type sequence"):
        cs.load_onnx(parse_model("g (seq(float[2]) x) => (y) { y = SequenceLength(x) }"))


@pytest.mark.parametrize(("last_op", "has_total"), [("Identity", True), ("acme.Mix", False)])
def test_bench_totals_only_model_that_can_run(last_op, has_total):
    model = parse_model(f"g (float[3,4] x) => (y) {{ a = MatMul(x, w)  y = {last_op}(a) }}", w=WEIGHTS)
    text = str(cs.load_onnx(model).bench())
    assert "microseconds" in text
    assert ("ms in all" in text) == ("latency" in text) == ("share" in text) == has_total


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Return a function that runs a model with the inputs a and b, and returns the exit status."""
    monkeypatch.chdir(tmp_path)
    text = "g (float[3,4] a, int64[2] b) => (float[3,5] file, int64[2] ids) { file = MatMul(a, w)  ids = Identity(b) }"
    onnx.save(parse_model(text, w=WEIGHTS), "model.onnx")
    np.save("a.npy", X)
    np.save("b=.npy", np.int64([7, 9]))
    np.savez("both.npz", a=X, b=np.int64([7, 9]))
    (tmp_path / "empty.npz").touch()

    def run(arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["run", "model.onnx", *arguments.split()])
        return exit_info.value.code

    return run


@pytest.mark.parametrize("inputs", ["--input b=b=.npy --input a=a.npy", "--input both.npz"])
def test_run_command_reads_named_inputs_and_writes_archive(run_command, inputs):
    assert not run_command(f"{inputs} --output y.npz")
    with np.load("y.npz") as outputs:
        np.testing.assert_allclose(outputs["file"], X @ WEIGHTS, atol=1e-5)
        assert outputs["ids"].tolist() == [7, 9]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--input both.npz --output y.npy", "must be an .npz file for the outputs"),
        ("--input a=a.npy --output y.npz", "inputs ['b']"),
        ("--input a.npy --output y.npz", "must be NAME=FILE"),
        ("--input c=a.npy --output y.npz", "'c'"),
        ("--input both.npz --input a=a.npy --output y.npz", "'a' twice"),
        ("--input empty.npz --output y.npz", "not a complete .npz file"),
    ],
)
def test_run_command_rejects_invalid_files(run_command, arguments, message, tmp_path, capsys):
    assert run_command(arguments)
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("y.*"))
