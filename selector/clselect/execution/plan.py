"""Plan: a layer's kernel, selected and built once, with its constants packed."""

import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from clselect.core.dispatch import Config
from clselect.core.layer import Layer
from clselect.execution.arrays import ArrayInput, ArrayResult, OutputArrays, resolve_device
from clselect.execution.binding import Binding
from clselect.execution.executable import BoundOperands, Executable, ExecutableSnapshot
from clselect.plugin.operator_registry import require_layer
from clselect.plugin.registry import PluginWarning
from clselect.selection.build_failures import BuildFailure, get_build_failures, record_build_failure
from clselect.selection.context import SelectionContext, capture_context
from clselect.selection.evaluation import Evaluation
from clselect.selection.plugin_sources import read_plugin_sources
from clselect.selection.selection_log import log_selection
from clselect.selection.selector import require_decision
from clselect_runtime.build_info import BuildInfo
from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.devices import DeviceLike, open_device
from clselect_runtime.errors import BuildError, format_unknown_name
from clselect_runtime.tensor import Tensor
from clselect_runtime.trace import TraceLabel

if TYPE_CHECKING:
    from clselect_runtime.driver.device import Device


class Plan:
    """A built kernel for one layer. Create it with `plan`. Threads may share it.

    A pickle of a plan holds its programs' sources and its packed constants, which are read back from the device. It is
    built again on first use, on a device of the same name. A copy shares the original's programs and constants.

    Attributes:
        layer: The layer.
        kernel: The name of the kernel that runs.
        config: The kernel's config, which `config=` accepts.
        scratch_bytes: The memory that each call allocates.
    """

    def __init__(
        self, layer: Layer, evaluation: Evaluation, device: "Device", constants: BoundOperands, node: str | None = None
    ) -> None:
        assert evaluation.schedule is not None
        self.layer = layer
        self.kernel = evaluation.kernel.name
        self.config = evaluation.config
        self.device, self._device_info = device, device.info
        self.scratch_bytes = evaluation.schedule.scratch_bytes
        self.plugin_sources = read_plugin_sources([evaluation.schedule])
        self.executable = Executable(layer, evaluation.schedule, device, constants, TraceLabel(self.kernel, node))
        self._snapshot: ExecutableSnapshot | None = None
        self._input_name, self._output_names = layer.primary_input.name, layer.output_names
        self._specs = layer.operands
        self._names_by_keyword = {
            operand.label: name
            for name, operand in layer.operands_by_name.items()
            if operand.role != "output" and name != self._input_name and name not in constants
        }

    def __repr__(self) -> str:
        return f"<Plan {self.kernel} for {self.layer} on {self._device_info.name}>"

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        state.pop("device", None)
        if executable := state.pop("executable", None):
            state["_snapshot"] = executable.take_snapshot()
        return state

    def __copy__(self) -> Self:
        plan = object.__new__(type(self))
        vars(plan).update(vars(self))
        return plan

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self.__copy__()  # No call changes a plan.

    # `__init__` sets these two attributes, so the properties run only for an unpickled plan.

    @cached_property
    def device(self) -> "Device":
        """The device that it runs on."""
        return open_device(self._device_info)

    @cached_property
    def executable(self) -> Executable:
        """The built programs and the constants."""
        if (snapshot := self._snapshot) is not None:
            vars(self)["executable"] = Executable.restore(snapshot, self.device)
            self._snapshot = None  # A thread that sees None also sees the executable.
        return self.executable

    def __call__(
        self,
        x: ArrayInput,
        /,
        *,
        out: OutputArrays = None,
        **operands: ArrayInput | None,
    ) -> ArrayResult:
        """Run the layer.

        Args:
            x: The first input.
            out: The array to write, or a tuple with one for each output. It may be a view, and may overlap an input.
            **operands: The other inputs, and the constants that the plan does not hold.

        Returns:
            An array of the same kind as `x`, or a tuple for several outputs. Only a host result waits for the device.

        Raises:
            TypeError: If an operand is missing or unknown, or has the wrong type.
            ValueError: If an operand has the wrong shape, or is on another device.
        """
        by_name = {self._input_name: x}
        if operands or self._names_by_keyword:
            by_name |= self._resolve_keywords(operands)
        return self.run_operands(by_name, out)

    def get_build_info(self) -> list[BuildInfo]:
        """Return the compiler's output and the resource use of each launch, starting with those of `prepare`.

        The first call compiles each program again with warnings enabled, so the log does not depend on any cache.
        """
        return self.executable.get_build_info()

    def run_operands(self, operands: dict[str, ArrayInput], out: OutputArrays) -> ArrayResult:
        """Run the layer on a complete set of operands, keyed by their names in dispatch data."""
        output_count = len(self._output_names)
        if output_count == 1 and (result := self._run_without_conversion(operands, out)) is not None:
            return result
        outs = out if isinstance(out, tuple) else (out, *[None] * (output_count - 1))
        if len(outs) != output_count:
            raise TypeError(f"out must be an array, or a tuple of {output_count}, got a tuple of {len(outs)}")
        results = Binding(self.layer, self.device).run_executable(self.executable, operands, outs)
        return results[0] if output_count == 1 else tuple(results)

    def _run_without_conversion(self, operands: Mapping[str, ArrayInput], out: object) -> Tensor | None:
        """Run and return the result if every operand is a Tensor of exactly its spec. Otherwise return None."""
        device, specs = self.device, self._specs
        tensors = {}
        for name, value in operands.items():
            if type(value) is not Tensor or value.device is not device or value.spec != specs[name]:
                return None
            tensors[name] = value
        (output_name,) = self._output_names
        spec = specs[output_name]
        if out is None and not spec.is_view:
            out = device.empty(spec)
        else:
            if type(out) is not Tensor or out.device is not device or out.spec != spec:
                return None
            if any(map(out.overlaps, tensors.values())):
                return None
        tensors[output_name] = out
        self.executable.run(tensors)
        return out

    def _resolve_keywords(self, operands: Mapping[str, ArrayInput | None]) -> dict[str, ArrayInput]:
        names = self._names_by_keyword
        for keyword, value in operands.items():
            if keyword not in names and value is not None and keyword not in self.layer.unread_operands:
                suggestion = format_unknown_name("operand", keyword, [*names, "out"])
                raise TypeError(f"this plan takes no {keyword}=: {suggestion}")
        resolved = {}
        for keyword, name in names.items():
            if (value := operands.get(keyword)) is None:
                raise TypeError(f"this plan needs {keyword}=, of shape {self._specs[name].shape}")
            resolved[name] = value
        return resolved


