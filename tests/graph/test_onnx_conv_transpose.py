"""ONNX's ConvTranspose, against ONNX Runtime."""

import numpy as np
import pytest

import clselect as cs
from helpers import generate_normal
from onnx_models import assert_matches_onnx_runtime, parse_model

X = generate_normal(2, 4, 3, 4)
W = generate_normal(4, 3, 3, 2, seed=1)


def make_model(attributes, opset=17):
    return parse_model(
        f"g (float[2,4,3,4] x) => (float[N,C,H,W] y) {{ y = ConvTranspose<{attributes}>(x, w) }}", opset, w=W
    )


@pytest.mark.parametrize(
    ("attributes", "opset"),
    [
        ("strides=[2,2], pads=[1,0,0,1], output_padding=[1,0], dilations=[1,2], group=2, kernel_shape=[3,2]", 17),
        ('strides=[2,1], auto_pad="SAME_UPPER"', 17),
        ('strides=[2,1], auto_pad="SAME_UPPER"', 10),
        ('strides=[2,1], auto_pad="SAME_LOWER"', 17),
        ('strides=[2,3], auto_pad="SAME_UPPER"', 17),
        ('strides=[2,2], auto_pad="SAME_LOWER", output_padding=[1,1]', 17),
        ('strides=[2,2], auto_pad="VALID"', 17),
        ("strides=[2,2], output_shape=[6,9]", 17),
        ("strides=[2,2], output_shape=[6,5], pads=[2,2,0,0], output_padding=[1,0]", 10),
        ('strides=[2,2], output_shape=[6,5], auto_pad="SAME_UPPER"', 17),
        ("strides=[2,2], output_shape=[2,3]", 17),
    ],
)
def test_conv_transpose_attributes_match_onnx_runtime(attributes, opset):
    assert_matches_onnx_runtime(make_model(attributes, opset), {"x": X})


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ("output_padding=[-1,0]", "output_padding"),
        ("output_padding=[1]", "output_padding"),
        ("output_shape=[6]", "output_shape"),
        ("strides=[0,1]", "strides"),
        ("group=3", "group"),
        ("pads=[3,0,3,0]", "padding"),
    ],
)
def test_invalid_conv_transpose_is_rejected_by_attribute(attributes, message):
    with pytest.raises(cs.UnsupportedError, match=f"ConvTranspose.*{message}"):
        cs.load_onnx(make_model(attributes))(X)


def test_grouped_conv_transpose_fuses_batch_normalization_and_activation():
    model = parse_model(
        """g (float[2,4,3,4] x) => (float[2,6,7,8] y) {
            c = ConvTranspose<strides=[2,2], group=2>(x, w, bias)
            n = BatchNormalization(c, gamma, bias, gamma, variance)
            y = Relu(n)
        }""",
        w=W,
        bias=generate_normal(6, seed=2),
        gamma=generate_normal(6, seed=3),
        variance=np.linspace(0.5, 2, 6, dtype=np.float32),
    )
    network = assert_matches_onnx_runtime(model, {"x": X})
    (layer,) = (row.layer for row in network.explain().rows if row.layer)
    assert (layer.op, layer.bias, layer.activation, layer.post_ops) == ("conv_transpose", True, "relu", ())
