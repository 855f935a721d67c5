"""The commands, and the flags that they derive from operators."""

import json
from pathlib import Path

import numpy as np
import pytest

import clselect as cs
from clselect.cli import main
from clselect.testing import reference, sample_operands
from custom_operators import Lrn, Mix, register_custom_operators
from helpers import generate_normal

CONV = "conv --input 1,8,6,6 --weights 4,8,3,3 --padding 0:1,1"


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLSELECT_CACHE_DIR", str(tmp_path / "cache"))

    def run(line, status=0):
        with pytest.raises(SystemExit) as exit:
            main(line.split())
        out, err = capsys.readouterr()
        assert (exit.value.code or 0) == status, err
        return err if status else json.loads(out) if "--json" in line else out

    return run


def test_explain_prints_text_or_json(run_command):
    explanation = cs.explain(cs.Conv(input=(1, 8, 6, 6), weights=(4, 8, 3, 3), padding=[(0, 1), 1]))
    assert run_command(f"explain {CONV}") == f"{explanation}\n"
    assert cs.Explanation.model_validate(run_command(f"explain {CONV} --json")) == explanation


def test_explain_reads_layer_file_and_profile(run_command, tmp_path, device):
    layers = [{"op": "gemm", "a": [300, 4], "b": [4, 5]}, {"op": "max_pool", "input": [1, 2, 4, 4], "window": 4}]
    (tmp_path / "layers.json").write_text(json.dumps(layers))
    reports = run_command("explain layers.json --device nvidia-h200 --json")
    assert [report["winner"] for report in reports] == ["gemm.wgmma", "max_pool.global"]
    run_command("devices --save mine.json")
    assert cs.DeviceInfo.load("mine.json") == device
    assert device.name in run_command(f"explain {CONV} --device mine.json")


def test_devices_and_kernels_are_listed(run_command, device):
    assert device.name in run_command("devices")
    assert device.name in [each["name"] for each in run_command("devices --json")]
    assert "conv.wgmma" in run_command("kernels")
    assert [each["name"] for each in run_command("kernels --json")] == [kernel.name for kernel in cs.kernels()]


def test_run_reads_and_writes_npy(run_command):
    x, w, bias = generate_normal(1, 8, 6, 6), generate_normal(4, 8, 3, 3), generate_normal(4)
    for name, array in {"x": x.astype(">f4"), "w": np.asfortranarray(w), "bias": bias}.items():
        np.save(name, array)
    run_command(
        "run conv --input x.npy --weights w.npy --bias bias.npy --padding same --activation relu --output y.npy"
    )
    np.testing.assert_array_equal(np.load("y.npy"), cs.conv(x, w, bias, padding=1, activation="relu"))
    run_command("run max_pool --input x.npy --window 2 --indices plane --output y.npy --indices-output i.npy")
    np.testing.assert_array_equal(np.load("i.npy"), cs.max_pool(x, 2, indices="plane")[1])


