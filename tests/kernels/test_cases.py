"""Edge cases that have caused bugs in other libraries. They run in order in one process, to expose stale caches."""

import json

import numpy as np

import clselect as cs
from clselect.testing import Expectation, sample_operands
from helpers import ROOT

CASES = json.loads((ROOT / "tests/data/cases.json").read_text())["cases"]
LAYER_TYPES = {"conv": cs.Conv, "gemm": cs.Gemm, "im2col": cs.Im2Col, "max_pool": cs.MaxPool, "avg_pool": cs.AvgPool}


def create_layer(case, options):
    shapes = {"input": case["x"]}
    if case["op"] == "conv":
        shapes |= {"weights": case["w"], "weight_dtype": case.get("w_dtype")}
    elif case["op"] == "gemm":
        shapes = {"a": case["x"], "b": case["w"]}
    return LAYER_TYPES[case["op"]](dtype=case["dtype"], **shapes, **options)


def create_operands(case, layer):
    operands, random = sample_operands(layer), np.random.default_rng(1)
    x, w, kind = operands["x"], operands.get("w", np.zeros(1)), case["values"]
    if kind == "all_negative_large":
        x[...] = random.uniform(-60000, -20000, x.shape)
    elif kind == "nan":
        x[random.random(x.shape) < 0.1] = np.nan
    elif kind == "neg_inf":
        x[:, 0] = x[random.random(x.shape) < 1 / 3] = -np.inf
    elif kind == "extreme":
        x[...], w[::2], w[1::2] = np.iinfo(x.dtype).max, np.iinfo(w.dtype).max, np.iinfo(w.dtype).min
    elif kind == "large_sum":
        x[...], w[...] = random.uniform(1, 2, x.shape), 1
    if case.get("view") == "w_slice":
        operands["w"] = np.repeat(w, 2, axis=1)[:, ::2]
    return operands


def find_failure(case):
    """Run `case`, and return its failure reason or None."""
    options = case["options"] | ({"quant": cs.Affine(**case["affine"])} if "affine" in case else {})
    function = getattr(cs, case["op"])
    if case["expect"] == "error":
        try:
            function(*(np.zeros(case[name], case["dtype"]) for name in ("x", "w") if name in case), **options)
        except ValueError:
            return None
        return "expected a ValueError"
    layer = create_layer(case, options)
    operands = create_operands(case, layer)
    unused_c = [np.full(layer.output, np.nan, np.float32)] if options.get("beta") == 0 else []
    results = function(*operands.values(), *unused_c, **options)
    results = dict(zip(layer.output_names, results if isinstance(results, tuple) else [results], strict=True))
    return (
        Expectation(layer, operands).find_mismatch(results)
        if results["y"].shape == layer.output
        else "the output shape differs from layer.output"
    )


def test_functions_match_reference_on_edge_cases():
    assert {case["id"]: failure for case in CASES if (failure := find_failure(case))} == {}
