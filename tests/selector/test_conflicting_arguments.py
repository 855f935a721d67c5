"""An argument takes effect or raises an error. It is never dropped."""

import json

import numpy as np
import pytest

import clselect as cs

SPEC = cs.TensorSpec((1, 4, 4, 4))
HALF_MATRIX = cs.TensorSpec((2, 2), "float16")
CONV = {"input": SPEC, "weights": (4, 4, 1, 1)}
VIEWS = cs.Softmax(input=cs.TensorSpec((2, 2), "float16", pitches=(4, 1))).views


@pytest.mark.parametrize(
    ("layer_type", "options", "message"),
    [
        (cs.Conv, CONV | {"dtype": "float16"}, "dtype must match"),
        (cs.Conv, CONV | {"layout": "NHWC"}, "layout must match"),
        (cs.Conv, CONV | {"storage": "texture"}, "storage must match"),
        (cs.Conv, CONV | {"weight_dtype": "float16"}, "weight_dtype must equal"),
        (cs.MaxPool, {"input": SPEC, "window": 2, "dtype": "int8"}, "dtype must match"),
        (cs.Im2Col, {"input": SPEC, "window": 2, "out_storage": "texture"}, "out_storage must be"),
        (cs.Softmax, {"input": HALF_MATRIX, "dtype": "float32"}, "dtype must match"),
        (cs.Softmax, {"input": HALF_MATRIX, "views": VIEWS}, "views must match"),
        (cs.Elementwise, {"input": (2, 2), "scale": HALF_MATRIX}, "scale must have dtype float32"),
        (cs.Gemm, {"a": HALF_MATRIX, "b": HALF_MATRIX, "weight_dtype": "float32"}, "weight_dtype must match"),
        (cs.Gemm, {"a": (2, 2), "b": HALF_MATRIX}, "weight_dtype must equal dtype, float32"),
        (cs.Gemm, {"a": (2, 2), "b": (2, 2), "c": HALF_MATRIX}, "c must have dtype float32"),
    ],
)
def test_layer_rejects_conflicting_option(layer_type, options, message):
    with pytest.raises(ValueError, match=message):
        layer_type(**options)


def test_layer_accepts_options_that_match_spec():
    assert cs.Conv(**CONV, dtype=np.float32, layout="nchw", storage="buffer") == cs.Conv(**CONV)


def test_replace_takes_dtype_and_layout_from_new_spec():
    layer = cs.Conv(**CONV).replace(input=cs.TensorSpec((1, 4, 4, 4), "float16", "NHWC"))
    assert (layer.dtype, layer.weight_dtype, layer.layout) == ("float16", "float16", "NHWC")


def test_load_layers_accepts_option_that_format_1_ignores(tmp_path):
    path = tmp_path / "layer.json"
    path.write_text(json.dumps({"op": "gemm", "a": [2, 2], "b": [2, 2], "weight_dtype": "float16"}))
    assert cs.load_layers(path) == [cs.Gemm(a=(2, 2), b=(2, 2))]


@pytest.mark.parametrize("name", ["b", "c"])
def test_plan_rejects_operand_given_twice(name):
    ones = np.ones((1, 1), np.float32)
    with pytest.raises(TypeError, match=f"multiple values for {name}"):
        cs.plan(cs.Gemm(a=(1, 1), b=(1, 1), c=(1, 1)), ones, ones, **{name: ones})


def test_plan_keeps_positional_weights_when_keyword_is_none():
    ones = np.ones((1, 1), np.float32)
    assert cs.plan(cs.Gemm(a=(1, 1), b=(1, 1)), 2 * ones, b=None)(ones).item() == 2


def test_subclass_does_not_replace_operator(tmp_path):
    class CustomConv(cs.Conv):
        pass

    path = tmp_path / "layer.json"
    path.write_text(CustomConv(**CONV).model_dump_json())
    assert type(cs.load_layers(path)[0]) is cs.Conv
