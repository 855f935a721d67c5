"""A seeded generator of valid ONNX graphs.

To add an operator, write a function `add_<operator>(graph, x)` with the decorator `@generator`. It appends nodes that
consume the float32 NCHW value `x`, and returns a new float32 NCHW value.
"""

import random
from math import prod
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MIN_OPSET = 7
MAX_ELEMENT_COUNT = 2000
GENERATORS = []


class Value(NamedTuple):
    name: str
    shape: tuple[int, ...]


class RandomGraph:
    def __init__(self, seed, opset):
        self.random, self.opset = random.Random(seed), opset
        self.rng = np.random.default_rng(seed)
        self.nodes, self.initializers, self.values, self.inputs = [], [], [], {}
        self._weights = {}

    def add_node(self, op, inputs, shape=(), **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, [value.name for value in inputs], [name], **attributes))
        return Value(name, tuple(shape))

    def add_constant(self, array, dtype=None):
        array, name = np.asarray(array, dtype), f"c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return Value(name, array.shape)

    def add_input(self, shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.rng.standard_normal(shape, np.float32)
        return Value(name, tuple(shape))

    def add_node_with_list(self, op, x, shape, name, values, input_opset, **attributes):
        """Add a node whose list `name` is an attribute before `input_opset`, and an input from then on."""
        if self.opset < input_opset:
            return self.add_node(op, [x], shape, **{name: values}, **attributes)
        return self.add_node(op, [x, self.add_constant(values, np.int64)], shape, **attributes)

    def get_weights(self, shape):
        """Return a constant, which is often shared with another node, and sometimes computed by a subgraph."""
        shape = tuple(shape)
        if shape not in self._weights or self.flip_coin():
            array = self.rng.standard_normal(shape, np.float32) / np.float32(prod(shape[1:]) ** 0.5)
            weights = self.add_constant(array)
            if shape and self.flip_coin(0.2):
                weights = self.add_node_with_list("Squeeze", self.add_constant(array[None]), shape, "axes", [0], 13)
            if shape and self.flip_coin(0.1):
                weights = self.add_node("Softmax", [weights], shape, axis=self.random.randrange(len(shape)))
            self._weights[shape] = weights
        return self._weights[shape]

    def find_value(self, predicate):
        return self.random.choice([value for value in self.values if predicate(value.shape)])

    def flip_coin(self, probability=0.5):
        return self.random.random() < probability


def generator(function):
    GENERATORS.append(function)
    return function


def generate_model(seed, max_opset=None, step_count=8):
    """Return a model and its inputs. The nodes are in random order for half of the seeds."""
    opset_count = (max_opset or onnx.defs.onnx_opset_version()) - MIN_OPSET + 1
    graph = RandomGraph(seed, MIN_OPSET + seed % opset_count)
    graph.values.append(graph.add_input([graph.random.randint(1, limit) for limit in (2, 5, 6, 6)]))
    for _ in range(step_count):
        x = graph.values[-1] if graph.flip_coin(0.7) else graph.random.choice(graph.values)
        y = graph.random.choice(GENERATORS)(graph, x)
        if prod(y.shape) <= MAX_ELEMENT_COUNT:
            graph.values.append(y)
    outputs = dict.fromkeys([graph.values[-1], *(value for value in graph.values[1:] if graph.flip_coin(0.2))])
    if graph.flip_coin():
        graph.random.shuffle(graph.nodes)
    proto = helper.make_graph(
        graph.nodes,
        "random",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape) for name, array in graph.inputs.items()],
        [helper.make_tensor_value_info(value.name, TensorProto.FLOAT, None) for value in outputs],
        graph.initializers,
    )
    return helper.make_model(proto, opset_imports=[helper.make_opsetid("", graph.opset)], ir_version=10), graph.inputs


