"""Whole ONNX networks, against ONNX Runtime."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime.quantization import quantize_static
from PIL import Image, ImageOps
from skimage import data
from torch import nn

import clselect as cs
from benchmarks.models import ResNet50, build_seeded_model, export_onnx, load_pretrained_resnet50
from clselect.cli import main
from clselect.graph.memory_planner import plan_memory
from clselect.selection.context import capture_context
from helpers import Pointwise, generate_normal
from onnx_models import parse_model

SAMPLE_MODEL_PATHS = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def compute_expected_outputs(model, x):
    session = onnxruntime.InferenceSession(model if isinstance(model, Path) else model.SerializeToString())
    return session.run(None, {"input": x})


def assert_matches(model, x, tolerance=1e-4, **options):
    network = cs.load_onnx(model, **options)
    for actual, expected in zip(network.run({"input": x}), compute_expected_outputs(model, x), strict=True):
        np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=tolerance, strict=True)
    return network


def make_conv_block(inputs, outputs, window, activation, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, window, stride, window // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


class MobileStyle(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.expand = make_conv_block(3, 8, 3, nn.Hardswish, 2), make_conv_block(8, 24, 1, nn.ReLU6)
        self.depthwise, self.project = (
            make_conv_block(24, 24, 5, nn.SiLU, groups=24),
            make_conv_block(24, 8, 1, nn.Identity),
        )
        self.excite = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(24, 24, 1), nn.Hardsigmoid())
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(8, 10), nn.Softmax(1))

    def forward(self, x):
        x = self.stem(x)
        y = self.depthwise(self.expand(x))
        return self.head((x + self.project(y * self.excite(y))).mean((2, 3)))


class UNetStyle(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.bottom = make_conv_block(3, 8, 3, nn.LeakyReLU), make_conv_block(8, 12, 3, lambda: nn.PReLU(12))
        self.up, self.last = make_conv_block(20, 8, 3, nn.ReLU), nn.Conv2d(8, 2, 1)

    def forward(self, x):
        skip = self.down(x)
        upsampled = nn.functional.interpolate(self.bottom(nn.functional.max_pool2d(skip, 2)), scale_factor=2.0)
        return self.last(self.up(torch.cat([skip, upsampled], 1))).sigmoid()


def test_mobilenet_style_network_matches_in_float32_and_float16(tmp_path):
    path, x = (
        export_onnx(build_seeded_model(MobileStyle), (1, 3, 18, 22), tmp_path / "mobile.onnx"),
        generate_normal(2, 3, 18, 22),
    )
    rows = assert_matches(path, x).explain().rows
    assert ("BatchNormalization", "Add") in [row.fused for row in rows]
    assert ("BatchNormalization", "Swish") in [row.fused for row in rows]
    assert {row.layer.dtype for row in assert_matches(path, x, 2e-3, dtype="float16").explain().rows if row.layer} == {
        "float16"
    }


def test_unet_style_network_matches_and_concatenates_through_views(tmp_path):
    path, x = (
        export_onnx(build_seeded_model(UNetStyle), (1, 3, 12, 16), tmp_path / "unet.onnx"),
        generate_normal(2, 3, 12, 16),
    )
    network = assert_matches(path, x)
    assert [row.op for row in network.explain().rows] == ["conv", "max_pool", "conv", "resize", "conv", "conv"]
    first, second = network(cs.to_device(x)), network(cs.to_device(2 * x))
    np.testing.assert_array_equal(first.numpy(), network(x))
    assert not first.overlaps(second)


def test_data_movement_matches():
    text = """movement (float[2,3,4,6] input) => (float[] a, float[] b, float[] c, float[] pooled) {
        pooled = MaxPool<kernel_shape = [1, 2]>(input)
        padded = Pad(pooled, pads, fill)
        transposed = Transpose<perm = [0, 3, 1, 2]>(padded)
        a = Reshape(transposed, shape)
        b = Concat<axis = 2>(pooled, pooled, ones)
        c = Identity(input)
    }"""
    constants = {
        "pads": [0, 1, -1, 2, 0, 0, 1, 0],
        "fill": np.float32(7),
        "shape": [2, -1],
        "ones": np.ones((2, 3, 1, 5), "f"),
    }
    assert_matches(
        parse_model(text.replace("[] a", "[2,N] a").replace("[] ", "[A,B,C,D] "), **constants),
        generate_normal(2, 3, 4, 6),
    )


@pytest.fixture(scope="module")
def resnet50(tmp_path_factory, device):
    model = load_pretrained_resnet50() if device.is_cpu else build_seeded_model(ResNet50)
    return export_onnx(model, (1, 3, 224, 224), tmp_path_factory.mktemp("resnet") / "resnet50.onnx")


def iterate_sample_images():
    for photo in (data.chelsea(), data.coffee(), data.rocket()):
        pixels = np.asarray(ImageOps.fit(Image.fromarray(photo), (224, 224)), np.float32) / 255
        yield ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)[None].astype(np.float32)


def test_resnet50_matches_with_everything_fused_in_three_buffers(resnet50):
    network = assert_matches(resnet50, next(iterate_sample_images()))
    assert Counter(row.op for row in network.explain().rows) == {"conv": 53, "max_pool": 1, "avg_pool": 1, "gemm": 1}
    _, sizes = plan_memory(
        network._plan_program(network._get_known_types(), capture_context(cs.device_info())).list_intermediate_buffers()
    )
    assert sum(sizes) <= 3 * 4 * 64 * 112 * 112


def test_quantized_resnet50_uses_integer_layers_and_keeps_top_class(resnet50, tmp_path):
    class Reader:
        inputs = ({"input": x} for x in iterate_sample_images())

        def get_next(self):
            return next(self.inputs, None)

    folded, quantized = tmp_path / "folded.onnx", tmp_path / "quantized.onnx"
    onnxruntime.quantization.quant_pre_process(resnet50, folded, skip_symbolic_shape=True)
    quantize_static(folded, quantized, Reader(), per_channel=True, reduce_range=True)
    network = cs.load_onnx(quantized)
    for x in iterate_sample_images():
        assert network(x).argmax() == compute_expected_outputs(quantized, x)[0].argmax()
    assert {row.layer.dtype for row in network.explain().rows if row.op in ("conv", "gemm")} == {"int8"}


QUANTIZED_PAIR = """pair (float[1,4,5,5] input) => (float[1,2,3,3] y) {
    q = QuantizeLinear(input, x_scale, zero)
    x = DequantizeLinear(q, x_scale, zero)
    w = DequantizeLinear<axis = 0>(weights, w_scale)
    sums = Conv(x, w, bias)
    r = QuantizeLinear(sums, y_scale, zero)
    y = DequantizeLinear(r, y_scale, zero)
}"""


@pytest.mark.parametrize(("steps", "dtype"), [(20, "int8"), (20.5, "float32")])
def test_bias_near_int32_limit_does_not_overflow(steps, dtype):
    """At 20.5 steps the dead filter's input decides the rounding, so the layer stays in floats."""
    scales = {"x_scale": np.float32(0.01), "w_scale": np.float32([0.001, steps * 10 / (2**31 - 2**14)])}
    weights, bias = np.full((2, 4, 3, 3), 100, np.int8), np.float32([0.3, steps * 0.1])
    model = parse_model(QUANTIZED_PAIR, **scales, y_scale=np.float32(0.1), zero=np.int8(0), weights=weights, bias=bias)
    network = cs.load_onnx(model)
    y = network(np.ones((1, 4, 5, 5), np.float32))
    np.testing.assert_allclose(y[0, :, 1, 1], [3.9, np.ceil(steps) * 0.1], rtol=1e-6)
    assert [row.layer.dtype for row in network.explain().rows if row.op == "conv"] == [dtype]


