"""Models that ONNX Runtime's quantizers and its float16 converter write."""

import numpy as np
import onnx
import pytest
from onnx import shape_inference
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static
from onnxruntime.transformers.float16 import convert_float_to_float16

import clselect as cs
from onnx_models import assert_matches_onnx_runtime, explain_model, parse_model, run_onnx_runtime

CNN = """cnn (float[1,4,8,8] x) => (float[1,5] y) {
    stem = Conv<pads = [1, 1, 1, 1]>(x, stem_weights, bias)
    active = Relu(stem)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(active)
    branch = Conv<pads = [1, 1, 1, 1], group = 8>(pooled, depthwise_weights, bias)
    residual = Add(branch, pooled)
    gate = Sigmoid(residual)
    gated = Mul(residual, gate)
    leaky = LeakyRelu<alpha = 0.1>(branch)
    joined = Concat<axis = 1>(gated, leaky)
    averaged = AveragePool<kernel_shape = [3, 3]>(joined)
    features = GlobalAveragePool(averaged)
    flat = Flatten(features)
    y = Gemm<transB = 1>(flat, head_weights, head_bias)
}"""
TRANSFORMER = """attention (float[1,6,8] x, bool[6,6] mask) => (float[1,6,8] y) {
    queries = MatMul(x, query_weights)
    keys = MatMul(x, key_weights)
    transposed = Transpose<perm = [0, 2, 1]>(keys)
    scores = MatMul(queries, transposed)
    masked = Where(mask, scores, masked_score)
    probabilities = Softmax(masked)
    context = MatMul(probabilities, x)
    projected = MatMul(context, output_weights)
    shifted = Add(projected, bias)
    y = Add(shifted, x)
}"""
WEIGHT_SHAPES = {
    "stem_weights": (8, 4, 3, 3),
    "depthwise_weights": (8, 1, 3, 3),
    "head_weights": (5, 16),
    "head_bias": (5,),
    "bias": (8,),
    "query_weights": (8, 8),
    "key_weights": (8, 8),
    "output_weights": (8, 8),
    "masked_score": (),
}
MODELS = pytest.mark.parametrize("text", [CNN, TRANSFORMER], ids=["cnn", "transformer"])
FORMATS = pytest.mark.parametrize("quant_format", list(QuantFormat), ids=str)


def make_float_model(text):
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.3, shape).astype("float32") for name, shape in WEIGHT_SHAPES.items()}
    return parse_model(text, **{name: array for name, array in weights.items() if name in text})


def make_inputs(text, seed=0):
    rng = np.random.default_rng(seed)
    if text == CNN:
        return {"x": rng.standard_normal((1, 4, 8, 8), np.float32)}
    return {"x": rng.standard_normal((1, 6, 8), np.float32), "mask": rng.random((6, 6)) < 0.8}


class CalibrationReader:
    def __init__(self, text):
        self._inputs = (make_inputs(text, seed) for seed in range(4))

    def get_next(self):
        return next(self._inputs, None)


def make_static_model(text, directory, quant_format, activation_type=QuantType.QUInt8):
    # With reduce_range, the 16-bit sums of ONNX Runtime's AVX2 kernels cannot saturate.
    quantize_static(
        make_float_model(text),
        directory / "model.onnx",
        CalibrationReader(text),
        quant_format,
        per_channel=activation_type == QuantType.QUInt8,
        reduce_range=True,
        activation_type=activation_type,
        extra_options={"ForceQuantizeNoInputCheck": True},
    )
    return onnx.load(directory / "model.onnx")


def make_dynamic_model(text, directory, **options):
    quantize_dynamic(make_float_model(text), directory / "model.onnx", reduce_range=True, **options)
    return onnx.load(directory / "model.onnx")


@MODELS
@FORMATS
@pytest.mark.parametrize("activation_type", [QuantType.QUInt8, QuantType.QInt8], ids=str)
def test_static_quantization_is_within_one_step(text, quant_format, activation_type, tmp_path):
    model, inputs = make_static_model(text, tmp_path, quant_format, activation_type), make_inputs(text)
    (step,) = (onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer if tensor.name == "y_scale")
    actual, expected = cs.load_onnx(model).run(inputs)[0], run_onnx_runtime(model, inputs)[0]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1.01 * step, strict=True)


@FORMATS
def test_quantized_cnn_has_no_float_activation(quant_format, tmp_path):
    layers = [row.layer for row in explain_model(make_static_model(CNN, tmp_path, quant_format)).rows if row.layer]
    assert {layer.out_dtype for layer in layers[:-1]} == {layer.dtype for layer in layers[1:]} == {"uint8"}


@MODELS
@pytest.mark.parametrize("weight_type", [QuantType.QUInt8, QuantType.QInt8], ids=str)
def test_dynamic_quantization_matches_onnx_runtime(text, weight_type, tmp_path):
    options = {"weight_type": weight_type, "per_channel": True, "extra_options": {"MatMulConstBOnly": False}}
    assert_matches_onnx_runtime(make_dynamic_model(text, tmp_path, **options), make_inputs(text))


def test_dynamic_quantization_is_planned_once(tmp_path, monkeypatch):
    """The zero points depend on the second input, which must not become a parameter of the plan."""
    model = make_dynamic_model(TRANSFORMER, tmp_path)
    network = assert_matches_onnx_runtime(model, make_inputs(TRANSFORMER))
    monkeypatch.delattr("clselect.frontends.onnx.resolving.OnnxModel.build_graph")
    inputs = make_inputs(TRANSFORMER, seed=1)
    np.testing.assert_allclose(network.run(inputs)[0], run_onnx_runtime(model, inputs)[0], atol=1e-5)


@MODELS
@pytest.mark.parametrize("blocked_ops", [[], ["Softmax", "Sigmoid", "MaxPool"]], ids=["none_blocked", "blocked"])
def test_float16_model_with_float32_interface_matches_onnx_runtime(text, blocked_ops):
    model = shape_inference.infer_shapes(make_float_model(text))
    for index, node in enumerate(model.graph.node):
        node.name = f"node{index}"  # The converter derives the names of its Casts from these.
    model = convert_float_to_float16(model, keep_io_types=True, op_block_list=blocked_ops)
    network = assert_matches_onnx_runtime(model, make_inputs(text), tolerance=4e-3)
    assert {layer.dtype for layer in network.layers() if layer.op in ("conv", "gemm")} == {"float16"}
