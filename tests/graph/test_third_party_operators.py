"""Third-party operators, converters and kernels in networks."""

from typing import Literal

import numpy as np
import pytest
from onnx import helper

import clselect as cs
from helpers import generate_normal
from onnx_models import assert_matches_onnx_runtime, parse_model

SHAPE = (2, 6, 3, 4)
X, OTHER, GAIN = generate_normal(*SHAPE), generate_normal(*SHAPE, seed=1), generate_normal(*SHAPE, seed=2)

BLEND_SOURCE = """
kernel void blend(global const float* x, global const float* other, global float* y, global float* difference) {
  const int index = get_global_id(0);
  y[index] = x[index] * other[index] + SHIFT;
  difference[index] = x[index] - other[index];
}
"""
BLOCKED_POOL_SOURCE = """
kernel void identity(global const float* x, global float* y) {
  y[get_global_id(0)] = x[get_global_id(0)];
}
"""


class Blend(cs.Layer):
    op: Literal["blend"] = "blend"
    input: tuple[int, ...]
    shift: int = 0

    def get_operands(self):
        spec = cs.TensorSpec(self.input, self.dtype)
        roles = {"x": "input", "other": "constant", "y": "output", "difference": "output"}
        return [cs.Operand(name, spec, role) for name, role in roles.items()]


def compute_blend(layer, arrays):
    return {"y": arrays["x"] * arrays["other"] + layer.shift, "difference": arrays["x"] - arrays["other"]}


def convert_blend(node):
    return Blend(input=node.inputs[0].shape, **node.attributes)


class DenseBlend:
    name = "acme.blend"

    @cs.hookimpl
    def supported_key(self):
        return cs.ParamsKey(op="blend", dtypes={"float32"})

    @cs.hookimpl
    def dispatch_data(self, layer):
        args, size = tuple(layer.operands), layer.operands["x"].size
        defines = {"SHIFT": layer.shift}
        launch = cs.Launch(source=BLEND_SOURCE, entry="blend", args=args, defines=defines, global_size=(size,))
        return cs.DispatchData(launches=[launch])


class BlockedUnitPool:
    name = "acme.blocked_pool"

    @cs.hookimpl
    def supported_key(self):
        return cs.ParamsKey(op="max_pool", dtypes={"float32"}, layouts={"NCHW4c"}, features={"batch"})

    @cs.hookimpl
    def validate(self, layer):
        return None if layer.window == (1, 1) else "needs a 1x1 window"

    @cs.hookimpl
    def priority(self):
        return 0

    @cs.hookimpl
    def dispatch_data(self, layer):
        size = layer.operands["x"].extent
        launch = cs.Launch(source=BLOCKED_POOL_SOURCE, entry="identity", args=("x", "y"), global_size=(size,))
        return cs.DispatchData(launches=[launch])


@pytest.fixture
def register_blend():
    """Return a function that registers Blend and its kernel with a converter."""

    def register(converter=convert_blend):
        converters = {"acme::Blend": converter}
        cs.register_operator(cs.Operator(layer_type=Blend, compute_reference=compute_blend, onnx_converters=converters))
        cs.register(DenseBlend())

    yield register
    cs.unregister(DenseBlend.name)
    cs.unregister_operator("blend")


def parse_custom_model(nodes, inputs="x", outputs="y"):
    signatures = (", ".join(f"float[2,6,3,4] {name}" for name in names.split()) for names in (inputs, outputs))
    model = parse_model("g ({}) => ({}) {{ {} }}".format(*signatures, nodes), gain=GAIN)
    model.opset_import.append(helper.make_opsetid("acme", 3))
    return model


def list_ops(network):
    return [row.op for row in network.explain().rows]


def test_converter_receives_attributes_inputs_and_domain_opset(register_blend):
    nodes = []
    register_blend(lambda node: nodes.append(node) or convert_blend(node))
    cs.load_onnx(parse_custom_model("y = acme.Blend<shift=2>(x, gain)")).explain()
    (node,) = nodes
    assert isinstance(node, cs.OnnxNode)
    assert (node.attributes, node.inputs, node.opset) == ({"shift": 2}, [cs.TensorSpec(SHAPE)] * 2, 3)


def test_consecutive_third_party_layers_have_no_reorder(register_blend):
    register_blend()
    nodes = "a = acme.Blend<shift=2>(x, gain)  b = acme.Blend(a, other)  c = Relu(b)  y, d = acme.Blend(c, other)"
    network = cs.load_onnx(parse_custom_model(nodes, "x other", "y d"))
    for other in (OTHER, -OTHER):
        y, difference = network.run({"x": X, "other": other})
        c = np.maximum((X * GAIN + 2) * other, 0)
        np.testing.assert_allclose(y, c * other, atol=1e-5)
        np.testing.assert_allclose(difference, c - other, atol=1e-5)
    assert list_ops(network) == ["blend", "blend", "elementwise", "blend"]


def test_view_is_copied_for_kernel_without_views(register_blend):
    register_blend()
    nodes = "t = Transpose<perm=[0,1,3,2]>(x)  a, d = acme.Blend(t, t)  y = Transpose<perm=[0,1,3,2]>(a)"
    network = cs.load_onnx(parse_custom_model(nodes))
    np.testing.assert_allclose(network(X), X * X, atol=1e-6)
    assert list_ops(network) == ["reorder", "blend", "reorder"]


def test_layer_without_half_kernel_stays_float32(register_blend):
    register_blend()
    network = cs.load_onnx(parse_custom_model("a = Relu(x)  y = acme.Blend(a, gain)"), dtype="float16")
    np.testing.assert_allclose(network(X), np.maximum(X, 0) * GAIN, atol=1e-2, strict=True)
    assert {layer.op: layer.dtype for layer in network.layers()} == {"elementwise": "float16", "blend": "float32"}


@pytest.mark.parametrize(
    ("converter", "reason"),
    [
        (lambda node: Blend(input=node.inputs[0].shape), "attribute shift=2"),
        (lambda node: node.attributes["missing"], "raised KeyError"),
        (lambda node: None, "must return a layer, got NoneType"),
        (lambda node: Blend(input=(3,), **node.attributes), "needs its operand x to be float32 (3,)"),
        (lambda node: cs.Softmax(input=SHAPE), "needs 1 inputs"),
    ],
)
def test_faulty_converter_is_reported_by_node(register_blend, converter, reason):
    register_blend(converter)
    (message,) = cs.load_onnx(parse_custom_model("[mix] y = acme.Blend<shift=2>(x, gain)")).explain().unsupported
    assert message.startswith("acme::Blend 'mix' ")
    assert reason in message


@pytest.mark.parametrize(
    ("nodes", "middle_ops"),
    [
        ("b = Identity(a)", []),
        ("s = Mul(a, channels)  p = PRelu(s, channels)  b = Add(p, a)", ["elementwise"]),
        ("p = PRelu(a, channels)  b = Identity(p)", ["elementwise"]),
    ],
)
def test_consecutive_blocked_layers_have_no_reorder(register_kernels, nodes, middle_ops):
    register_kernels(BlockedUnitPool())
    text = f"""g (float[2,6,3,4] x) => (float[2,6,3,4] y) {{
        a = MaxPool<kernel_shape=[1,1]>(x)  {nodes}  y = MaxPool<kernel_shape=[1,1]>(b)
    }}"""
    network = assert_matches_onnx_runtime(parse_model(text, channels=generate_normal(6, 1, 1)), {"x": X})
    assert list_ops(network) == ["reorder", "max_pool", *middle_ops, "max_pool", "reorder"]
