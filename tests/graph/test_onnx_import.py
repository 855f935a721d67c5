"""Validation, opset semantics and external data of ONNX models."""

import numpy as np
import onnx
import pytest
from onnx import helper

import clselect as cs
from onnx_models import assert_matches_onnx_runtime, explain_model, parse_model

X = np.linspace(-2, 2, 16, dtype=np.float32).reshape(1, 2, 2, 4)


def parse_nodes(nodes, opset=17, **initializers):
    """Return a model with the input x, of the shape of X, and the output y, whose declared shape may be stale."""
    return parse_model(f"g (float[1,2,2,4] x) => (float[A,B,C,D] y) {{ {nodes} }}", opset, **initializers)


def test_load_onnx_sorts_nodes_topologically():
    assert_matches_onnx_runtime(parse_nodes("y = Add(a, b)  b = Relu(a)  a = Tanh(x)"), {"x": X})


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Add(x, y)  y = Relu(a)", "cycle"),
        ("y = Add(x, y)", "cycle"),
        ("y = Add(x, missing)", "reads 'missing'"),
        ("a = Relu(x)", "output 'y' is not defined"),
        ("y = Relu(x)  y = Tanh(x)", "redefines 'y'"),
        ("x = Relu(y)  y = Tanh(x)", "redefines 'x'"),
    ],
)
def test_load_onnx_rejects_malformed_graph(nodes, message):
    with pytest.raises(ValueError, match=message):
        cs.load_onnx(parse_nodes(nodes))


@pytest.mark.parametrize("opset", [6, 9, 17])
@pytest.mark.parametrize(
    "node",
    [
        "Concat<axis=9>(x, x)",
        "Concat<axis=1>(x, three)",
        "Transpose<perm=[0,1,1,2]>(x)",
        "Softmax<axis=7>(x)",
        "Add(x, three)",
        "Reshape(x, shape)",
        "Conv<kernel_shape=[2,2]>(x, w)",
        "Conv(x, w, three)",
        "MaxPool<kernel_shape=[1,1], strides=[0,1]>(x)",
        "BatchNormalization(x, three, three, three, three)",
        "Relu<alpha=0.5>(x)",
    ],
)
def test_declared_shape_does_not_hide_invalid_node(node, opset):
    constants = {"three": np.ones(3, np.float32), "shape": [1, 2, 2, 2], "w": np.ones((2, 2, 1, 1), np.float32)}
    text = f"g (float[1,2,2,4] x) => (float[1,2,2,4] y) <float[1,2,2,4] a> {{ [invalid] a = {node}  y = Relu(a) }}"
    with pytest.raises(cs.UnsupportedError, match="'invalid'"):
        cs.load_onnx(parse_model(text, opset, **constants))(X)


def test_declared_shape_of_unsupported_node_is_not_folded_into_result():
    text = """g (float[1,2,2,4] x) => (float[4,4] y) <float[4,4] a> {
        a = Unknown(x)  shape = Shape(a)  y = Reshape(x, shape)
    }"""
    with pytest.raises(cs.UnsupportedError, match="Unknown"):
        cs.load_onnx(parse_model(text))(X)


def test_inferred_shape_overrides_stale_declared_shape():
    text = "g (float[1,2,2,4] x) => (float[1,9] y) <float[7] a> { a = Tanh(x)  y = Identity(a) }"
    np.testing.assert_allclose(cs.load_onnx(parse_model(text))(X), np.tanh(X), atol=1e-6, strict=True)


PAIR = np.float32([10, 20])


