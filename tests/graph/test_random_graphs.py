"""Seeded random graphs, valid and mutated. CLSELECT_TEST_GRAPH_SEEDS sets the number of seeds."""

import os
import random
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as KernelNotImplemented

import clselect as cs
from onnx_models import assert_matches_onnx_runtime, explain_model, parse_model, run_onnx_runtime
from random_graphs import generate_model

SEED_COUNT = int(os.environ.get("CLSELECT_TEST_GRAPH_SEEDS", "0"))
# A graph's opset is its seed modulo the number of opsets, so these seeds span them.
RUN_SEEDS = range(SEED_COUNT) if SEED_COUNT else range(0, 24, 2)
PLAN_SEEDS = range(SEED_COUNT or 46)
MUTANTS_PER_SEED = 10
INTEGERS = (-(2**62), -9, -1, 0, 1, 2, 3, 9, 2**31, 2**62)
OPS = (
    "Add", "Sum", "Conv", "ConvInteger", "QLinearConv", "Gemm", "MatMul", "MaxPool", "GlobalMaxPool", "Concat", "Pad",
    "Reshape", "Resize", "Shape", "Softmax", "Split", "Dropout", "Clip", "PRelu", "QuantizeLinear", "Constant",
    "ConstantOfShape", "ReduceMean", "Flatten", "Squeeze", "Transpose", "BatchNormalization", "If", "Unknown", "",
    "DynamicQuantizeLinear", "MatMulInteger", "QLinearMatMul",
    "Cast", "CastLike", "Where", "Pow", "Mod", "Mean", "Less", "BitShift",
    "DepthToSpace", "Gather", "GatherElements", "GatherND", "ScatterND", "SpaceToDepth", "Tile",
)  # fmt: skip
ATTRIBUTES = ("axis", "axes", "perm", "pads", "strides", "group", "kernel_shape", "auto_pad", "value", "alpha", "mode")


@cache
def find_max_runtime_opset():
    """Return the newest opset that ONNX Runtime implements, which may be older than the onnx package's."""
    for opset in range(onnx.defs.onnx_opset_version(), 17, -1):
        text = "g (float[1] x) => (float[1] y) { q = QuantizeLinear(x, scale)  y = DequantizeLinear(q, scale) }"
        model = parse_model(text, opset, scale=np.float32(1))
        try:
            run_onnx_runtime(model, {"x": np.ones(1, np.float32)})
        except (Fail, KernelNotImplemented):
            continue
        return opset
    return 17


def mutate_attribute(graph, node, rng):
    if node.attribute and rng.random() < 0.6:
        name = node.attribute.pop(rng.randrange(len(node.attribute))).name
    else:
        name = rng.choice(ATTRIBUTES)
    integers = rng.choices(INTEGERS, k=rng.choice((1, 2, 2, 4)))
    value = rng.choice((integers, integers, integers[0], integers[0], 0.5, [0.5], "SAME_UPPER", None))
    if value is not None:
        node.attribute.append(helper.make_attribute(name, value))


def mutate_inputs(graph, node, rng):
    names = [
        "",
        *(value.name for value in (*graph.input, *graph.initializer)),
        *(n.output[0] for n in graph.node if n.output),
    ]
    index = rng.randint(0, len(node.input))
    node.input[index : index + rng.randint(0, 1)] = rng.sample(names, rng.choice((0, 1, 1)))


def mutate_outputs(graph, node, rng):
    node.output[:] = rng.choice(([], [""], ["", *node.output], [*node.output, ""], [*node.output, "extra"]))


def mutate_operator(graph, node, rng):
    node.op_type = rng.choice(OPS)
    if rng.random() < 0.7:
        del node.attribute[:]


def mutate_initializer(graph, node, rng):
    if graph.initializer:
        tensor = rng.choice(graph.initializer)
        array = numpy_helper.to_array(tensor)
        shape = rng.choice((array.shape, array.shape, (), (0,), (1,), (3,), (1, *array.shape), array.shape[1:]))
        dtype = rng.choice((array.dtype, array.dtype, array.dtype, np.float16, np.int64, np.uint8, np.bool_))
        values = np.resize(rng.choices(INTEGERS, k=4), shape) if rng.random() < 0.5 else np.resize(array, shape)
        with np.errstate(all="ignore"):
            tensor.CopyFrom(numpy_helper.from_array(values.astype(dtype), tensor.name))


def mutate_graph_input(graph, node, rng):
    shape = rng.choices((0, 1, 2, 5), k=rng.randint(0, 5))
    elem_type = rng.choice((1, 1, 1, 1, rng.randint(0, 30)))
    graph.input[0].CopyFrom(helper.make_tensor_value_info(graph.input[0].name, elem_type, shape))


MUTATIONS = (mutate_attribute, mutate_inputs, mutate_outputs, mutate_operator, mutate_initializer, mutate_graph_input)


@pytest.mark.parametrize("seed", RUN_SEEDS)
def test_random_graph_matches_onnx_runtime(seed):
    assert_matches_onnx_runtime(*generate_model(seed, find_max_runtime_opset()), tolerance=1e-4)


@pytest.mark.parametrize("seed", PLAN_SEEDS)
def test_random_graph_is_supported_at_every_opset(seed):
    assert explain_model(generate_model(seed)[0]).unsupported == ()


@pytest.mark.parametrize("seed", PLAN_SEEDS)
def test_mutated_graph_gives_a_report_or_a_value_error(seed):
    rng = random.Random(seed)
    for _ in range(MUTANTS_PER_SEED):
        model, _ = generate_model(rng.randrange(2**32), step_count=3)
        if rng.random() < 0.15:
            model.opset_import[0].version = rng.randint(1, 13)
        for mutate in rng.choices(MUTATIONS, k=rng.randint(1, 2)):
            mutate(model.graph, rng.choice(model.graph.node), rng)
        try:
            network = cs.load_onnx(model, device="nvidia-h200")
        except ValueError:
            continue
        assert str(network.explain()).replace("\n", "").isprintable()