def test_third_party_kernel_claims_unstrided_pointwise_layers_of_resnet50(resnet50, register_kernels):
    register_kernels(Pointwise())
    rows = [row for row in cs.load_onnx(resnet50, {"input": (1, 3, 224, 224)}).explain().rows if row.op == "conv"]
    assert [row.kernel == "acme.pointwise" for row in rows] == [
        row.layer.window == row.layer.stride == (1, 1) for row in rows
    ]
    assert sum(row.kernel == "acme.pointwise" for row in rows) == 33


@pytest.mark.parametrize("key", [{}, {"layouts": {"NCHW"}, "activations": {"relu6"}}])
def test_unfused_third_party_kernel_matches_onnx_runtime(tmp_path, register_kernels, key):
    register_kernels(Pointwise(**key))
    network = assert_matches(
        export_onnx(build_seeded_model(MobileStyle), (1, 3, 18, 22), tmp_path / "mobile.onnx"),
        generate_normal(2, 3, 18, 22),
    )
    assert sum(row.kernel == "acme.pointwise" for row in network.explain().rows) == 3


@pytest.mark.parametrize("path", SAMPLE_MODEL_PATHS, ids=lambda path: path.stem)
def test_explain_plans_onnx_sample_models_for_device_profile(path):
    report = cs.load_onnx(path, device="nvidia-h200").explain()
    convolutions = [row for row in report.rows if row.op == "conv"]
    assert len(convolutions) == sum(node.op_type == "Conv" for node in onnx.load(path).graph.node)
    assert all(row.kernel and "reference" not in row.kernel for row in convolutions)
    assert not report.unsupported


