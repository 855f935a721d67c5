"""Picks and runs OpenCL kernels for convolution, GEMM, im2col and pooling. Every kernel is a plugin."""

from clselect.core.activations import ACTIVATIONS, Clamp, LeakyReLU, PReLU
from clselect.core.array_quantization import Quantized, dequantize, quantize
from clselect.core.dispatch import Buffer, DispatchData, SubLayer, pack
from clselect.core.key import ParamsKey
from clselect.core.layer import Layer
from clselect.core.onnx_node import OnnxNode
from clselect.core.operand import Operand
from clselect.core.operator import Operator
from clselect.core.post_ops import PostOp
from clselect.core.quantization import Affine, Calibrated, FixedPoint
from clselect.core.settings import configure
from clselect.core.windowed import Windowed
from clselect.execution.functional import FunctionOptions
from clselect.execution.plan import Plan, plan
from clselect.frontends.onnx import load_onnx
from clselect.graph.benchmark import NetworkBench
from clselect.graph.network import Network, UnsupportedError
from clselect.ops.conv import Conv, conv
from clselect.ops.conv_backward_weights import ConvBackwardWeights, conv_backward_weights
from clselect.ops.conv_transpose import ConvTranspose, conv_backward_data, conv_transpose
from clselect.ops.correlate import Correlate, correlate
from clselect.ops.cumulative_sum import CumulativeSum
from clselect.ops.elementwise import Elementwise
from clselect.ops.gather import Gather
from clselect.ops.gemm import Gemm, gemm
from clselect.ops.im2col import Im2Col, im2col
from clselect.ops.local_response_norm import LocalResponseNorm
from clselect.ops.normalization import Normalization
from clselect.ops.pool import AvgPool, MaxPool, Pool, avg_pool, max_pool
from clselect.ops.reduce import Reduce
from clselect.ops.resize import Resize
from clselect.ops.softmax import Softmax
from clselect.plugin.hookspecs import REFERENCE_PRIORITY, hookimpl
from clselect.plugin.kernel_registry import Kernel, kernels, register, unregister
from clselect.plugin.layer_files import load_layers
from clselect.plugin.operator_registry import list_operators, register_operator, unregister_operator
from clselect.plugin.registry import PluginWarning
from clselect.selection.explanation import Candidate, Explanation
from clselect.selection.selector import Selection, explain, select
from clselect.selection.tuning_store import StoreWarning
from clselect.tuning.bench_report import Bench
from clselect.tuning.benchmark import bench
from clselect.tuning.comparison import Comparison, compare_kernels
from clselect.tuning.device_limits import DeviceLimits, measure_device_limits
from clselect.tuning.export import export_tuning, import_tuning
from clselect.tuning.multi_layer_tuner import TuningSummary, tune_layers
from clselect.tuning.roofline import Roofline
from clselect.tuning.tuner import Tuning, tune
from clselect_runtime.build_info import BuildInfo
from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.devices import device_info, devices, empty_cache, profiles
from clselect_runtime.dtypes import DTYPES, DType
from clselect_runtime.errors import DeviceError, Error, NoKernelError, PluginError
from clselect_runtime.jit_constants import make_index_map, pad_to_three_axes
from clselect_runtime.launch import Launch, launch_items, with_offsets
from clselect_runtime.padding import PADDING_MODES
from clselect_runtime.reorder.launches import copy_launch
from clselect_runtime.tensor import Tensor, TensorDevice
from clselect_runtime.tensor_creation import empty, to_device
from clselect_runtime.tensor_spec import (
    LAYOUTS,
    TensorSpec,
    ceil_div,
    round_down_to_power_of_two,
    round_up,
    round_up_to_power_of_two,
)
from clselect_runtime.trace import Trace, TraceEvent
from clselect_runtime.trace_recording import record_trace
from clselect_runtime.type_aliases import Define, Defines

__all__ = [
    "ACTIVATIONS",
    "DTYPES",
    "LAYOUTS",
    "PADDING_MODES",
    "REFERENCE_PRIORITY",
    "Affine",
    "AvgPool",
    "Bench",
    "Buffer",
    "BuildInfo",
    "Calibrated",
    "Candidate",
    "Clamp",
    "Comparison",
    "Conv",
    "ConvBackwardWeights",
    "ConvTranspose",
    "Correlate",
    "CumulativeSum",
    "DType",
    "Define",
    "Defines",
    "DeviceError",
    "DeviceInfo",
    "DeviceLimits",
    "DispatchData",
    "Elementwise",
    "Error",
    "Explanation",
    "FixedPoint",
    "FunctionOptions",
    "Gather",
    "Gemm",
    "Im2Col",
    "Kernel",
    "Launch",
    "Layer",
    "LeakyReLU",
    "LocalResponseNorm",
    "MaxPool",
    "Network",
    "NetworkBench",
    "NoKernelError",
    "Normalization",
    "OnnxNode",
    "Operand",
    "Operator",
    "PReLU",
    "ParamsKey",
    "Plan",
    "PluginError",
    "PluginWarning",
    "Pool",
    "PostOp",
    "Quantized",
    "Reduce",
    "Resize",
    "Roofline",
    "Selection",
    "Softmax",
    "StoreWarning",
    "SubLayer",
    "Tensor",
    "TensorDevice",
    "TensorSpec",
    "Trace",
    "TraceEvent",
    "Tuning",
    "TuningSummary",
    "UnsupportedError",
    "Windowed",
    "avg_pool",
    "bench",
    "ceil_div",
    "compare_kernels",
    "configure",
    "conv",
    "conv_backward_data",
    "conv_backward_weights",
    "conv_transpose",
    "copy_launch",
    "correlate",
    "dequantize",
    "device_info",
    "devices",
    "empty",
    "empty_cache",
    "explain",
    "export_tuning",
    "gemm",
    "hookimpl",
    "im2col",
    "import_tuning",
    "kernels",
    "launch_items",
    "list_operators",
    "load_layers",
    "load_onnx",
    "make_index_map",
    "max_pool",
    "measure_device_limits",
    "pack",
    "pad_to_three_axes",
    "plan",
    "profiles",
    "quantize",
    "record_trace",
    "register",
    "register_operator",
    "round_down_to_power_of_two",
    "round_up",
    "round_up_to_power_of_two",
    "select",
    "to_device",
    "tune",
    "tune_layers",
    "unregister",
    "unregister_operator",
    "with_offsets",
]