@pytest.mark.parametrize(
    ("opset", "node", "expected"),
    [
        (6, "Add<broadcast=1, axis=1>(x, pair)", X + PAIR[:, None, None]),
        (6, "Mul<broadcast=1, axis=2>(x, pair)", X * PAIR[:, None]),
        (6, "PRelu(x, pair)", np.where(X < 0, X * PAIR[:, None, None], X)),
        (1, "Pad<paddings=[0,0,1,0,0,0,0,2]>(x)", np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)])),
        (1, "Reshape<shape=[4,4]>(x)", X.reshape(4, 4)),
        (1, "Concat(x, x)", np.concatenate([X, X], 1)),
    ],
)
def test_legacy_attributes_are_applied(opset, node, expected):
    actual = cs.load_onnx(parse_nodes(f"y = {node}", opset, pair=PAIR))(X)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("opset", "nodes", "attribute"),
    [
        (23, "q = QuantizeLinear<precision=16>(x, scale)  y = DequantizeLinear(q, scale)", "precision=16"),
        (7, "y = BatchNormalization<spatial=0>(x, pair, pair, pair, pair)", "spatial"),
        (6, "y = Dropout<is_test=0>(x)", "is_test"),
        (6, "y = Add(x, scale)", "broadcast"),
        (9, "y = MaxPool<kernel_shape=[1,1], ceil_mode=1>(x)", "ceil_mode"),
        (17, 'y = MaxPool<kernel_shape=[1,1], auto_pad="SAME">(x)', "auto_pad"),
    ],
)
def test_unimplemented_attribute_is_rejected(opset, nodes, attribute):
    report = explain_model(parse_nodes(nodes, opset, pair=PAIR, scale=np.float32(0.1)))
    assert attribute in report.unsupported[0]


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (11, "k = Squeeze<axes=[0]>(channels)"),
        (11, "k = Unsqueeze<axes=[2,1]>(pair)"),
        (11, "k = Softmax<axis=1>(full)"),
        (12, "k = LogSoftmax<axis=2>(full)"),
        (9, "k = Hardmax(full)"),
        (13, "k = Softmax<axis=1>(full)"),
        (9, "k = Clip<min=-0.5, max=0.5>(full)"),
        (9, "k = Slice<starts=[1], ends=[2], axes=[3]>(full)"),
        (11, "k = ReduceSum<axes=[1]>(full)"),
        (17, "k = ReduceMax<axes=[3]>(full)"),
        (9, "k, rest = Split<axis=3, split=[1,3]>(full)"),
    ],
)
def test_constant_folding_uses_model_opset(opset, nodes):
    constants = {"pair": PAIR, "channels": PAIR.reshape(1, 2, 1, 1), "full": np.sin(7 * X)}
    assert_matches_onnx_runtime(parse_nodes(f"{nodes}  y = Add(x, k)", opset, **constants), {"x": X})


def test_explain_accepts_folded_int64_output():
    model = parse_model("g (float[1,4] x) => (float[1,4] y, int64[2] s) { y = Relu(x)  s = Shape(x) }")
    assert not explain_model(model).unsupported


@pytest.mark.parametrize("field", ["op_type", "domain", "name", "attribute", "input", "output"])
def test_control_characters_in_model_are_escaped(field):
    text = "\x1b[31m\n\u202e"
    model = parse_nodes("a = Relu(x)  y = Concat<axis=9>(a, a)")
    for node in model.graph.node:
        if field in ("op_type", "domain", "name"):
            setattr(node, field, text)
    if field == "attribute":
        model.graph.node[0].attribute.append(helper.make_attribute(text, 1))
    elif field == "input":
        model.graph.input[0].name = model.graph.node[0].input[0] = text
    elif field == "output":
        model.graph.output[0].name = model.graph.node[1].output[0] = text
    report, network = explain_model(model), cs.load_onnx(model)
    with pytest.raises(ValueError) as unknown_input:
        network.run({"other": X})
    with pytest.raises(cs.UnsupportedError) as unsupported:
        network(X)
    assert all(reason.isprintable() for reason in report.unsupported)
    assert f"{report}{unknown_input.value}{unsupported.value}".replace("\n", "").isprintable()


@pytest.fixture
def cached_model_path(tmp_path):
    """Save a model as a Hugging Face cache does: it and its external data are symbolic links to blobs."""
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    model = parse_nodes("y = Add(x, k)", k=X)
    onnx.save(model, snapshot / "model.onnx", save_as_external_data=True, location="model.data", size_threshold=0)
    for name, blob_name in (("model.onnx", "a1"), ("model.data", "b2")):
        (snapshot / name).rename(blobs / blob_name)
        (snapshot / name).symlink_to(f"../blobs/{blob_name}")
    return snapshot / "model.onnx"


def test_load_onnx_follows_links_into_directory_of_model_blob(cached_model_path):
    np.testing.assert_array_equal(cs.load_onnx(cached_model_path)(X), 2 * X)


def test_load_onnx_rejects_link_to_other_directory(cached_model_path, tmp_path):
    link = cached_model_path.with_name("model.data")
    link.unlink()
    link.symlink_to((tmp_path / "blobs/b2").rename(tmp_path / "b2"))
    with pytest.raises(ValueError, match="inside the model's directory"):
        cs.load_onnx(cached_model_path)


def test_load_onnx_rejects_external_data_in_model_proto(cached_model_path):
    with pytest.raises(ValueError, match="pass the model's path"):
        cs.load_onnx(onnx.load(cached_model_path, load_external_data=False))