PARTLY_SUPPORTED = """partly (float[N,4,6,6] input) => (float[N,4,6,6] y) {
    [first] a = RandomUniformLike(input)
    b = Conv<pads = [1, 1, 1, 1]>(a, w)
    [second] y = RandomNormalLike(b)
}"""


def test_report_names_unsupported_nodes_and_explains_other_nodes(tmp_path, capsys):
    onnx.save(parse_model(PARTLY_SUPPORTED, w=generate_normal(4, 4, 3, 3)), path := tmp_path / "partly.onnx")
    with pytest.raises(cs.UnsupportedError, match=r"(?s)RandomUniformLike 'first'.*RandomNormalLike 'second'"):
        cs.load_onnx(path)(generate_normal(1, 4, 6, 6))
    for command, expected_text in (
        ("explain", "2 unsupported nodes: 1 RandomUniformLike, 1 RandomNormalLike"),
        ("bench", "microseconds"),
    ):
        with pytest.raises(SystemExit):
            main([command, str(path), "--shape", "input=1,4,6,6"])
        assert expected_text in capsys.readouterr().out


def test_tuned_model_selects_tuned_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("CLSELECT_CACHE_DIR", str(tmp_path))
    onnx.save(parse_model(PARTLY_SUPPORTED, w=generate_normal(4, 4, 3, 3)), path := tmp_path / "partly.onnx")
    with pytest.raises(SystemExit):
        main(["tune", str(path), "--shape", "input=1,4,6,6", "--budget", "0"])
    assert [cs.select(layer).decided_by for layer in cs.load_onnx(path, {"input": (1, 4, 6, 6)}).layers()] == ["tuned"]


def test_invalid_files_and_inputs_raise_value_error(tmp_path):
    model, path = (
        parse_model(
            "one (float[N,4,6,6] input) => (float[N,4,4,4] y) { y = Conv(input, w) }", w=generate_normal(4, 4, 3, 3)
        ),
        tmp_path / "m/m.onnx",
    )
    path.parent.mkdir()
    for contents in (model.SerializeToString()[:-300], b"plain text", b""):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="truncated, or is not an ONNX model"):
            cs.load_onnx(path)
    with pytest.raises(ValueError, match=r"must have shape \(any, 4, 6, 6\), got \(1, 3, 6, 6\)"):
        cs.load_onnx(model)(generate_normal(1, 3, 6, 6))
    with pytest.raises(ValueError, match="Did you mean 'input'"):
        cs.load_onnx(model).run({"inputs": generate_normal(1, 4, 6, 6)})
    with pytest.raises(ValueError, match="open shape"):
        cs.load_onnx(model).explain()

    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert_matches(path, generate_normal(1, 4, 6, 6))
    (path.parent / "weights").rename(tmp_path / "weights")
    for location in ("weights", "../weights", str(tmp_path / "weights")):
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(ValueError, match="external data"):
            cs.load_onnx(path)
