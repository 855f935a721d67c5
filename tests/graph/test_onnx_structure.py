"""Functions, branches, shape arithmetic, and int64 and bool values at the boundary of a model."""

import numpy as np
import onnx
import pytest
from onnx import helper

import clselect as cs
from onnx_models import assert_matches_onnx_runtime, explain_model, parse_model

X = np.linspace(-2, 2, 24, dtype=np.float32).reshape(2, 3, 4)


def parse_with_functions(nodes, *functions, opset=17, function_opset=None):
    header = f'<domain: "local", opset_import: ["": {function_opset or opset}, "local": 1]>'
    definitions = "".join(f"\n{header} {function}" for function in functions)
    model = parse_model(f"g (float[2,3,4] x) => (float[A,B,C] y) {{ {nodes} }} {definitions}", opset)
    model.opset_import.append(helper.make_opsetid("local", 1))
    return model


LEAKY = "Leaky <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"
SELECT = """Select <slope> (a, flag) => (b) {
    t = Add(a, a)
    b = If(flag) <
        then_branch = yes () => (float[2,3,4] c) { c = LeakyRelu<alpha: float = @slope>(t) },
        else_branch = no () => (float[2,3,4] c) { c = Identity(a) }>
}"""


@pytest.mark.parametrize(
    ("nodes", "functions"),
    [
        pytest.param("a = local.Leaky<slope=0.5>(x)  y = local.Leaky(a)", [LEAKY], id="omitted_attribute"),
        pytest.param(
            "y = local.Outer<k=0.5>(x)",
            [LEAKY, "Outer <k> (x) => (y) { a = local.Leaky<slope: float = @k>(x)  y = Add(a, x) }"],
            id="nested_reference",
        ),
        pytest.param(
            "y = local.Scale(x)",
            ["Scale <k: float = 3.0> (a) => (b) { c = Constant<value_float: float = @k>()  b = Mul(a, c) }"],
            id="default_attribute",
        ),
        pytest.param(
            "low = Constant<value_float=0.5>()  y = local.Bound(x, low)",
            ["Bound (a, low, high) => (b) { b = Clip(a, low, high) }"],
            id="omitted_input",
        ),
        pytest.param(
            "flag = Constant<value=bool{1}>()  y = local.Select<slope=0.5>(x, flag)", [SELECT], id="then_branch"
        ),
        pytest.param(
            "flag = Constant<value=bool{0}>()  y = local.Select<slope=0.5>(x, flag)", [SELECT], id="else_branch"
        ),
    ],
)
def test_local_function_matches_onnx_runtime(nodes, functions):
    assert_matches_onnx_runtime(parse_with_functions(nodes, *functions), {"x": X})


def test_local_function_skips_unused_output():
    model = parse_with_functions("y, z = local.Pair(x)", "Pair (a) => (b, c) { b = Identity(a)  c = NonZero(a) }")
    np.testing.assert_array_equal(cs.load_onnx(model)(X), X)


def test_local_function_is_selected_by_overload():
    model = parse_with_functions("y = local.F(x)", "F (a) => (b) { b = Identity(a) }", "F (a) => (b) { b = Det(a) }")
    model.functions[1].overload = "determinant"
    assert not explain_model(model).unsupported
    model.graph.node[0].overload = "determinant"
    assert [rejection.op for rejection in explain_model(model).rejections] == ["Det"]


def test_local_function_follows_its_own_opset():
    function = "Expand (a) => (b) { b = Unsqueeze<axes=[0]>(a) }"
    model = parse_with_functions("y = local.Expand(x)", function, function_opset=11)
    np.testing.assert_array_equal(cs.load_onnx(model)(X), X[None], strict=True)


def make_call_chain(length, body):
    """Return functions F0 to F`length`. In `body`, {next} stands for the following function."""
    functions = [f"F{index} (a) => (b) {{ {body.format(next=f'local.F{index + 1}')} }}" for index in range(length)]
    return [*functions, f"F{length} (a) => (b) {{ b = Relu(a) }}"]


@pytest.mark.parametrize(
    ("functions", "reason"),
    [
        (["F0 (a) => (b) { b = local.F0(a) }"], "recursive"),
        (["F0 (a) => (b) { b = local.F1(a) }", "F1 (a) => (b) { c = local.F0(a)  b = local.F0(c) }"], "recursive"),
        (make_call_chain(50, "c = {next}(a)  b = {next}(c)"), "expand to more than"),
        (make_call_chain(2000, "b = {next}(a)"), "nested over 64"),
        (["F0 () => (b) { b = Constant<value_float=1.0>() }"], "function of 0 inputs"),
    ],
)
def test_unbounded_or_mismatched_function_is_rejected(functions, reason):
    (message,) = explain_model(parse_with_functions("y = local.F0(x)", *functions)).unsupported
    assert message.startswith("local::F0 ")
    assert reason in message


