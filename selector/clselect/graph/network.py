"""Network: a model that is planned for the input shapes that it is called with."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from os import PathLike
from threading import Lock
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeAlias, overload
from weakref import WeakSet

import numpy as np
from numpy.typing import ArrayLike

from clselect.core import arguments
from clselect.core.dataflow import ValueType
from clselect.core.layer import Layer
from clselect.core.text import format_count
from clselect.execution.arrays import resolve_device
from clselect.graph.benchmark import NetworkBench, bench_executor
from clselect.graph.building import build_steps
from clselect.graph.cache.keys import ModelSource, compute_network_key
from clselect.graph.cache.store import load_network, store_network
from clselect.graph.executor import Executor
from clselect.graph.ir import Graph
from clselect.graph.pipeline import NetworkOptions, plan_graph
from clselect.graph.program import Program
from clselect.graph.rejections import group_rejections
from clselect.graph.report import NetworkReport, get_layer_step, make_rows
from clselect.graph.weight_sharing import WeightTable
from clselect.selection.context import SelectionContext, capture_context
from clselect.selection.explainer import explain_layer
from clselect.selection.explanation import Explanation
from clselect.tuning.comparison import Comparison, compare_kernels
from clselect.tuning.multi_layer_tuner import TuningSummary, tune_layers
from clselect_runtime.devices import DeviceLike, device_info
from clselect_runtime.dtypes import parse_dtype
from clselect_runtime.errors import NoKernelError, format_unknown_name
from clselect_runtime.escaping import escape_control_characters
from clselect_runtime.log import LOGGER
from clselect_runtime.lru_cache import LruCache
from clselect_runtime.tensor import Tensor
from clselect_runtime.tensor_spec import TensorSpec
from clselect_runtime.type_aliases import HostArray

if TYPE_CHECKING:
    from clselect_runtime.driver.device import Device

DeclaredType: TypeAlias = tuple[tuple[int | None, ...] | None, str]
"""A shape, which is None if its rank is dynamic and has None for each dynamic dimension, and a dtype."""

_CACHED_SHAPE_COUNT = 4
_CACHE_ATTRIBUTES = ("_weight_tables", "_executors", "_last_parameters", "_lock")


class UnsupportedError(NoKernelError, ValueError):
    """A network has nodes that cannot run. The message groups them by operator and reason."""


class Model(Protocol):
    """What a frontend provides to a Network.

    Attributes:
        inputs: The declared type of each input.
        outputs: The names of the outputs.
        parameter_names: The inputs whose values, and not only their types, a graph is built for.
        source: The model's file, if the network cache may hold it. Such a model has no `parameter_names`.
    """

    inputs: dict[str, DeclaredType]
    outputs: list[str]
    parameter_names: Collection[str]
    source: ModelSource | None

    def build_graph(self, types: Mapping[str, ValueType], parameters: Mapping[str, HostArray]) -> Graph:
        """Return a new graph for the input `types`, in which `parameters` are constants."""


class Network:
    """A loaded model. Create it with `load_onnx`.

    It keeps the kernels of its first call for each input shape, and threads may share it. A pickled or copied
    network holds only the model and its options, and builds again on its first call.

    Attributes:
        inputs: The names of the inputs.
        outputs: The names of the outputs.
    """

    def __init__(
        self,
        model: Model,
        shapes: Mapping[str, Sequence[int]],
        options: NetworkOptions,
        device: DeviceLike,
        progress: bool | None,
    ) -> None:
        self._model, self._options, self._device, self._progress = model, options, device, progress
        self._declared_types = dict(model.inputs)
        self._last_types: dict[str, ValueType] | None = None
        self._create_caches()
        for name, shape in shapes.items():
            self._declared_types[name] = self._check_shape(name, arguments.parse_shape(f"the shape of {name}", shape))
        self.inputs, self.outputs = list(self._declared_types), list(model.outputs)
        if options.overrides and all(
            shape is not None and None not in shape for shape, _ in self._declared_types.values()
        ):
            self._plan_program(self._get_known_types(), capture_context(device_info(device)))  # Checks the patterns.

    def __getstate__(self) -> dict[str, Any]:
        # A queue or an open device belongs to this process, so its description stands for it.
        is_portable = isinstance(self._device, str | PathLike | None)
        return self._get_persistent_state() | {"_device": self._device if is_portable else device_info(self._device)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._create_caches()

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        network = object.__new__(type(self))
        # The model is immutable, so the copy shares its weights.
        network.__setstate__(self._get_persistent_state() | {"inputs": [*self.inputs], "outputs": [*self.outputs]})
        return network

    def __call__(self, x: Tensor | ArrayLike) -> Any:
        """Run a network with one input and one output, as `run` does, and return the output.

        Raises:
            TypeError: If the network has more inputs or outputs.
        """
        if len(self.inputs) != 1 or len(self.outputs) != 1:
            raise TypeError(f"this network has the inputs {self.inputs} and the outputs {self.outputs}; use .run")
        return self.run({self.inputs[0]: x})[0]

    def run(self, inputs: Mapping[str, Tensor | ArrayLike]) -> list[Any]:
        """Run the network.

        Args:
            inputs: An array for each input, by name.

        Returns:
            The outputs in the model's order: Tensors if the first input is one, and otherwise numpy arrays.

        Raises:
            UnsupportedError: If a node cannot run.
            ValueError: If an input is missing or unknown, has the wrong shape, or is on another device.
            TypeError: If an input has the wrong type.
        """
        if not isinstance(inputs, Mapping):
            raise TypeError(f"run takes a dict of the inputs {self.inputs}, got {type(inputs).__name__}")
        arrays = {name: value if isinstance(value, Tensor) else np.asarray(value) for name, value in inputs.items()}
        executor = self._get_executor(self._check_inputs(arrays), arrays)
        program = executor.program
        outputs: list[Any] = executor.run(
            {name: _convert_input(name, arrays[name], each.spec, executor) for name, each in program.inputs.items()}
        )
        if not (self.inputs and isinstance(arrays[self.inputs[0]], Tensor)):
            outputs = [tensor.numpy() for tensor in outputs]
        for index, convert in program.host_conversions.items():
            outputs[index] = convert(np.asarray(outputs[index]))
        return outputs

    def compile(self) -> None:
        """Do everything that the first call would do, for the input shapes of the last call or else the declared ones.

        This selects the kernels, builds their programs into the program cache, and packs the weights. It then runs the
        network once on placeholder inputs, because some drivers compile at the first launch.

        Raises:
            UnsupportedError: If a node cannot run.
            ValueError: If an input has a dynamic shape, and the network has not been called.
        """
        types = self._get_known_types()
        placeholders = {name: np.ones(shape, parse_dtype(dtype)) for name, (shape, dtype) in types.items()}
        self.run(placeholders | self._last_parameters)

    @overload
    def explain(self, node: None = None) -> NetworkReport: ...

    @overload
    def explain(self, node: str, *, constants: bool = False, source: bool = False) -> Explanation: ...

    def explain(
        self, node: str | None = None, *, constants: bool = False, source: bool = False
    ) -> NetworkReport | Explanation:
        """Return a row for each step, with its kernel, and the nodes that cannot run. Nothing is compiled.

        Args:
            node: The name of a node, to return the Explanation of its first layer instead.
            constants: With `node`, whether the text has the JIT constants.
            source: With `node`, whether to include the complete program text of each launch.

        Raises:
            ValueError: If `node` has no layer, or an input has a dynamic shape and the network has not been called.
        """
        context = capture_context(device_info(self._device))
        program = self._plan_program(self._get_known_types(), context)
        if node is not None:
            step = get_layer_step(program, node)
            assert step.layer is not None
            explanation = explain_layer(
                step.layer, context, step.forced_kernel, config=step.forced_config, include_source=source
            )
            return explanation.with_printed_constants() if constants else explanation
        if constants or source:
            raise ValueError("constants and source apply to the explanation of one node: pass node= (or --node)")
        rows = make_rows(program.steps, context)
        return NetworkReport(device=str(context.device), rows=rows, rejections=group_rejections(program.unsupported))

    def layers(self) -> list[Layer]:
        """Return the distinct layers, as they will be selected."""
        return list(dict.fromkeys(row.layer for row in self.explain().rows if row.layer))

    def bench(self) -> NetworkBench:
        """Time each supported step on random inputs, and measure the network's latency and memory.

        The report has a latency, and prints totals, only if every node can run.
        """
        types, device = self._get_known_types(), resolve_device(self._device)
        context = capture_context(device.info)
        with self._lock:
            weights = WeightTable(self._weight_tables)
        program = self._plan_program(types, context)
        executor = Executor(program, build_steps(program, device, context, weights, self._progress), device, weights)
        return bench_executor(executor, context)

    def compare_kernels(self, kernels: str | Iterable[str], *, all_configs: bool = False) -> Comparison:
        """Return the result of `compare_kernels` for the network's layers, by node name.

        Args:
            kernels: Names or shell patterns of the kernels to compare.
            all_configs: Whether to measure every config.
        """
        layers = self._list_named_layers()
        return compare_kernels(layers, kernels, device=self._device, all_configs=all_configs, progress=self._progress)

    def tune(self, *, budget: float = 10, time_limit: float | None = None) -> TuningSummary:
        """Tune the network's layers with `tune_layers`, the slowest first. The next call uses the winners.

        Args:
            budget: The maximum duration of one layer's search, in seconds.
            time_limit: The approximate total duration, in seconds. None tunes every layer.

        Returns:
            Each layer's time before and after, by node name.
        """
        layers = self._list_named_layers()
        try:
            return tune_layers(
                layers, device=self._device, budget=budget, time_limit=time_limit, progress=self._progress
            )
        finally:
            self._drop_executors()

    def _list_named_layers(self) -> list[tuple[str, Layer]]:
        return [(row.name, row.layer) for row in self.explain().rows if row.layer and row.kernel]

    def _create_caches(self) -> None:
        """Set the attributes in `_CACHE_ATTRIBUTES`."""
        self._weight_tables: WeakSet[WeightTable] = WeakSet()
        self._executors: LruCache[object, tuple[Executor, dict[str, HostArray]]] = LruCache(_CACHED_SHAPE_COUNT)
        self._last_parameters: dict[str, HostArray] = {}
        self._lock = Lock()

    def _drop_executors(self) -> None:
        with self._lock:
            self._executors = LruCache(_CACHED_SHAPE_COUNT)

    def _get_persistent_state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _CACHE_ATTRIBUTES}

    def _check_inputs(self, arrays: Mapping[str, Tensor | HostArray]) -> dict[str, ValueType]:
        """Return the types of `arrays`, or raise if they are not the declared ones."""
        types = {
            name: self._check_shape(name, array.spec.logical_shape if isinstance(array, Tensor) else array.shape)
            for name, array in arrays.items()
        }
        for name in self.inputs:
            if name not in arrays:
                raise ValueError(f"the input {name!r} is missing; the network has {self.inputs}")
            actual, expected = arrays[name].dtype.name, types[name].dtype
            if actual == expected:
                continue
            if (actual, expected) != (self._options.half_dtype, "float32"):
                raise TypeError(
                    f"the input {name!r} must be {expected}, got {actual}: cast it with .astype('{expected}')"
                )
            types[name] = ValueType(types[name].shape, actual)
        return types

    def _check_shape(self, name: str, shape: tuple[int, ...]) -> ValueType:
        """Return `shape` with the input's declared dtype, or raise ValueError if its declared shape differs."""
        if name not in self._declared_types:
            raise ValueError(escape_control_characters(format_unknown_name("input", name, self._declared_types)))
        declared, dtype = self._declared_types[name]
        if declared is not None:
            sizes = zip(declared, shape, strict=False)
            if len(declared) != len(shape) or any(expected not in (None, size) for expected, size in sizes):
                raise ValueError(f"the input {name!r} must have shape {_format_shape(declared)}, got {shape}")
        return ValueType(shape, dtype)

    def _get_known_types(self) -> dict[str, ValueType]:
        """Return the input types of the last call, or else the declared ones."""
        if self._last_types is not None:
            return self._last_types
        types = {}
        for name, (shape, dtype) in self._declared_types.items():
            if shape is None or None in shape:
                raise ValueError(
                    f"the input {name!r} has the open shape {_format_shape(shape)}: fix it with shapes= (or --shape)"
                )
            types[name] = ValueType(tuple(size or 0 for size in shape), dtype)
        return types

    def _plan_program(
        self, types: dict[str, ValueType], context: SelectionContext, parameters: dict[str, HostArray] | None = None
    ) -> Program:
        """Return the program for `types`. Without `parameters`, those of the last call or else ones are used."""
        if parameters is None:
            parameters = self._last_parameters or {
                name: np.broadcast_to(np.ones((), types[name].dtype), types[name].shape)
                for name in self._model.parameter_names
            }
        model_types = {name: ValueType(types[name].shape, self._declared_types[name][1]) for name in self.inputs}
        half_inputs = [name for name in self.inputs if types[name] != model_types[name]]
        return plan_graph(self._model.build_graph(model_types, parameters), context, self._options, half_inputs)

    def _get_executor(self, types: dict[str, ValueType], arrays: Mapping[str, Tensor | HostArray]) -> Executor:
        device = resolve_device(self._device, *arrays.values())
        key = (device, *(types[name] for name in self.inputs))
        parameters = {name: np.array(arrays[name]) for name in self._model.parameter_names}
        with self._lock:
            cached = self._executors.get(key)
            if cached is None or not all(_is_identical(cached[1][name], array) for name, array in parameters.items()):
                for name, previous in self._last_parameters.items():  # Shapes share one host copy of equal values.
                    if _is_identical(previous, parameters[name]):
                        parameters[name] = previous
                self._last_parameters = parameters
                LOGGER.info("network cache miss for the inputs %r", {name: each.shape for name, each in types.items()})
                executor = self._load_or_build_executor(types, parameters, device)
                self._weight_tables.add(executor.weights)
                cached = self._executors.put(key, (executor, parameters))
            self._last_types = types
        return cached[0]

    def _load_or_build_executor(
        self, types: dict[str, ValueType], parameters: dict[str, HostArray], device: "Device"
    ) -> Executor:
        """Return an executor from the network cache, or else build one.

        Only a network's first executor is stored, so that varying shapes do not write the weights again and again.
        """
        context, source = capture_context(device.info), self._model.source
        key = source and compute_network_key(source, types, self._options, context)
        if key and (executor := load_network(key, device, WeightTable(self._weight_tables), self._progress)):
            return executor
        program = self._plan_program(types, context, parameters)
        if program.unsupported:
            heading = f"{format_count(len(program.unsupported), 'node')} cannot run:"
            raise UnsupportedError("\n  ".join([heading, *map(str, group_rejections(program.unsupported))]))
        weights = WeightTable(self._weight_tables)
        built_steps = build_steps(program, device, context, weights, self._progress)
        if source and key and not self._executors:
            # A build may have failed, or another process may have stored a tuning result, in the meantime.
            current_key = compute_network_key(source, types, self._options, capture_context(device.info))
            if current_key == key:
                store_network(key, program, built_steps, source.is_private)
        return Executor(program, built_steps, device, weights)


def _is_identical(first: HostArray, second: HostArray) -> bool:
    return (first.shape, first.dtype) == (second.shape, second.dtype) and first.tobytes() == second.tobytes()


def _format_shape(shape: Sequence[int | None] | None) -> str:
    return "(any)" if shape is None else f"({', '.join('any' if size is None else str(size) for size in shape)})"


def _convert_input(name: str, array: Tensor | HostArray, spec: TensorSpec, executor: Executor) -> Tensor:
    """Return `array` as a dense tensor on the executor's device."""
    if not isinstance(array, Tensor):
        return executor.device.upload(array, spec)
    if array.device is not executor.device:
        raise ValueError(f"the input {name!r} is on {array.device}, but the network runs on {executor.device}")
    return array if array.spec == spec else array.to(layout="NCHW", storage="buffer")
