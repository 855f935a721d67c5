"""The implementation of one-call functions: describe the arguments as a layer, and run a cached plan of it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypedDict

from numpy.typing import DTypeLike

from clselect.core.activations import Activation
from clselect.core.dispatch import Config
from clselect.core.layer import RESIDUAL, Layer
from clselect.core.post_ops import PostOp
from clselect.core.quantization import Quantization
from clselect.core.shape_options import Options
from clselect.core.windowed import Windowed
from clselect.execution.arrays import (
    AnyArray,
    ArrayInput,
    ArrayResult,
    OutputArrays,
    convert_to_array,
    describe_array,
    is_device_array,
    resolve_device,
)
from clselect.execution.plan import Plan, build_plan
from clselect.selection.configs import format_config
from clselect.selection.context import SelectionContext, capture_context
from clselect.selection.plugin_sources import has_changed_source
from clselect.selection.tuning_lookup import read_tuned_sources
from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.devices import DeviceLike
from clselect_runtime.dtypes import is_float_dtype, parse_dtype
from clselect_runtime.log import LOGGER
from clselect_runtime.tensor import Tensor
from clselect_runtime.tensor_spec import TensorSpec, parse_layout, parse_storage

if TYPE_CHECKING:
    from clselect_runtime.driver.device import Device

PerAxis: TypeAlias = int | Sequence[int]
"""One number for all spatial axes, or one for each."""
PaddingLike: TypeAlias = int | str | Sequence[int | Sequence[int]]
"""One number, a number or a (before, after) pair for each spatial axis, "same", "same_lower" or "valid"."""

_LAYER_ONLY_OPTIONS = frozenset({"dtype", "weight_dtype", "input", "weights", "views", "constant_b", "op"})
_SELF_KEYING_TYPES = frozenset({int, str, type(None), TensorSpec})


class FunctionOptions(TypedDict, total=False):
    """The options that one-call functions share, each where it has a meaning.

    Attributes:
        layout: The layout of a numpy or pyopencl input. A Tensor has its own.
        out_layout: The result's layout. The default is the input's.
        out_storage: The result's storage.
        activation: A name such as "relu", or a LeakyReLU, PReLU or Clamp.
        residual: An array of the result's shape, which is added before the activation.
        post_ops: Scalar functions that are applied after the activation.
        quant: The quantization scheme of an integer input.
        out_dtype: The result's element type.
        precision: "exact", or "fast" to allow TF32 and Winograd.
        out: The array to write. It may be a view, and may overlap an input.
        kernel: The name of a kernel to force.
        config: A config to force, as a report prints it. Without `kernel`, it applies to the selected kernel.
        device: The device. The default is that of the operands, or else the default device.
    """

    layout: str | None
    out_layout: str | None
    out_storage: str | None
    activation: Activation | None
    residual: ArrayInput | None
    post_ops: Sequence[PostOp | str]
    quant: Quantization | None
    out_dtype: DTypeLike | None
    precision: str
    out: OutputArrays
    kernel: str | None
    config: Config
    device: DeviceLike


def merge_options(shared_options: FunctionOptions, **own_options: object) -> Options:
    """Return a function's options as one dict. Raise TypeError for an option that only a layer takes."""
    if layer_only := _LAYER_ONLY_OPTIONS.intersection(shared_options):
        raise TypeError(
            f"{min(layer_only)}= is for layers, and a function reads it from its arrays: cast those, or see out_dtype="
        )
    return {**shared_options, **own_options}


def get_weight_dtype(weights: AnyArray, x: AnyArray) -> str | None:
    """Return the `weight_dtype` option for `weights`. It is None if they are converted to the float type of `x`."""
    if is_float_dtype(weights.dtype):
        return None if is_float_dtype(x.dtype) else "float32"
    if weights.dtype.itemsize > 2:
        raise TypeError(
            f"the weights are {weights.dtype.name}: cast them, to the input's type for floats or else to int8"
        )
    return parse_dtype(weights.dtype)


def run_windowed_layer(
    layer_type: Callable[..., Windowed], x: ArrayInput, options: Options, **other_operands: ArrayInput | None
) -> ArrayResult:
    """Call `run_layer` with the options `input` and `layout` taken from `x`."""
    x = convert_to_array(x, "x")
    layout = options.pop("layout", None)
    if isinstance(x, Tensor) and layout is not None and parse_layout(layout) != x.layout:
        raise ValueError(
            f"layout={layout!r}, but the Tensor x is in layout {x.layout}; convert it with .to(layout=...)"
        )
    options["input"] = describe_array(x, layout or "NCHW", "x")
    return run_layer(layer_type, {"x": x, **other_operands}, options)