def test_converter_takes_precedence_over_function_body():
    model = parse_model("g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax(x) }")
    assert [row.op for row in explain_model(model).rows] == ["softmax"]


def test_operator_runs_through_its_onnx_definition():
    text = "g (float[2,3,4] x) => (float[2,2,6] y) { [crop] y = CenterCropPad<axes=[1,2]>(x, shape) }"
    network = assert_matches_onnx_runtime(parse_model(text, 18, shape=[2, 6]), {"x": X})
    assert network.explain().rows[0].name == "crop"


def test_onnx_definition_runs_without_optional_outputs():
    text = "g (float[2,3,4] x) => (float[2,3,4] y) { y = Attention<q_num_heads=2, kv_num_heads=2>(x, x, x) }"
    assert_matches_onnx_runtime(parse_model(text, 23), {"x": X})


def test_unsupported_onnx_definition_is_reported_as_one_node():
    model = parse_model("g (float[2,3,4] x) => (float[2,3,4] y) { [coin] y = Bernoulli(x) }")
    report = explain_model(model)
    assert report.rows == ()
    assert report.unsupported == (
        "Bernoulli 'coin' is defined by a function whose RandomUniformLike is not a supported operator",
    )


SQUEEZE_IF_SINGLE = """g (float[2,3,L] x) => (y) {
    y = If(is_single) <
        then_branch = squeeze () => (a) { a = Squeeze(doubled, last) },
        else_branch = keep () => (a) { a = Identity(doubled) }>
    doubled = Add(x, x)
    shape = Shape(x)
    length = Gather(shape, last)
    is_single = Equal(length, one)
}"""


@pytest.mark.parametrize(("length", "expected"), [(1, 2 * X[..., 0]), (4, 2 * X)])
def test_if_selects_branch_by_input_shape(length, expected):
    network = cs.load_onnx(parse_model(SQUEEZE_IF_SINGLE, last=[2], one=[1]))
    np.testing.assert_array_equal(network(X[..., :length]), expected, strict=True)


def test_if_rejects_data_dependent_condition():
    branch = "b () => (a) { a = Identity(x) }"
    text = f"g (float[2] x, bool flag) => (float[2] y) {{ y = If(flag) <then_branch={branch}, else_branch={branch}> }}"
    (message,) = explain_model(parse_model(text)).unsupported
    assert message.startswith("If '#0' is supported only with a condition that is computed from constants")


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 12, 13, 15, 18, 21, onnx.defs.onnx_opset_version()])
def test_shape_arithmetic_is_folded_at_each_opset(opset):
    unsqueeze = "Unsqueeze(batch, zeros)" if opset >= 13 else "Unsqueeze<axes=[0]>(batch)"
    tail = "Slice(shape, ones, threes)" if opset >= 10 else "Slice<starts=[1], ends=[3]>(shape)"
    text = f"""g (float[N,3,4] x) => (float[N,A,B] y, int64[3] target) {{
        shape = Shape(x)  batch = Gather(shape, zero)  head = {unsqueeze}  tail = {tail}
        area = ReduceProd(tail)  real = Cast<to=1>(area)  root = Sqrt(real)  floor = Floor(root)
        rows = Cast<to=7>(floor)  columns = Div(area, rows)
        target = Concat<axis=0>(head, columns, rows)  y = Reshape(x, target)
    }}"""
    y, target = cs.load_onnx(parse_model(text, opset, zero=0, zeros=[0], ones=[1], threes=[3])).run({"x": X})
    np.testing.assert_array_equal(y, X.reshape(2, 4, 3), strict=True)
    np.testing.assert_array_equal(target, np.int64([2, 4, 3]), strict=True)


def test_network_takes_and_returns_int64_and_bool():
    text = """g (int64[2,2] ids, bool[2,2] mask) => (int64[2,2] a, bool[2,2] b, int64 size) {
        a = Transpose(ids)  b = Identity(mask)  size = Size(ids)
    }"""
    inputs = {"ids": np.int64([[2**62 + 1, -3], [5, 7]]), "mask": np.array([[True, False], [False, False]])}
    outputs = cs.load_onnx(parse_model(text)).run(inputs)
    assert [output.tolist() for output in outputs] == [inputs["ids"].T.tolist(), inputs["mask"].tolist(), 4]
    assert [output.dtype.name for output in outputs] == ["int64", "bool", "int64"]
