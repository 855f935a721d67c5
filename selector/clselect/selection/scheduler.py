"""Validates a kernel's dispatch data, and flattens it with its reorders and sub-layers into a Schedule."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from clselect.core.dispatch import Buffer, DispatchData, SubLayer
from clselect.core.layer import Layer
from clselect.core.operand import EPILOGUE_ARGUMENT
from clselect.plugin.kernel_registry import Kernel
from clselect.selection.context import SelectionContext
from clselect.selection.schedule import EpilogueTable, Schedule, Step, get_tensor_names
from clselect_runtime.errors import format_unknown_name
from clselect_runtime.jit_constants import check_storage_limits
from clselect_runtime.launch import OFFSET, Launch
from clselect_runtime.reorder.launches import copy_launch


class DispatchError(Exception):
    """Dispatch data is malformed, or exceeds a limit. The message is the reason for the kernel's rejection."""


def make_schedule(
    data: DispatchData,
    kernel: Kernel,
    layer: Layer,
    kernel_layer: Layer,
    context: SelectionContext,
    schedule_sub_layer: Callable[[SubLayer], Schedule],
) -> Schedule:
    """Return the schedule that computes `layer`.

    Args:
        data: The dispatch data of `kernel` for `kernel_layer`.
        kernel: The kernel.
        layer: The caller's layer.
        kernel_layer: The same operation in the layouts of `kernel`. Operands that differ are reordered.
        context: The device and the scratch limit.
        schedule_sub_layer: Selects the kernel of a sub-layer, and returns its schedule.

    Raises:
        DispatchError: If `data` is malformed or exceeds a limit.
    """
    schedule = _ScheduleBuilder(kernel, layer, kernel_layer, context, schedule_sub_layer).build_schedule(data)
    _check_memory_limits(schedule, layer, context)
    if data.single_use is not None:
        schedule.single_use = make_schedule(data.single_use, kernel, layer, kernel_layer, context, schedule_sub_layer)
    return schedule


