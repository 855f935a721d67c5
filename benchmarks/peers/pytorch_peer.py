"""PyTorch: cuDNN and cuBLAS on a GPU, oneDNN and MKL on a CPU. TF32 is enabled only for precision="fast"."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle

import numpy as np
import torch
import torch.nn.functional as F

import clselect as cs

from ..timing import COLD_CACHE_BYTES, COMPUTE_BOUND_LAYERS, BenchmarkConfig, measure_wall_seconds
from . import Operands, Variant

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_TARGET_GRAPH_SECONDS = 0.004
_MAX_CALLS_PER_GRAPH = 100
_ENQUEUE_DELAY_CYCLES = 200_000

LayerFunction = Callable[[torch.Tensor], torch.Tensor]
BoundCall = Callable[[], torch.Tensor]


def describe_peer(config: BenchmarkConfig) -> str:
    torch.set_num_threads(config.thread_count if config.device_kind == "cpu" else 1)
    torch.set_grad_enabled(False)
    if config.device_kind == "cpu":
        return f"PyTorch {torch.__version__}, {config.thread_count} threads"
    torch.backends.cudnn.benchmark = True
    return f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}, on {torch.cuda.get_device_name()}"


def generate_variants(layer: cs.Layer, operands: Operands, config: BenchmarkConfig) -> Iterator[Variant]:
    if not layer.is_float:
        return
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = layer.precision == "fast"
    device = "cpu" if config.device_kind == "cpu" else "cuda"
    tensors = {name: _convert_array(array).to(device) for name, array in operands.items()}
    layouts = ("NCHW",) if isinstance(layer, cs.Gemm) else config.layouts
    for layout in layouts:
        converted = {name: _convert_layout(tensor, layout) for name, tensor in tensors.items()}
        for label, function in _make_functions(layer, converted, config).items():
            call = _bind_input(function, converted["x"], layer, config)
            timer = _make_timer(call, config)
            yield Variant(f"{label} {layout}", partial(_compute_output, call), timer, omits_epilogue=label == "bare")


def _convert_array(array: np.ndarray) -> torch.Tensor:
    if array.dtype.name == "bfloat16":  # torch.from_numpy does not accept the types of ml_dtypes.
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _convert_layout(tensor: torch.Tensor, layout: str) -> torch.Tensor:
    if layout == "NHWC" and tensor.ndim > 3:
        return tensor.contiguous(memory_format=_CHANNELS_LAST[tensor.ndim])
    return tensor


def _get_layout(tensor: torch.Tensor) -> str:
    return "NCHW" if tensor.is_contiguous() else "NHWC"


def _compute_output(call: BoundCall) -> np.ndarray:
    y = call().cpu()
    return (y.float() if y.dtype == torch.bfloat16 else y).numpy()


def _bind_input(function: LayerFunction, x: torch.Tensor, layer: cs.Layer, config: BenchmarkConfig) -> BoundCall:
    """Return a call of `function` on `x`, including the transfers that `config.interface` requires."""
    if config.interface.startswith("numpy"):
        host_x = x.cpu()
        device = x.device
        return lambda: function(host_x.to(device)).cpu()
    if x.is_cuda and not isinstance(layer, COMPUTE_BOUND_LAYERS):
        # A memory-bound layer cycles through enough inputs to miss every cache.
        inputs = cycle([x.clone() for _ in range(cs.ceil_div(COLD_CACHE_BYTES, x.nbytes))])
        return lambda: function(next(inputs))
    return partial(function, x)


def _make_functions(
    layer: cs.Layer, tensors: dict[str, torch.Tensor], config: BenchmarkConfig
) -> dict[str, LayerFunction]:
    """Return PyTorch's implementations of `layer`, by label."""
    if isinstance(layer, cs.Gemm):
        b = tensors["w"].T if layer.trans_b else tensors["w"]
        return {"matmul": lambda a: (a.T if layer.trans_a else a) @ b}
    padding = tuple(pad_begin for pad_begin, _ in layer.padding)
    if isinstance(layer, cs.Im2Col):
        return {"unfold": lambda x: F.unfold(x, layer.window, layer.dilation, padding, layer.stride).transpose(1, 2)}
    if isinstance(layer, cs.MaxPool):
        max_pool = getattr(F, f"max_pool{layer.rank}d")
        if layer.indices:
            return {"pool": lambda x: max_pool(x, layer.window, layer.stride, padding, return_indices=True)[0]}
        return {"pool": lambda x: max_pool(x, layer.window, layer.stride, padding)}
    if isinstance(layer, cs.AvgPool):
        avg_pool = getattr(F, f"avg_pool{layer.rank}d")
        functions = {"pool": lambda x: avg_pool(x, layer.window, layer.stride, padding, count_include_pad=False)}
        if layer.is_global:
            functions["mean"] = lambda x: x.mean(tuple(range(2, x.ndim)), keepdim=True)
        return functions
    if isinstance(layer, cs.ConvTranspose):
        return _make_conv_transpose_functions(layer, tensors, padding)
    if isinstance(layer, cs.ConvBackwardWeights):
        return _make_weight_gradient_functions(layer, tensors, padding)
    return _make_conv_functions(layer, tensors, padding, config)