def generate_window(graph, x):
    """Return the attributes of a sliding window over `x`, and the spatial shape of its output."""
    window = [graph.random.randint(1, min(size, 3)) for size in x.shape[2:]]
    strides = [graph.random.choice((1, 1, 2)) for _ in window]
    pads = [graph.random.randrange(size) for size in window * 2]
    spatial = [(x.shape[2 + i] + pads[i] + pads[2 + i] - window[i]) // strides[i] + 1 for i in range(2)]
    return {"kernel_shape": window, "strides": strides, "pads": pads}, spatial


@generator
def add_conv(graph, x):
    attributes, spatial = generate_window(graph, x)
    groups = graph.random.choice((1, 1, x.shape[1]))
    channels = groups * graph.random.randint(1, 3)
    inputs = [x, graph.get_weights([channels, x.shape[1] // groups, *attributes["kernel_shape"]])]
    if graph.flip_coin():
        inputs.append(graph.get_weights([channels]))
    return graph.add_node("Conv", inputs, (x.shape[0], channels, *spatial), group=groups, **attributes)


@generator
def add_conv_transpose(graph, x):
    window = [graph.random.randint(1, 4) for _ in range(2)]
    strides = [graph.random.randint(1, 3) for _ in window]
    pads = [graph.random.randint(0, (size - 1) // 2) for size in window * 2]
    output_padding = [graph.random.randrange(stride) for stride in strides]
    spatial = [
        (x.shape[2 + i] - 1) * strides[i] + window[i] + output_padding[i] - pads[i] - pads[2 + i] for i in range(2)
    ]
    groups = graph.random.choice((1, 1, x.shape[1]))
    group_channels = graph.random.randint(1, 3)
    inputs = [x, graph.get_weights([x.shape[1], group_channels, *window])]
    if graph.flip_coin():
        inputs.append(graph.get_weights([groups * group_channels]))
    attributes = {"group": groups, "strides": strides, "pads": pads, "output_padding": output_padding}
    return graph.add_node("ConvTranspose", inputs, (x.shape[0], groups * group_channels, *spatial), **attributes)


@generator
def add_pool(graph, x):
    op = graph.random.choice(("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"))
    attributes, spatial = ({}, (1, 1)) if op.startswith("Global") else generate_window(graph, x)
    if op == "AveragePool":
        attributes["count_include_pad"] = graph.random.randint(0, 1)
    return graph.add_node(op, [x], (*x.shape[:2], *spatial), **attributes)


@generator
def add_reduce_mean(graph, x):
    return graph.add_node_with_list("ReduceMean", x, (*x.shape[:2], 1, 1), "axes", [2, 3], 18)


@generator
def add_reduce(graph, x):
    op = graph.random.choice(("Sum", "Mean", "Max", "Min", "L1", "L2", "LogSumExp"))
    axes = graph.random.sample(range(4), graph.random.randint(1, 3))
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return graph.add_node_with_list(f"Reduce{op}", x, shape, "axes", axes, 13 if op == "Sum" else 18)


@generator
def add_normalization(graph, x):
    """Add a normalization whose epsilon is large, so that it does not amplify the rounding errors of constant rows."""
    if graph.opset >= 17 and graph.flip_coin():
        axis = graph.random.randint(1, 3)
        parameters = [graph.get_weights(x.shape[axis:]) for _ in range(2)]
        return graph.add_node("LayerNormalization", [x, *parameters], x.shape, axis=axis, epsilon=0.1)
    parameters = [graph.get_weights(x.shape[1:2]) for _ in range(2)]
    return graph.add_node("InstanceNormalization", [x, *parameters], x.shape, epsilon=0.1)


@generator
def add_lrn(graph, x):
    return graph.add_node("LRN", [x], x.shape, size=graph.random.choice((1, 3, 5)), alpha=0.5)


@generator
def add_matmul(graph, x):
    if graph.flip_coin(0.2):
        y = graph.add_node("MatMul", [x, graph.get_weights(x.shape[3:])], x.shape[:3])
        y = graph.add_node("PRelu", [y, graph.get_weights([x.shape[1], 1])], y.shape)
        return graph.add_node_with_list("Unsqueeze", y, (*y.shape, 1), "axes", [3], 13)
    columns = graph.random.randint(1, 5)
    return graph.add_node("MatMul", [x, graph.get_weights([x.shape[3], columns])], (*x.shape[:3], columns))


@generator
def add_gemm(graph, x):
    columns = graph.random.randint(1, 5)
    inputs = [graph.add_node("Flatten", [x]), graph.get_weights([columns, prod(x.shape[1:])])]
    y = graph.add_node("Gemm", [*inputs, graph.get_weights([columns])], transB=1, beta=graph.random.choice((1.0, 0.5)))
    return graph.add_node_with_list("Unsqueeze", y, (x.shape[0], columns, 1, 1), "axes", [2, 3], 13)


@generator
def add_activation(graph, x):
    since_opset = dict.fromkeys(("Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Elu", "Selu", "Softplus"), 7)
    since_opset |= {"Softsign": 7, "Abs": 7, "Neg": 7, "Sin": 7, "Erf": 9, "HardSwish": 14, "Mish": 18, "Gelu": 20}
    return graph.add_node(
        graph.random.choice([op for op in since_opset if since_opset[op] <= graph.opset]), [x], x.shape
    )


@generator
def add_silu(graph, x):
    return graph.add_node("Mul", [x, graph.add_node("Sigmoid", [x])], x.shape)


@generator
def add_prelu(graph, x):
    return graph.add_node("PRelu", [x, graph.get_weights([x.shape[1], 1, 1])], x.shape)


@generator
def add_clip(graph, x):
    if graph.opset < 11:
        return graph.add_node("Clip", [x], x.shape, min=-0.5, max=0.75)
    return graph.add_node("Clip", [x, *(graph.add_constant(bound, np.float32) for bound in (-0.5, 0.75))], x.shape)


@generator
def add_batch_normalization(graph, x):
    statistics = [graph.get_weights(x.shape[1:2]) for _ in range(3)]
    variance = graph.add_constant(graph.rng.uniform(0.5, 2, x.shape[1]), np.float32)
    return graph.add_node("BatchNormalization", [x, *statistics, variance], x.shape)


@generator
def add_arithmetic(graph, x):
    op = graph.random.choice(("Add", "Add", "Mul", "Sub", *(("Max", "Min", "Mean") if graph.opset >= 8 else ())))
    if graph.flip_coin():
        other = graph.find_value(lambda shape: all(a in (1, b) for a, b in zip(shape, x.shape, strict=True)))
    elif graph.flip_coin(0.2):
        other = graph.add_input(x.shape)
    else:
        other = graph.get_weights(graph.random.choice(((), (x.shape[1], 1, 1), x.shape[3:], x.shape)))
    return graph.add_node(op, graph.random.sample([x, other], 2), x.shape)


@generator
def add_decomposed_gelu(graph, x):
    """Add GELU with the factors of its last product in random order."""
    if graph.opset < 9:
        return add_silu(graph, x)
    erf = graph.add_node("Erf", [graph.add_node("Div", [x, graph.add_constant(2**0.5, np.float32)])])
    shifted = graph.add_node("Add", [erf, graph.add_constant(1, np.float32)])
    first, *others = graph.random.sample([x, shifted, graph.add_constant(0.5, np.float32)], 3)
    return graph.add_node("Mul", [first, graph.add_node("Mul", others)], x.shape)


@generator
def add_quotient(graph, x):
    """Add `other / (x ** 2 + 1) ** exponent`."""
    square = graph.add_node("Pow", [x, graph.add_constant(2, np.float32)])
    base = graph.add_node("Add", [square, graph.add_constant(1, np.float32)])
    divisor = graph.add_node("Pow", [base, graph.add_constant(graph.random.choice((0.5, 0.75, 3)), np.float32)])
    return graph.add_node("Div", [graph.find_value(x.shape.__eq__), divisor], x.shape)


@generator
def add_where(graph, x):
    """Add a Where whose condition is integer arithmetic on an input, so that no rounding error can change it."""
    if graph.opset < 9:
        return add_silu(graph, x)
    source = graph.add_input([size if graph.flip_coin(0.7) else 1 for size in x.shape])
    integers = graph.add_node("Cast", [source], to=graph.random.choice((TensorProto.INT32, TensorProto.INT64)))
    narrowed = graph.add_node("Cast", [integers], to=TensorProto.INT32)
    difference = graph.add_node("Sub", graph.random.sample([narrowed, graph.add_constant(1, np.int32)], 2))
    condition = graph.add_node(graph.random.choice(("Less", "Equal")), [difference, graph.add_constant(0, np.int32)])
    if graph.flip_coin():
        condition = graph.add_node("Not", [condition])
    other = graph.find_value(x.shape.__eq__) if graph.flip_coin() else graph.get_weights(x.shape[3:])
    return graph.add_node("Where", [condition, *graph.random.sample([x, other], 2)], x.shape)


@generator
def add_sum(graph, x):
    others = [graph.find_value(x.shape.__eq__) for _ in range(graph.random.randint(0, 3))]
    return graph.add_node("Sum", [x, *others], x.shape)


@generator
def add_softmax(graph, x):
    op = graph.random.choice(("Softmax", "LogSoftmax"))
    return graph.add_node(op, [x], x.shape, axis=graph.random.randrange(4))


@generator
def add_concat(graph, x):
    axis = graph.random.randrange(4)
    for _ in range(graph.random.randint(1, 2)):  # The second Concat is nested.
        rest = np.delete(x.shape, axis).tolist()
        parts = [x, graph.find_value(lambda shape, rest=rest: np.delete(shape, axis).tolist() == rest)]
        if graph.flip_coin(0.3):
            parts.append(graph.get_weights(x.shape))
        graph.random.shuffle(parts)
        shape = np.insert(rest, axis, sum(part.shape[axis] for part in parts)).tolist()
        x = graph.add_node("Concat", parts, shape, axis=axis)
    return x


@generator
def add_transpose(graph, x):
    perm = graph.random.sample(range(4), 4)
    return graph.add_node("Transpose", [x], [x.shape[axis] for axis in perm], perm=perm)


@generator
def add_reshape(graph, x):
    """Add `x.view(x.size(0), ...)` as PyTorch exports it."""
    sizes = graph.random.sample(x.shape[1:], 3)
    batch = graph.add_node("Gather", [graph.add_node("Shape", [x]), graph.add_constant(0, np.int64)])
    parts = [graph.add_node_with_list("Unsqueeze", batch, (1,), "axes", [0], 13), graph.add_constant([-1, *sizes[1:]])]
    return graph.add_node("Reshape", [x, graph.add_node("Concat", parts, axis=0)], (x.shape[0], *sizes))


@generator
def add_identity(graph, x):
    return graph.add_node(graph.random.choice(("Identity", "Dropout")), [x], x.shape)


@generator
def add_pad(graph, x):
    pads = [graph.random.choice((0, 0, 1)) for _ in range(8)]
    if graph.flip_coin():  # A convolution or a pool may absorb it.
        pads[:2] = pads[4:6] = 0, 0
    mode = graph.random.choice(("constant", "edge", "reflect" if min(x.shape) > 1 else "constant"))
    shape = (np.add(pads[:4], pads[4:]) + x.shape).tolist()
    return graph.add_node_with_list("Pad", x, shape, "pads", pads, 11, mode=mode)


@generator
def add_resize(graph, x):
    factors = graph.random.choices((1, 1.5, 2, 2), k=2)
    scales, shape = [1.0, 1.0, *map(float, factors)], (*x.shape[:2], *map(int, np.multiply(x.shape[2:], factors)))
    mode = graph.random.choice(("nearest", "linear", "cubic")[: 3 if graph.opset >= 11 else 2])
    if graph.opset < 9:
        return graph.add_node("Upsample", [x], shape, mode=mode, scales=scales)
    roi = [graph.add_constant([], np.float32)] if graph.opset >= 11 else []
    op = "Upsample" if graph.opset == 9 else "Resize"
    return graph.add_node(op, [x, *roi, graph.add_constant(scales, np.float32)], shape, mode=mode)


@generator
def add_slice(graph, x):
    if graph.opset < 10:
        return add_gather(graph, x)
    axis, step = graph.random.randrange(4), graph.random.choice((1, 2, -1, -2))
    start, end = graph.random.randrange(x.shape[axis]), 99 if step > 0 else -99
    shape = (*x.shape[:axis], len(range(x.shape[axis])[start:end:step]), *x.shape[axis + 1 :])
    return graph.add_node("Slice", [x, *(graph.add_constant([each]) for each in (start, end, axis, step))], shape)


@generator
def add_gather(graph, x):
    axis = graph.random.randrange(4)
    indices = graph.random.choices(range(x.shape[axis]), k=graph.random.randint(1, 4))
    shape = (*x.shape[:axis], len(indices), *x.shape[axis + 1 :])
    return graph.add_node("Gather", [x, graph.add_constant(indices)], shape, axis=axis)


@generator
def add_tile(graph, x):
    repeats = graph.random.choices((1, 1, 2), k=4)
    return graph.add_node("Tile", [x, graph.add_constant(repeats)], np.multiply(x.shape, repeats).tolist())


@generator
def add_block_rearrangement(graph, x):
    batch, channels, height, width = x.shape
    if height % 2 == width % 2 == 0:
        return graph.add_node("SpaceToDepth", [x], (batch, 4 * channels, height // 2, width // 2), blocksize=2)
    y = graph.add_node("Conv", [x, graph.get_weights([8, channels, 1, 1])])
    attributes = {"mode": graph.random.choice(("DCR", "CRD"))} if graph.opset >= 11 else {}
    return graph.add_node("DepthToSpace", [y], (batch, 2, 2 * height, 2 * width), blocksize=2, **attributes)


def add_round_trip(graph, value, scale):
    """Add a QuantizeLinear and its DequantizeLinear."""
    zero = graph.add_constant(graph.random.choice((0, 3, 100)), graph.random.choice((np.int8, np.uint8)))
    parameters = [graph.add_constant(scale, np.float32), zero]
    quantized = graph.add_node("QuantizeLinear", [value, *parameters])
    return graph.add_node("DequantizeLinear", [quantized, *parameters], value.shape)


@generator
def add_quantized_operator(graph, x):
    """Add a QDQ operator without weights. Its scales are powers of two, so that its arithmetic is exact."""
    if graph.opset < 10:
        return add_identity(graph, x)
    other = graph.find_value(x.shape.__eq__)
    a, b = add_round_trip(graph, x, 2**-3), add_round_trip(graph, other, 2**-4)
    op = graph.random.choice(("Add", "Sub", "Mul", "Concat", "MaxPool", "view"))
    if op == "Concat":
        y = graph.add_node(op, [a, b], (x.shape[0], 2 * x.shape[1], *x.shape[2:]), axis=1)
    elif op == "MaxPool":
        attributes, spatial = generate_window(graph, x)
        y = graph.add_node(op, [a], (*x.shape[:2], *spatial), **attributes)
    elif op == "view":
        y = graph.random.choice((add_transpose, add_reshape, add_pad))(graph, a)
    else:
        y = graph.add_node(op, [a, b], x.shape)
    return add_round_trip(graph, y, 2**-3) if graph.flip_coin(0.8) else y


@generator
def add_dynamically_quantized_conv(graph, x):
    if graph.opset < 11:
        return add_conv(graph, x)
    integers = graph.add_node("DynamicQuantizeLinear", [x])
    scale, zero_point = (Value(f"{integers.name}_{suffix}", ()) for suffix in ("scale", "zero_point"))
    graph.nodes[-1].output.extend([scale.name, zero_point.name])
    attributes, spatial = generate_window(graph, x)
    weights = graph.add_constant(graph.rng.integers(0, 8, (3, x.shape[1], *attributes["kernel_shape"])), np.uint8)
    sums = graph.add_node("ConvInteger", [integers, weights, zero_point, graph.add_constant(4, np.uint8)], **attributes)
    reals = graph.add_node("Cast", [sums], to=TensorProto.FLOAT)
    return graph.add_node("Mul", [reals, scale], (x.shape[0], 3, *spatial))


@generator
def add_quantized_conv(graph, x):
    """Add a QDQ convolution. Its scales are powers of two, so that its float and integer forms round alike."""
    if graph.opset < 10:
        return add_conv(graph, x)

    def add_dequantized_constant(shape, dtype, scale):
        integers = graph.add_constant(graph.rng.integers(-30, 30, shape), dtype)
        return graph.add_node("DequantizeLinear", [integers, graph.add_constant(scale, np.float32)])

    attributes, spatial = generate_window(graph, x)
    channels = graph.random.randint(1, 4)
    weights = add_dequantized_constant((channels, x.shape[1], *attributes["kernel_shape"]), np.int8, 2**-6)
    is_requantized = graph.flip_coin()
    bias_scale = 2**-9 if is_requantized else graph.random.choice((2**-9, 2**-12))
    inputs = [add_round_trip(graph, x, 2**-3), weights, add_dequantized_constant([channels], np.int32, bias_scale)]
    y = graph.add_node("Conv", inputs, (x.shape[0], channels, *spatial), **attributes)
    if graph.flip_coin():
        y = add_clip(graph, y)
    return add_round_trip(graph, y, 2**-4) if is_requantized else y