def adopt_output_layout(options: Options) -> Options:
    """Set `out_layout` and `out_storage` from a Tensor `out`, unless `out_layout` is given. Return `options`."""
    out = options.get("out")
    if isinstance(out, Tensor) and options.get("out_layout") is None:
        if (out_storage := options.get("out_storage")) is not None and parse_storage(out_storage) != out.storage:
            raise ValueError(f"out_storage must match the Tensor out, which has {out.storage}, got {out_storage!r}")
        options.update(out_layout=out.layout, out_storage=out.storage)
    return options


def run_layer(
    layer_type: Callable[..., Layer], operands: dict[str, ArrayInput | None], options: Options
) -> ArrayResult:
    """Run a cached plan that holds no constants.

    Args:
        layer_type: The operator's layer class, or a function that returns a layer for the options.
        operands: The arrays by operand name, starting with the first input. None stands for an absent one.
        options: The layer's options, and those of FunctionOptions. The dict is modified.
    """
    out, forced, config = options.pop("out", None), options.pop("kernel", None), options.pop("config", None)
    if forced is not None and not isinstance(forced, str):
        raise TypeError(f"kernel must be a kernel's name, got {forced!r}")
    operands[RESIDUAL] = options.get("residual")
    options["residual"] = operands[RESIDUAL] is not None
    requested_device: DeviceLike = options.pop("device", None)
    device = resolve_device(requested_device, *operands.values(), out)
    context = capture_context(requested_device if isinstance(requested_device, DeviceInfo) else device.info)

    views = {}
    for name, value in (*operands.items(), ("out", out)):
        if is_device_array(value) and (spec := describe_array(value, "NCHW", name)).is_view:
            views[name] = spec
    config_key = None if config is None else format_config(config)
    key = (layer_type, context, forced, config_key, _make_cache_key(options), *views.items())
    cached: Plan | None = device.plans.get(key)
    if cached is None or (cached.plugin_sources and has_changed_source(cached.plugin_sources)):
        layer = _apply_views(layer_type(**options), views)
        LOGGER.info("plan cache miss for %s of shape %s", layer.op, layer.primary_input.spec.shape)
        cached = _build_cached_plan(layer, device, context, forced, config)
        device.plans.put(key, cached)
    specs = cached.layer.operands
    present = {name: value for name, value in operands.items() if value is not None and name in specs}
    return cached.run_operands(present, out)


def _build_cached_plan(
    layer: Layer, device: "Device", context: SelectionContext, forced: str | None, config: Config
) -> Plan:
    """Build a plan whose `plugin_sources` has every source file that its selection depends on."""
    plan = build_plan(layer, device, context, forced, {}, config=config)
    if forced is None:
        plan.plugin_sources |= read_tuned_sources(layer, context)
        for kernel in context.list_kernels(layer.op):
            if failure := context.find_build_failure(kernel, layer):
                plan.plugin_sources |= failure.sources
    return plan


def _apply_views(layer: Layer, views: Mapping[str, TensorSpec]) -> Layer:
    """Return `layer` with the views that can describe its operands. The plan copies or rejects the others."""
    usable = {}
    for name, view in views.items():
        operand = layer.primary_output if name == "out" else layer.operands_by_name.get(name)
        if operand is None or operand is layer.primary_input or not operand.accepts_view:
            continue
        spec = operand.spec
        has_same_elements = (view.shape, view.dtype, view.block) == (spec.shape, spec.dtype, spec.block)
        if has_same_elements and view.layout in (spec.layout, "NCHW"):
            usable[operand.name] = view
    return layer.with_views(**usable)


def _make_cache_key(value: object) -> Hashable:
    """Return options as a hashable key that includes their types, since 1.0 and True equal 1 but are not strides."""
    if type(value) in _SELF_KEYING_TYPES:
        return value
    if isinstance(value, dict):
        return tuple(value), _make_cache_key(tuple(value.values()))
    if isinstance(value, (list, tuple)):
        return tuple([item if type(item) in _SELF_KEYING_TYPES else _make_cache_key(item) for item in value])
    if type(value) is not bool and hasattr(value, "tolist") and not isinstance(value, type):
        return _make_cache_key(value.tolist())
    return (type(value), value) if isinstance(value, Hashable) else object()
