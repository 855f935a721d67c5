"""The node tests that the onnx package generates.

Each costs a compilation, so a sample runs by default. CLSELECT_TEST_EXHAUSTIVE=1 runs them all.
"""

import warnings
from fnmatch import fnmatch

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import clselect as cs
from clselect.frontends.onnx.conversion import collect_converters
from helpers import IS_EXHAUSTIVE

# These have no converter, and run through their function bodies or are folded.
DEFINED_OPERATORS = (
    "Attention", "CausalConvWithState", "Constant", "GeGLU", "GroupedMatMul", "NegativeLogLikelihoodLoss", "Pack",
    "RotaryEmbedding", "Shape", "Size", "SoftmaxCrossEntropyLoss", "SwiGLU",
)  # fmt: skip
OPERATORS = {*collect_converters(), *DEFINED_OPERATORS}
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = [
        case
        for case in collect_testcases(None)
        if len(case.model.graph.node) == 1 and case.model.graph.node[0].op_type in OPERATORS
    ]

# Patterns of case names, without "test_". Every other case must pass, and every case that matches must be rejected.
REJECTIONS_BY_REASON = {
    "8-bit floats, and types below 8 bits": (
        "cast*FLOAT[48]*",
        "cast*INT[24]*",
        "*quantizelinear_*e[245]m*",
        "*quantizelinear_*int[24]",
    ),
    "strings": ("equal_string*",),
    "training mode": ("batchnorm_*_training_mode", "training_dropout*"),
    "norms other than L1 and L2": ("globallppool_*_p3",),
    "mask output": ("dropout_default_mask*",),
    "scatter indices that are a graph input": ("scatternd*",),
}
REJECTED_PATTERNS = [f"test_{pattern}" for patterns in REJECTIONS_BY_REASON.values() for pattern in patterns]
# Two units in the last place: a fused chain rounds less often than the reference does.
MIN_TOLERANCES = {"float16": 2**-9, "bfloat16": 2**-6}
# It counts the overhang of ceil_mode in its divisor, which ONNX Runtime does not, and neither do we.
COUNTS_THE_OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def has_array_data(case):
    inputs, outputs = case.data_sets[0]
    return all(isinstance(value, np.ndarray | np.generic | TensorProto) for value in (*inputs, *outputs))


def convert_to_arrays(values):
    return [numpy_helper.to_array(value) if isinstance(value, TensorProto) else value for value in values]


def sample_cases(cases):
    """Return one case for each operator, set of attribute names and choice of modes."""
    if IS_EXHAUSTIVE:
        return cases
    samples = {}
    for case in cases:
        node = case.model.graph.node[0]
        samples[node.op_type, *((attribute.name, attribute.s) for attribute in node.attribute)] = case
    return list(samples.values())


def is_expected_rejection(case):
    return any(fnmatch(case.name, pattern) for pattern in REJECTED_PATTERNS)


def run_case(case):
    network = cs.load_onnx(case.model)
    return network.run(dict(zip(network.inputs, convert_to_arrays(case.data_sets[0][0]), strict=True)))


ARRAY_CASES = [case for case in CASES if has_array_data(case) and case.name != COUNTS_THE_OVERHANG]
SUPPORTED_CASES = [case for case in ARRAY_CASES if not is_expected_rejection(case)]


@pytest.mark.parametrize("case", sample_cases(SUPPORTED_CASES), ids=lambda case: case.name)
def test_supported_node_matches_expected_outputs(case):
    for actual, expected in zip(run_case(case), convert_to_arrays(case.data_sets[0][1]), strict=True):
        tolerance = max(case.rtol, MIN_TOLERANCES.get(expected.dtype.name, 0))
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=1e-5, strict=True)


@pytest.mark.parametrize("case", list(filter(is_expected_rejection, ARRAY_CASES)), ids=lambda case: case.name)
def test_unsupported_node_is_rejected_by_name(case):
    with pytest.raises(cs.UnsupportedError, match=case.model.graph.node[0].op_type):
        run_case(case)
