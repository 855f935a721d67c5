"""Builds small ONNX models, and compares networks with ONNX Runtime."""

import numpy as np
import onnxruntime
from onnx import numpy_helper, parser

import clselect as cs


def parse_model(text, opset=17, **initializers):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in initializers.items())
    return model


def run_onnx_runtime(model, inputs):
    """Return ONNX Runtime's outputs, with its optimizations off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_matches_onnx_runtime(model, inputs, tolerance=1e-5, **options):
    """Check each output to within `tolerance` times its largest value, and return the network."""
    network = cs.load_onnx(model, **options)
    for actual, expected in zip(network.run(inputs), run_onnx_runtime(model, inputs), strict=True):
        magnitude = max(float(np.abs(expected).max(initial=0)), 1)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * magnitude, strict=True)
    return network


def explain_model(model, **options):
    """Return the report for a device profile, which compiles nothing."""
    return cs.load_onnx(model, device="nvidia-h200", **options).explain()
