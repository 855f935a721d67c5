"""Constant folding at the model's opset, under limits on size and work.

A node's cost is estimated from its inferred shapes before it is evaluated. An operator with no estimate, such as Loop,
is never folded. The limits apply to the sum over a graph, and grow with the constants that the model stores.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from clselect.frontends.onnx.definitions import NodeDefinition, Scope
from clselect.frontends.onnx.inference import make_node_proto
from clselect_runtime.type_aliases import HostArray

BASE_BYTE_LIMIT = 2**30
BYTES_PER_STORED_BYTE = 32
BASE_WORK_LIMIT = 2**26
"""One unit of work is one element that numpy reads or writes."""
WORK_PER_STORED_BYTE = 64

METADATA_OPS = frozenset({"Shape", "Size"})
"""The operators that depend on the shape of their input, and not on its values."""

_RESHAPE_OPS = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
_SOFTMAX_OPS = frozenset({"Hardmax", "LogSoftmax", "Softmax"})
_MATMUL_OPS = frozenset({"Gemm", "MatMul", "MatMulInteger"})
_DATA_DEPENDENT_OPS = frozenset({"Compress", "NonZero", "Unique"})
_VECTORIZED_OPS = _RESHAPE_OPS | _SOFTMAX_OPS | _MATMUL_OPS | {
    "Abs", "Acos", "Acosh", "Add", "And", "ArgMax", "ArgMin", "Asin", "Asinh", "Atan", "Atanh", "BitShift",
    "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "BlackmanWindow", "Cast", "CastLike", "Ceil", "Celu", "Clip",
    "Concat", "Constant", "Cos", "Cosh", "CumSum", "DepthToSpace", "DequantizeLinear", "Div", "DynamicQuantizeLinear",
    "Elu", "Equal", "Exp", "Expand", "EyeLike", "Floor", "Gather", "GlobalAveragePool", "Greater", "GreaterOrEqual",
    "HammingWindow", "HannWindow", "HardSigmoid", "HardSwish", "InstanceNormalization", "IsInf", "IsNaN",
    "LayerNormalization", "LeakyRelu", "Less", "LessOrEqual", "Log", "Max", "Mean", "Min", "Mod", "Mul", "Neg", "Not",
    "OneHot", "Or", "Pad", "Pow", "PRelu", "QuantizeLinear", "Range", "Reciprocal", "ReduceL1", "ReduceL2",
    "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum",
    "ReduceSumSquare", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh", "Slice", "Softplus",
    "Softsign", "SpaceToDepth", "Split", "Sqrt", "Sub", "Sum", "Swish", "Tan", "Tanh", "ThresholdedRelu", "Tile",
    "Transpose", "Trilu", "Where", "Xor",
}  # fmt: skip
# onnx evaluates these with a Python loop over elements, or with a sort.
_SCALAR_OPS = _DATA_DEPENDENT_OPS | {
    "Einsum", "Erf", "GatherElements", "GatherND", "Gelu", "ScatterElements", "ScatterND", "TopK",
}  # fmt: skip
_SCALAR_WORK_FACTOR = 32
_MULTIPLICATIONS_PER_WORK_UNIT = 16
# onnx implements these only from a later version, which extends the earlier ones.
_MIN_EVALUATOR_OPSET = {"DequantizeLinear": 19, "QuantizeLinear": 19}


def is_foldable(op: str) -> bool:
    """Return whether a node of `op` is evaluated on the host when its inputs are constants."""
    return op in _VECTORIZED_OPS or op in _SCALAR_OPS or op == "ConstantOfShape"


def evaluate_metadata(node: NodeDefinition, scope: Scope) -> NDArray[np.int64]:
    """Return the output of a Shape or a Size node."""
    shape = scope.types[node.inputs[0]].shape
    if node.op == "Size":
        return np.array(prod(shape), np.int64)
    return np.array(shape[node.attributes.get("start") : node.attributes.get("end")], np.int64)


class ConstantFolder:
    """Evaluates the nodes of one graph whose inputs are constants, until a limit is reached."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        # An array with zero strides is a placeholder for a parameter, and stores nothing.
        stored_bytes = sum(array.nbytes for array in scope.constants.values() if any(array.strides))
        self._remaining_bytes = BASE_BYTE_LIMIT + BYTES_PER_STORED_BYTE * stored_bytes
        self._remaining_work = BASE_WORK_LIMIT + WORK_PER_STORED_BYTE * stored_bytes

    def fold_node(self, node: NodeDefinition, schema: onnx.defs.OpSchema) -> dict[str, HostArray]:
        """Return the outputs of `node` by name. Raise ValueError, with the reason, if it cannot be folded."""
        byte_count, work = self._estimate_cost(node)
        if byte_count > self._remaining_bytes:
            raise ValueError(f"it needs {byte_count} bytes, and {self._remaining_bytes} remain under the size limit")
        if work > self._remaining_work:
            raise ValueError(f"it needs {work} operations, and {self._remaining_work} remain under the work limit")
        self._remaining_bytes -= byte_count
        self._remaining_work -= work
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                arrays = self._evaluate(node, schema)
        except Exception as error:  # onnx's evaluator has no exception type of its own.
            raise ValueError(f"its evaluation failed: {' '.join(str(error).split())[:200]}") from None
        if len(arrays) < len(node.outputs):
            raise ValueError(f"it evaluates to {len(arrays)} outputs, expected {len(node.outputs)}")
        outputs = {name: np.asarray(array) for name, array in zip(node.outputs, arrays, strict=False) if name}
        for name, array in outputs.items():
            if expected := self._scope.types.get(name):
                if array.shape != expected.shape:
                    raise ValueError(f"it evaluates to shape {array.shape}, expected {expected.shape}")
                outputs[name] = array.astype(expected.dtype, copy=False)
        return outputs

    def _estimate_cost(self, node: NodeDefinition) -> tuple[int, int]:
        """Return upper bounds on the bytes of the outputs and on the work."""
        types = self._scope.types
        if not is_foldable(node.op):
            raise ValueError("it is not among the operators that are folded")
        input_sizes = [_get_size_bound(types[name].shape) for name in node.input_names]
        outputs = [name for name in node.outputs if name]
        if any(types[name].dtype == "object" for name in (*node.input_names, *outputs) if name in types):
            raise ValueError("strings are not folded")
        if node.op in _DATA_DEPENDENT_OPS:
            output_size = input_sizes[0] * max(len(types[node.inputs[0]].shape), len(outputs))
            byte_count = output_size * np.dtype(np.int64).itemsize
        elif all(name in types for name in outputs):
            output_size = sum(_get_size_bound(types[name].shape) for name in outputs)
            byte_count = sum(prod(types[name].shape) * np.dtype(types[name].dtype).itemsize for name in outputs)
        else:
            raise ValueError("its output shape cannot be inferred")
        if node.op == "ConstantOfShape":  # The result is a broadcast view.
            return byte_count, 0
        work = sum(input_sizes) + output_size
        if node.op in _MATMUL_OPS:
            shape = types[node.inputs[0]].shape
            depth = shape[0] if node.attributes.get("transA") else shape[-1]
            work += output_size * depth // _MULTIPLICATIONS_PER_WORK_UNIT
        elif node.op in ("Max", "Mean", "Min", "Sum"):
            work += output_size * (len(input_sizes) - 1)
        elif node.op == "Pad":  # The evaluator may pad before it crops.
            pads = self._scope.constants[node.inputs[1]] if node.get_input(1) else node.attributes["pads"]
            if min(pads, default=0) < 0:
                work += _get_size_bound([size + 2 * max(0, int(max(pads))) for size in types[node.inputs[0]].shape])
        elif node.op == "Resize":  # The evaluator resizes one axis at a time.
            work += _get_size_bound(list(map(max, types[node.inputs[0]].shape, types[outputs[0]].shape)))
        elif node.op == "Einsum":
            return byte_count, work + prod(input_sizes)
        return byte_count, work * (_SCALAR_WORK_FACTOR if node.op in _SCALAR_OPS else 1)

    def _evaluate(self, node: NodeDefinition, schema: onnx.defs.OpSchema) -> Sequence[Any]:
        scope = self._scope
        inputs = {name: scope.constants[name] for name in node.input_names}
        if node.op == "ConstantOfShape":
            value = node.attributes.get("value", np.zeros(1, np.float32))
            return [np.broadcast_to(value.reshape(()), scope.types[node.outputs[0]].shape)]
        if node.op in _RESHAPE_OPS:
            return [inputs[node.inputs[0]].reshape(scope.types[node.outputs[0]].shape)]
        if node.op in _SOFTMAX_OPS and scope.opset < 13:
            # These versions flatten the input to a matrix at `axis`, which onnx's evaluator omits.
            x, axis = inputs[node.inputs[0]], node.attributes.get("axis", 1)
            matrix = x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))
            proto = make_node_proto(replace(node, attributes={"axis": 1}), schema)
            return [_run_evaluator(proto, {node.inputs[0]: matrix}, 13)[0].reshape(x.shape)]
        opset = max(scope.opset, _MIN_EVALUATOR_OPSET.get(node.op, 1))
        return _run_evaluator(make_node_proto(node, schema), inputs, opset)


def _get_size_bound(shape: Sequence[int]) -> int:
    """Return the element count without the empty axes, since an empty tensor's temporaries need not be empty."""
    return prod(max(size, 1) for size in shape)


def _run_evaluator(proto: onnx.NodeProto, inputs: dict[str, HostArray], opset: int) -> list[Any]:
    from onnx.reference import ReferenceEvaluator  # It is slow to import, and most models have nothing to fold.

    # The evaluator ignores `opsets` for a NodeProto, so the node is wrapped in a graph.
    input_infos = [helper.make_empty_tensor_value_info(name) for name in inputs]
    output_infos = [helper.make_empty_tensor_value_info(name) for name in proto.output if name]
    graph = helper.make_graph([proto], "fold", input_infos, output_infos)
    arrays = iter(ReferenceEvaluator(graph, opsets={"": opset}).run(None, inputs))
    return [next(arrays) if name else None for name in proto.output]
