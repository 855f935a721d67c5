"""The benchmark layers. Each file in `shapes` names the source of its shapes."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import clselect as cs

_CONV_SUITES = ("dense", "untuned", "depthwise", "grouped")
_GRADIENTS = {"backward_data": cs.ConvTranspose, "backward_weights": cs.ConvBackwardWeights}
_GRADIENT_SUITES = tuple(f"{suite}.{gradient}" for suite in _CONV_SUITES for gradient in _GRADIENTS)
SUITES = (*_CONV_SUITES, "pools", "gemms", "decoders", *_GRADIENT_SUITES)
_POOL_SUITE_LAYERS = {"max_pool": cs.MaxPool, "avg_pool": cs.AvgPool, "im2col": cs.Im2Col}

NamedLayers = Iterator[tuple[str, cs.Layer]]


def load_layers(suite: str, batch: int = 1, dtype: str = "float32", precision: str = "exact") -> NamedLayers:
    """Yield the name and the NCHW layer of each entry of `suite`.

    Convolutions have a bias and ReLU, and 8-bit convolutions are requantized. Gradients have no epilogue.
    """
    if suite == "gemms":
        return _load_gemms(dtype, precision)
    if suite == "pools":
        return _load_pools(batch, dtype, precision)
    if suite == "decoders":
        return _load_decoders(batch, dtype, precision)
    if suite in _GRADIENT_SUITES:
        conv_suite, gradient = suite.split(".")
        convolutions = _load_convolutions(conv_suite, batch, dtype, precision)
        return ((name, _GRADIENTS[gradient].from_forward(layer)) for name, layer in convolutions)
    return _load_convolutions(suite, batch, dtype, precision)


def convert_layout(layer: cs.Layer, layout: str) -> cs.Layer:
    """Return `layer` with its input and output in `layout`."""
    if isinstance(layer, cs.Im2Col):
        return layer.with_layouts(layout, layout).replace(out_layout=layout)
    return layer.with_layouts(layout, layout)


def _load_gemms(dtype: str, precision: str) -> NamedLayers:
    for entry in _read_entries("gemms", "gemms"):
        m, n, k = entry["m"], entry["n"], entry["k"]
        trans_a, trans_b = entry["trans_a"], entry["trans_b"]
        layer = cs.Gemm(
            a=(k, m) if trans_a else (m, k),
            b=(n, k) if trans_b else (k, n),
            trans_a=trans_a,
            trans_b=trans_b,
            constant_b=True,
            dtype=dtype,
            precision=precision,
        )
        transposition = "".join("T" if is_transposed else "N" for is_transposed in (trans_a, trans_b))
        yield f"{m} x {n} x {k} {transposition}", layer


def _load_pools(batch: int, dtype: str, precision: str) -> NamedLayers:
    for entry in _read_entries("pools", "layers"):
        layer_class = _POOL_SUITE_LAYERS[entry["op"]]
        layer = layer_class(input=(batch, *entry["input"][1:]), dtype=dtype, precision=precision, **entry["options"])
        yield f"{entry['op']} {entry['name']}", layer


def _load_convolutions(suite: str, batch: int, dtype: str, precision: str) -> NamedLayers:
    for entry in _read_entries("layers", "layers"):
        if entry["suite"] != suite:
            continue
        geometry = {name: entry[name] for name in ("weights", "stride", "padding", "dilation", "groups")}
        input_shape = (batch, *entry["input"][1:])
        layer = cs.Conv(input=input_shape, bias=True, activation="relu", dtype=dtype, precision=precision, **geometry)
        yield entry["name"], layer if layer.is_float else _add_requantization(layer)


def _load_decoders(batch: int, dtype: str, precision: str) -> NamedLayers:
    for entry in _read_entries("decoders", "layers"):
        input_shape = (batch, *entry["input"][1:])
        layer = cs.ConvTranspose(
            input=input_shape, bias=True, activation="relu", dtype=dtype, precision=precision, **entry["options"]
        )
        yield entry["name"], layer if layer.is_float else _add_requantization(layer)


def _add_requantization(layer: cs.Conv | cs.ConvTranspose) -> cs.Layer:
    """Return `layer` with per-channel affine quantization, scaled so that few outputs saturate."""
    scales = [(1 + channel % 3) / 300 / layer.reduction_length**0.5 for channel in range(layer.out_channels)]
    quant = cs.Affine(x_scale=0.03, x_zero=3, w_scale=scales, y_scale=0.05, y_zero=5)
    return layer.replace(quant=quant, weight_dtype="int8", out_dtype=layer.dtype)


def _read_entries(file_stem: str, field: str) -> list[dict[str, Any]]:
    path = Path(__file__).with_name("shapes") / f"{file_stem}.json"
    return json.loads(path.read_text(encoding="utf-8"))[field]