def test_run_writes_bfloat16_result_as_float32_and_rejects_bfloat16_file(run_command):
    x = generate_normal(1, 8, 6, 6)
    expected = cs.max_pool(x, 2, out_dtype="bfloat16")
    np.save("x", x)
    run_command("run max_pool --input x.npy --window 2 --out-dtype bfloat16 --output y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), expected.astype(np.float32), strict=True)
    np.save("raw", expected)
    assert "as float32" in run_command("run max_pool --input raw.npy --window 2 --output y.npy", status=2)


def test_bench_sorts_kernels_and_tune_stores_winner(run_command):
    pool = "avg_pool --input 1,8,6,6 --window 2"
    results = run_command(f"bench {pool} --json")["results"]
    assert {result["kernel"] for result in results} == {"avg_pool.blocks", "avg_pool.separable", "avg_pool.reference"}
    assert results[0]["seconds"] <= results[1]["seconds"]
    winner = run_command(f"tune {pool} --budget 0 --export tuned.json --json")["winner"]["kernel"]
    assert f"{winner}, decided by tuned" in run_command(f"explain {pool}")
    run_command("tune --import tuned.json")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("explian", 2, "Did you mean 'explain'"),
        ("explain conf", 2, "Did you mean 'conv'"),
        (f"explain {CONV} --strid 2", 2, "--stride"),
        (f"explain {CONV} --layout NHCW", 2, "Did you mean"),
        (f"explain {CONV} --kernel conv.refernce", 2, "Did you mean 'conv.reference'"),
        (f"explain {CONV} --ceil-mode", 2, "unknown flag of conv '--ceil-mode'"),
        ("explain conv --input 1,a", 2, "--input"),
        ("explain conv --input 1,8,6,6", 2, "needs weights"),
        ("explain missing.json", 2, "cannot read missing.json"),
        ("run conv --input missing.npy --output y.npy", 2, "cannot read missing.npy"),
        ("check conv.depthwize", 2, "Did you mean 'conv.depthwise'"),
        ("tune --export t.json --input 1,2,3", 2, "--input describes a layer"),
        ("new ../up", 2, "NAME must consist of letters"),
        ("new json", 2, "already in use"),
    ],
)
def test_usage_error_prints_one_line(run_command, line, status, message):
    (printed,) = run_command(line, status).splitlines()
    assert message in printed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run m.onnx --input x.npy --output y.npy --config 4", "--config needs exactly one --kernel"),
        ("run m.onnx --input x.npy --output y.npy --indices-output i.npy", "--indices-output does not apply"),
        ("run gemm --input x.npy --a x.npy --output y.npy", "not options of gemm: --input"),
        ("run gemm --a x.npy --b x.npy --weights x.npy --output y.npy", "'--weights'"),
        ("run gemm --a x.npy --b x.npy --trans-a x.npy --output y.npy", "--trans-a takes no file"),
        ("run gemm --a x.npy --b x.npy --residual --output y.npy", "run needs --residual"),
        ("run gemm.json --input x.npy --a x.npy --b x.npy --output y.npy", "pass only one of them"),
        ("run max_pool --input x3.npy --window 1 --indices plane --output y --indices-output ./y", "must differ"),
        ("run max_pool --input x3.npy --window 1 --indices plane --output y.npy", "run needs --indices-output"),
        ("run max_pool --input x3.npy --window 1 --output y.npy --indices-output i.npy", "'--indices-output'"),
        ("explain gemm.json --alpha 2", "--alpha does not apply to the layer file"),
        ("explain gemm conv", "unexpected argument 'conv'"),
        ("explain --json", "Missing argument"),
        ("check conv.reference --layers gemm.json", "must hold layers of conv, got gemm"),
        ("explain m.onnx --shape x=1,2 --shape x=2,2", "once for each input"),
        ("tune --export e.json --budget 1", "--budget applies to a search"),
        ("tune --export e.json --device cpu", "--device applies to a search"),
        ("devices --profiles --device cpu", "--device does not apply"),
        ("check conv.reference --sanitize --device cpu", "--device does not apply"),
        ("run gemm --a \x1b[2J.npy --output y.npy", r"cannot read \x1b[2J.npy"),
    ],
)
def test_command_rejects_invalid_flag(run_command, line, message):
    np.save("x.npy", generate_normal(2, 2))
    np.save("x3.npy", generate_normal(1, 2, 2))
    Path("gemm.json").write_text(cs.Gemm(a=(2, 2), b=(2, 2)).model_dump_json())
    assert message in run_command(line, status=2)


