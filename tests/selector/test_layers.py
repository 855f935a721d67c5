import pickle

import numpy as np
import pytest

import clselect as cs

X, W = (1, 4, 8, 7), (6, 4, 3, 2)
LAYERS = [
    cs.Conv(input=X, weights=W, padding="same", stride=2, bias=True, activation=cs.PReLU([0.1] * 6)),
    cs.Conv(input=X, weights=W, dtype="uint8", quant=cs.Affine(x_scale=0.1, w_scale=[0.5] * 6, y_scale=2, x_zero=3)),
    cs.Conv(input=cs.TensorSpec(X, pitches=(999, 99, 9, 1), alignment=4), weights=W, activation=cs.Clamp(0, np.inf)),
    cs.MaxPool(input=X, window=3, ceil_mode=True, indices="plane", layout="b_fs_yx_fsv4"),
    cs.AvgPool(input=X, window=2, count_include_pad=True, pad_value=-np.inf),
    cs.Im2Col(input=X, window=2, groups=2, bias_column=True),
    cs.Gemm(a=(2, 6, 3), b=(5, 3), c=(5,), trans_b=True, depth=2, alpha=0.5),
    cs.Gemm(a=(6, 3), b=(3, 5), dtype="int16", quant=cs.FixedPoint(9)),
]


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.op)
def test_layer_round_trips_through_json_and_pickle(layer):
    for copy in (type(layer).model_validate_json(layer.model_dump_json()), pickle.loads(pickle.dumps(layer))):
        assert copy == layer
        assert hash(copy) == hash(layer)
        assert copy.required_key == layer.required_key


@pytest.mark.parametrize(
    ("padding", "expected"),
    [
        (1, ((1, 1), (1, 1))),
        ((1, 2), ((1, 1), (2, 2))),
        ([(0, 1), (2, 3)], ((0, 1), (2, 3))),
        ("same", ((0, 1), (0, 1))),
        ("SAME_LOWER", ((1, 0), (1, 0))),
        ("valid", ((0, 0), (0, 0))),
    ],
)
def test_conv_resolves_padding_per_axis(padding, expected):
    assert cs.Conv(input=X, weights=W, stride=2, padding=padding).padding == expected


def test_conv_shapes_follow_layout():
    layer = cs.Conv(input=(2, 8, 7, 4), layout="byxf", out_layout="nchw", weights=W, dilation=(2, np.int64(1)))
    assert (layer.channels, layer.spatial, layer.window, layer.output) == (4, (8, 7), (3, 2), (2, 6, 4, 6))


def test_layer_is_frozen_and_model_copy_validates():
    layer = cs.Conv(input=X, weights=W)
    with pytest.raises(ValueError, match="frozen"):
        layer.groups = 2
    assert layer.model_copy(update={"stride": 2}).output == (1, 6, 3, 3)
    with pytest.raises(ValueError, match="stride"):
        layer.model_copy(update={"stride": 0})


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"strides": 2}, ValueError, "Did you mean 'stride'"),
        ({"stride": True}, TypeError, "stride must be an integer"),
        ({"stride": (1, 1, 1)}, ValueError, "each of the 2 spatial axes"),
        ({"padding": -1}, ValueError, "padding must be from 0"),
        ({"padding": 2**40}, ValueError, "padding must be from 0"),
        ({"dilation": 9}, ValueError, "does not fit"),
        ({"groups": 3}, ValueError, "need 12 input channels"),
        ({"layout": "NWHC"}, ValueError, "Did you mean 'NHWC'"),
        ({"activation": "rellu"}, ValueError, "Did you mean 'relu'"),
        ({"activation": cs.PReLU([1, 2])}, ValueError, "needs 6 slopes"),
        ({"dtype": "complex64"}, TypeError, "cast to one of"),
        ({"weight_dtype": "int8"}, TypeError, r"astype\('float32'\)"),
        ({"storage": "texture"}, ValueError, "NCHW4c"),
    ],
)
def test_conv_rejects_invalid_option(options, error, message):
    with pytest.raises(error, match=message):
        cs.Conv(input=X, weights=W, **options)


@pytest.mark.parametrize(
    ("quant", "options", "message"),
    [
        ({"x_scale": 0}, {}, "x_scale must be positive"),
        ({"w_scale": -1}, {}, "w_scale must be positive"),
        ({"y_scale": np.nan}, {}, "y_scale must be positive"),
        ({"y_scale": 1e60}, {}, "finite in float32"),
        ({"w_scale": [1, 2]}, {}, "w_scale needs 1 value or 6"),
        ({"x_zero": 128}, {}, "x_zero must be in the range of int8"),
        ({"w_zero": -1}, {"weight_dtype": "uint8"}, "w_zero must be in the range of uint8"),
        ({"y_zero": 300}, {}, "y_zero must be in the range"),
        ({}, {"activation": "gelu"}, "an integer result fuses only"),
        ({}, {"residual": True}, "a residual"),
        ({}, {"input": (1, 2**17, 1, 1), "weights": (1, 2**17, 1, 1)}, "overflow int32"),
    ],
)
def test_conv_rejects_invalid_quantization(quant, options, message):
    with pytest.raises(ValueError, match=message):
        affine = cs.Affine(**{"x_scale": 1, "w_scale": 1, "y_scale": 1} | quant)
        cs.Conv(**{"input": X, "weights": W, "dtype": "int8", "quant": affine} | options)