def _make_conv_transpose_functions(
    layer: cs.ConvTranspose, tensors: dict[str, torch.Tensor], padding: tuple[int, ...]
) -> dict[str, LayerFunction]:
    conv_transpose = getattr(F, f"conv_transpose{layer.rank}d")
    w = tensors["w"]
    geometry = (layer.stride, padding, layer.output_padding, layer.groups, layer.dilation)
    functions = {"bare": lambda x: conv_transpose(x, w, None, *geometry)}
    if not layer.bias:  # The layer is a gradient, for which autograd calls another operator.
        forward_input = _convert_layout(w.new_empty(layer.output), _get_layout(tensors["x"]))
        functions["backward"] = lambda grad_y: _run_conv_backward(layer, grad_y, forward_input, w, padding, 0)
    return functions


def _make_weight_gradient_functions(
    layer: cs.ConvBackwardWeights, tensors: dict[str, torch.Tensor], padding: tuple[int, ...]
) -> dict[str, LayerFunction]:
    w = _convert_layout(tensors["x"].new_empty(layer.weights), _get_layout(tensors["x"]))
    return {"backward": lambda x: _run_conv_backward(layer, tensors["grad_y"], x, w, padding, 1)}


def _run_conv_backward(
    layer: cs.Windowed, grad_y: torch.Tensor, x: torch.Tensor, w: torch.Tensor, padding: tuple[int, ...], index: int
) -> torch.Tensor:
    """Return the gradient of `x` if `index` is 0, and that of `w` if it is 1."""
    geometry = (layer.stride, padding, layer.dilation, False, (0,) * layer.rank, layer.groups)
    return torch.ops.aten.convolution_backward(grad_y, x, w, None, *geometry, (index == 0, index == 1, False))[index]


def _make_conv_functions(
    layer: cs.Conv, tensors: dict[str, torch.Tensor], padding: tuple[int, ...], config: BenchmarkConfig
) -> dict[str, LayerFunction]:
    w = tensors["w"]
    bias = tensors["bias"]
    geometry = (layer.stride, padding, layer.dilation, layer.groups)
    conv = getattr(F, f"conv{layer.rank}d")
    if config.interface == "wall":
        return {"eager": lambda x: conv(x, w, bias, *geometry).relu_()}
    functions = {"bare": lambda x: conv(x, w, None, *geometry)}
    if config.device_kind == "gpu":
        functions["fused"] = lambda x: torch.cudnn_convolution_relu(x, w, bias, *geometry)
    elif config.interface == "device" and layer.dtype == "float32" and not tensors["x"].is_contiguous():
        onednn_geometry = (padding, layer.stride, layer.dilation, layer.groups)
        packed_w = torch.ops.mkldnn._reorder_convolution_weight(w, *onednn_geometry, layer.input)
        functions["packed"] = lambda x: torch.ops.mkldnn._convolution_pointwise(
            x, packed_w, bias, *onednn_geometry, "relu", [], ""
        )
    return functions


def _make_timer(call: BoundCall, config: BenchmarkConfig) -> Callable[[], float]:
    """Return a function that measures one call: its wall time, or its device time within a CUDA graph."""
    if config.device_kind == "cpu":
        return partial(measure_wall_seconds, call)
    if config.interface not in ("device", "function"):
        return partial(measure_wall_seconds, call, torch.cuda.synchronize)
    call()  # The first call runs cuDNN's algorithm search.
    call_count = min(max(int(_TARGET_GRAPH_SECONDS / _measure_device_seconds(call)), 1), _MAX_CALLS_PER_GRAPH)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(call_count):
            call()
    graph.replay()
    return lambda: _measure_device_seconds(graph.replay) / call_count


def _measure_device_seconds(call: Callable[[], object]) -> float:
    start = torch.cuda.Event(enable_timing=True)
    end = torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(_ENQUEUE_DELAY_CYCLES)  # Keeps the device busy while the host enqueues.
    start.record()
    call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3