def plan(
    layer: Layer,
    *constants: ArrayInput | None,
    kernel: str | None = None,
    config: Config = None,
    device: DeviceLike = None,
    **named_constants: ArrayInput | None,
) -> Plan:
    """Select and build a kernel for `layer`, and pack a copy of its constants.

    Args:
        layer: The layer.
        *constants: The constant operands in order, such as a Conv's `w` and `bias`, or a Gemm's `b` and `c`. A Conv
            needs its own here. Any other that is omitted or None is passed to each call instead.
        kernel: The name of a kernel to force.
        config: A config to force, as a report prints it. Without `kernel`, it applies to the selected kernel.
        device: The device. The default is that of the constants, or else the default device.
        **named_constants: Constant operands by name.

    Raises:
        NoKernelError: If no kernel, or not the forced one, can run the layer.
        DeviceError: If there is no device or not enough memory, or the forced kernel fails to build.
        TypeError: If a constant is unknown, is given twice, or has the wrong type.
        ValueError: If a constant is missing or has the wrong shape, or `config` is not a config of the kernel.
    """
    layer = require_layer(layer)
    by_name = _match_constants(layer, constants, named_constants)
    layer = layer.with_constants(by_name)
    live_device = resolve_device(device, *by_name.values())
    context = capture_context(device if isinstance(device, DeviceInfo) else live_device.info)
    require_decision(layer, context, kernel, config)  # Rejects the layer before its constants are copied.
    copies = Binding(layer, live_device).copy_operands(by_name)
    return build_plan(layer, live_device, context, kernel, copies, config=config)


def build_plan(
    layer: Layer,
    device: "Device",
    context: SelectionContext,
    forced: str | None,
    constants: BoundOperands,
    *,
    config: Config = None,
    node: str | None = None,
) -> Plan:
    """Build the selected kernel. If it fails to build and is not forced, warn and select again.

    `node` is the name of a network's node, for logs and traces.
    """
    while True:
        context = context._replace(build_failures=get_build_failures())
        decision = require_decision(layer, context, forced, config)
        log_selection(layer, context, decision, node)
        evaluation, decided_by = decision
        try:
            return Plan(layer, evaluation, device, constants, node)
        except BuildError as error:
            if decided_by == "forced":
                raise BuildError(f"the forced kernel {evaluation.kernel.name!r} failed to build: {error}") from None
            failure = BuildFailure(str(error), read_plugin_sources([evaluation.schedule]))
            record_build_failure(evaluation.kernel, layer, context.device, failure)
            message = f"kernel {evaluation.kernel.name!r} failed to build, so the next one runs: {error}"
            warnings.warn(message, PluginWarning, stacklevel=3)


def _match_constants(
    layer: Layer, positional: Sequence[ArrayInput | None], named: Mapping[str, ArrayInput | None]
) -> dict[str, ArrayInput]:
    """Return the constants that were passed to `plan`, keyed by operand name."""
    operands = [operand for operand in layer.operands_by_name.values() if operand.role == "constant"]
    labels = [operand.label for operand in operands]
    accepted_count = len(operands) + len(layer.unread_operands)
    if any(value is not None for value in positional[accepted_count:]):
        if not operands:
            raise TypeError(f"a {type(layer).__name__} has no weights or other constants to hold")
        raise ValueError(
            f"plan got {len(positional)} constants, but the layer has only {', '.join(labels)}: "
            "declare the other with an option of the layer, such as bias=True"
        )
    matched = {operand.name: value for operand, value in zip(operands, positional, strict=False) if value is not None}
    for keyword, value in named.items():
        operand = next((each for each in operands if keyword in (each.name, each.label)), None)
        if value is None or keyword in layer.unread_operands:
            continue
        if operand is None and keyword in type(layer).model_fields and not getattr(layer, keyword):
            raise ValueError(f"{keyword} was given, but the layer has none: set {keyword}= when creating the layer")
        if operand is None:
            raise TypeError(format_unknown_name("argument of plan", keyword, [*labels, "kernel", "config", "device"]))
        if operand.name in matched:
            raise TypeError(f"plan got multiple values for {operand.label}: pass it once, by name or by position")
        matched[operand.name] = value
    return matched