class _ScheduleBuilder:
    def __init__(
        self,
        kernel: Kernel,
        layer: Layer,
        kernel_layer: Layer,
        context: SelectionContext,
        schedule_sub_layer: Callable[[SubLayer], Schedule],
    ) -> None:
        self._kernel, self._layer, self._kernel_layer = kernel, layer, kernel_layer
        self._device, self._schedule_sub_layer = context.device, schedule_sub_layer
        self._schedule = Schedule()
        # Both are keyed by the names that dispatch data may use. `_names` gives the name in the schedule.
        self._names = {EPILOGUE_ARGUMENT: EPILOGUE_ARGUMENT}
        self._specs = {}
        for operand in kernel_layer.operands_by_name.values():
            for alias in (operand.name, operand.label):
                self._names[alias], self._specs[alias] = operand.name, operand.spec

    def build_schedule(self, data: DispatchData) -> Schedule:
        schedule, layer = self._schedule, self._kernel_layer
        self._add_buffers(data.buffers)
        input_reorders, output_reorders = self._make_reorders()

        self._add_steps(data.prepare, schedule.prepare)
        per_call_names = {self._names[name] for name in layer.operands} - set(layer.get_operand_names("constant"))
        if too_early := get_tensor_names(schedule.prepare) & per_call_names:
            raise DispatchError(f"prepare runs before any call, so it cannot use {sorted(too_early)}")
        self._persist_prepared_buffers()

        schedule.launches += input_reorders
        self._add_steps(data.launches, schedule.launches)
        used_names = get_tensor_names(schedule.launches)
        if unwritten := [name for name in layer.output_names if self._names[name] not in used_names]:
            raise DispatchError(f"no launch takes the output {unwritten[0]!r}")
        schedule.launches += output_reorders
        self._persist_prepared_buffers()  # Sub-layers may have extended `prepare`.

        if EPILOGUE_ARGUMENT in get_tensor_names(schedule.steps):
            schedule.tables[EPILOGUE_ARGUMENT] = EpilogueTable(layer, layer.bias_operand)
        return schedule

    def _add_buffers(self, buffers: Mapping[str, Buffer]) -> None:
        for name, buffer in buffers.items():
            if name in self._names or name.endswith(OFFSET) or not isinstance(buffer, Buffer):
                raise DispatchError(f"buffer {name!r} must be a Buffer, with a name that no operand has")
            if buffer.spec.is_large and "large" not in self._kernel.key.features:
                raise DispatchError(f"does not support large tensors, and buffer {name!r} has {buffer.size} elements")
            self._names[name], self._specs[name], self._schedule.buffers[name] = name, buffer.spec, buffer

    def _make_reorders(self) -> tuple[list[Step], list[Step]]:
        """Return the copies into the kernel's layouts, and those back into the caller's."""
        input_reorders, output_reorders = [], []
        for name, operand in self._layer.operands_by_name.items():
            outer, inner = operand.spec, self._specs[name]
            if inner == outer:
                continue
            buffer_name = self._names[name] = self._names[operand.label] = f"reordered/{name}"
            self._schedule.buffers[buffer_name] = Buffer(inner.extent, inner.dtype)
            if operand.role == "output":
                output_reorders.append(Step(copy_launch(buffer_name, inner, name, outer, self._device)))
                self._schedule.reorders.append(f"{name}: {inner.layout} to {outer.layout}")
            else:
                input_reorders.append(Step(copy_launch(name, outer, buffer_name, inner, self._device)))
                self._schedule.reorders.append(f"{name}: {outer.layout} to {inner.layout}")
        return input_reorders, output_reorders

    def _add_steps(self, steps: Sequence[Launch | SubLayer], target: list[Step]) -> None:
        for step in steps:
            if isinstance(step, SubLayer):
                self._add_sub_layer(step, target)
            elif not isinstance(step, Launch):
                raise DispatchError(f"a step must be a Launch or a SubLayer, got {type(step).__name__}")
            elif reason := step.check_limits(self._device):
                raise DispatchError(f"{step.entry} {reason}")
            elif ambiguous_names := [name for name in step.scalars if name.removesuffix(OFFSET) in self._names]:
                raise DispatchError(f"{step.entry} has scalars with the names of tensor arguments: {ambiguous_names}")
            else:
                target.append(Step(_rename_arguments(step, self._names), self._kernel_layer, self._kernel))

    def _add_sub_layer(self, sub_layer: SubLayer, target: list[Step]) -> None:
        self._check_sub_layer_operands(sub_layer)
        schedule, inner = self._schedule, self._schedule_sub_layer(sub_layer)
        prefix = f"{len(schedule.sub_layers)}/"
        names = {name: prefix + name for name in (*inner.buffers, *inner.tables)}
        names |= {name: self._names[sub_layer.operands[name]] for name in sub_layer.layer.operands}

        for name, table in inner.tables.items():
            bias = table.bias and names[table.bias]
            if bias and bias != self._kernel_layer.bias_operand:
                raise DispatchError(f"the bias of its {sub_layer.layer.op} must be the layer's own")
            schedule.tables[names[name]] = EpilogueTable(table.layer, bias)

        prepared_from = {names[name] for name in inner.get_prepare_dependencies() if name in sub_layer.layer.operands}
        prepare_target = schedule.prepare if prepared_from <= self._get_invariant_names() else target
        prepare_target += (replace(step, launch=_rename_arguments(step.launch, names)) for step in inner.prepare)
        target += (replace(step, launch=_rename_arguments(step.launch, names)) for step in inner.launches)
        schedule.buffers |= {names[name]: buffer for name, buffer in inner.buffers.items()}
        schedule.reorders += [f"{sub_layer.layer.op} {reorder}" for reorder in inner.reorders]
        schedule.sub_layers.append(sub_layer)

    def _check_sub_layer_operands(self, sub_layer: SubLayer) -> None:
        for name, expected in sub_layer.layer.operands.items():
            description = f"the operand {name!r} of its {sub_layer.layer.op}"
            actual = self._specs.get(sub_layer.operands.get(name, ""))
            if actual is None:
                raise DispatchError(f"{description} is given no operand or buffer")
            loses_offset = actual.is_view and not expected.is_view
            if actual.dtype != expected.dtype or actual.extent < expected.extent or loses_offset:
                raise DispatchError(f"{description} is {expected}, but is given {actual}")

    def _get_invariant_names(self) -> set[str]:
        """Return the constant operands, and the persistent buffers that no per-call step has used so far."""
        persistent = {name for name, buffer in self._schedule.buffers.items() if buffer.kept}
        persistent -= get_tensor_names(self._schedule.launches)
        return persistent.union(self._kernel_layer.get_operand_names("constant"))

    def _persist_prepared_buffers(self) -> None:
        buffers = self._schedule.buffers
        for name in get_tensor_names(self._schedule.prepare) & buffers.keys():
            buffers[name] = replace(buffers[name], kept=True)


def _check_memory_limits(schedule: Schedule, layer: Layer, context: SelectionContext) -> None:
    device, max_scratch = context.device, context.settings.max_scratch
    specs = {name: buffer.spec for name, buffer in schedule.buffers.items()}
    for name, spec in specs.items():
        if reason := check_storage_limits(spec, device):
            raise DispatchError(f"buffer {name!r} does not fit: {reason}")
    if max_scratch is not None and schedule.scratch_bytes > max_scratch:
        raise DispatchError(
            f"needs {schedule.scratch_bytes} bytes of scratch, over the cap of {max_scratch} "
            "(max_scratch, or CLSELECT_MAX_SCRATCH)"
        )
    total_bytes = sum(spec.nbytes for spec in (*specs.values(), *layer.operands.values()))
    if total_bytes > device.global_memory:
        raise DispatchError(f"needs {total_bytes} bytes of memory, the device has {device.global_memory}")


def _rename_arguments(launch: Launch, names: Mapping[str, str]) -> Launch:
    """Return `launch` with its tensors renamed by `names`. A scalar is renamed only if a tensor takes its name."""
    renamed = {}
    for argument in launch.tensor_args.values():
        name = argument.removesuffix(OFFSET)
        if name not in names:
            message = format_unknown_name("argument", argument, [*names, *launch.scalars])
            raise DispatchError(f"{launch.entry} has an {message}")
        renamed[argument] = names[name] + argument.removeprefix(name)
    for name in launch.scalars:
        unique_name = name
        while unique_name in renamed.values():
            unique_name = f"scalar/{unique_name}"
        renamed[name] = unique_name
    args = tuple(renamed[argument] for argument in launch.args)
    if args == launch.args:
        return launch
    return replace(launch, args=args, scalars={renamed[name]: value for name, value in launch.scalars.items()})