@pytest.fixture
def custom_operators():
    with register_custom_operators():
        yield


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--bias conv --input=1x2x4 --weights 2,2,1", cs.Conv(input=(1, 2, 4), weights=(2, 2, 1), bias=True)),
        ("--alpha -0.5 --a 3 GEMM --b 3,2 --c 2", cs.Gemm(a=(3,), b=(3, 2), c=(2,), alpha=-0.5)),
        (
            "max_pool --input 1,2,6,6 --window 3x2 --padding same",
            cs.MaxPool(input=(1, 2, 6, 6), window=(3, 2), padding="same"),
        ),
        ("softmax --input 2,3 --axis -2", cs.Softmax(input=(2, 3), axis=0)),
        (
            "elementwise --input 2,3 --other-inputs 2x1,3 --post-ops abs,clamp:-1:6,add:x2",
            cs.Elementwise(
                input=(2, 3),
                other_inputs=[(2, 1), (3,)],
                post_ops=["abs", cs.PostOp("clamp", -1, 6), cs.PostOp("add", "x2")],
            ),
        ),
        (
            'elementwise --input 2 --post-ops [{"function":"add","values":[[1,2]]}] '
            '--activation {"kind":"leaky_relu","slope":0.5}',
            cs.Elementwise(input=(2,), post_ops=[cs.PostOp("add", (1, 2))], activation=cs.LeakyReLU(0.5)),
        ),
        (
            "mix --shape 7 --stride odd --layer-kernel 3 --kernel acme.mix --no-is-enabled",
            Mix(shape=(7,), stride="odd", kernel=3, is_enabled=False),
        ),
    ],
)
def test_explain_derives_flags_from_fields(run_command, custom_operators, arguments, expected):
    assert cs.Explanation.model_validate(run_command(f"explain {arguments} --json")).layer == expected


def test_help_lists_only_flags_of_given_operator(run_command, custom_operators):
    help_text = " ".join(run_command("explain mix --help").split())
    assert "--layer-kernel INTEGER The factor of source." in help_text
    assert "--padding" not in help_text
    assert "--input FILE" in run_command("run conv -h")
    assert "mix" in run_command("tune --help")


def test_operators_lists_third_party_operator(run_command, custom_operators):
    summaries = {summary["name"]: summary for summary in run_command("operators --json")}
    assert summaries["lrn"]["options"] == ["input", "size"]
    assert summaries["lrn"]["kernels"] == ["acme.lrn"]
    assert "custom_operators.Mix" in run_command("operators")


@pytest.mark.parametrize(
    ("layer", "arguments"),
    [
        (cs.Gemm(a=(2, 3), b=(3, 4), c=(4,)), "gemm --a x.npy --b w.npy --c c.npy"),
        (cs.Gemm(a=(2, 3), b=(3, 4), c=(4,)), "layer.json --input x.npy --weights w.npy --c c.npy"),
        (cs.Gemm(a=(2, 3), b=(3, 4), c=(4,), beta=0), "gemm --a x.npy --b w.npy --beta 0 --c nan.npy"),
        (
            cs.Conv(input=(1, 2, 4), weights=(2, 2, 1), dtype="uint8", weight_dtype="int8"),
            "conv --input x.npy --weights w.npy",
        ),
        (
            cs.AvgPool(input=(1, 2, 5), window=2, ceil_mode=True, residual=True, post_ops=["abs"]),
            "--ceil-mode avg_pool --input x.npy --window 2 --residual residual.npy --post-ops abs",
        ),
        (Lrn(input=(2, 3)), "lrn --input x.npy"),
        (
            Mix(shape=(2, 5), kernel=3),
            "mix --shape 2,5 --layer-kernel 3 --left left.npy --source source.npy --bias bias.npy --gain gain.npy "
            "--table table.npy --signs-output signs_result.npy",
        ),
    ],
    ids=["gemm", "layer_file", "unread_operand", "integer_types", "optional_operand", "lrn", "mix"],
)
def test_run_derives_file_flags_from_operands(run_command, custom_operators, layer, arguments):
    operands = sample_operands(layer)
    for name, array in operands.items():
        np.save(name, array)
    Path("layer.json").write_text(layer.model_dump_json())
    np.save("nan.npy", np.full(4, np.nan, np.float32))
    run_command(f"run {arguments} --output {layer.primary_output.name}_result.npy")
    for name, expected in reference(layer, operands).items():
        np.testing.assert_allclose(np.load(f"{name}_result.npy"), expected, rtol=1e-5, atol=1e-6)


def test_check_runs_layer_file_of_operator_without_generator(run_command, custom_operators):
    Path("mix.json").write_text(Mix(shape=(2, 5), kernel=3).model_dump_json())
    assert "--layers" in run_command("check acme.mix", status=1)
    assert run_command("check acme.mix --layers mix.json --json")["runs"] == 1
