"""Executable: a schedule that is built for one device, with the constants that it holds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Self, TypeAlias

import numpy as np

from clselect.core.dispatch import Buffer
from clselect.core.epilogue import make_epilogue_table
from clselect.core.layer import Layer
from clselect.execution.snapshot import TensorSnapshot
from clselect.selection.schedule import Schedule, get_tensor_names
from clselect_runtime.build_info import BuildInfo
from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.dtypes import DTYPES
from clselect_runtime.launch import Launch
from clselect_runtime.reorder.generic_copy import make_generic_copy
from clselect_runtime.reorder.launches import copy_launch, make_clear_launch
from clselect_runtime.tensor import Tensor
from clselect_runtime.tensor_spec import TensorSpec, get_array_spec
from clselect_runtime.trace import DEFAULT_LABEL, TraceLabel
from clselect_runtime.type_aliases import HostArray

if TYPE_CHECKING:
    from clselect_runtime.driver.command_list import CommandList
    from clselect_runtime.driver.device import Device

BoundOperands: TypeAlias = dict[str, Tensor | HostArray]
"""Operands by name, each a Tensor of exactly its spec. Only a layer's bias may be a host array."""


class ExecutableSnapshot(NamedTuple):
    """An Executable on the host: its constants in their packed form, and its attributes that need no device."""

    tensors: dict[str, TensorSnapshot]
    attributes: dict[str, object]


class Executable:
    """The built programs of a schedule.

    `prepare` runs once if `constants` has every operand that it reads, and otherwise on every run. The single-use
    schedule replaces `schedule` in that case, and also if the layer has constants and none of them is held.

    Args:
        layer: The layer that `schedule` computes.
        schedule: The launches and buffers.
        device: The device to build for.
        constants: The operands to hold.
        label: The names that a trace records for its launches.

    Attributes:
        scratch_specs: The scratch buffers that each run needs, by name.
    """

    _commands_for_device_bias: "CommandList | None"

    def __init__(
        self,
        layer: Layer,
        schedule: Schedule,
        device: "Device",
        constants: Mapping[str, Tensor | HostArray],
        label: TraceLabel = DEFAULT_LABEL,
    ) -> None:
        self._label = label
        schedule = use_generic_copies(choose_schedule(layer, schedule, constants), constants, device.info)
        prepares_once = can_prepare_once(schedule, constants)
        self._device, self._operand_specs = device, layer.operands
        bias_name = layer.bias_operand
        self._launches_use_bias = bias_name in get_tensor_names(schedule.steps)
        self._bias_tables: dict[str, HostArray] = {}
        self.scratch_specs: dict[str, TensorSpec] = {}
        self._fixed = self._allocate_memory(schedule, prepares_once)
        self._shareable_names = _find_read_only_names(schedule, constants)

        prepare = [step.make_complete_launch() for step in schedule.prepare]
        self._launches = [step.make_complete_launch() for step in schedule.launches]
        device.programs.precompile([*prepare, *self._launches])
        self._fixed |= {name: value for name, value in constants.items() if isinstance(value, Tensor)}
        self._per_call_bias_name = None if bias_name in constants else bias_name
        if bias_name is not None and bias_name in constants:
            self._hold_bias(bias_name, constants[bias_name])
        self._completed_launches = prepare if prepares_once else []
        if prepares_once:
            device.make_command_list(prepare, self._fixed, label).run({})
            used_names = get_tensor_names(schedule.launches)
            self._fixed = {name: tensor for name, tensor in self._fixed.items() if name in used_names}
        else:
            self._launches = [*prepare, *self._launches]
        zeroed_names = [name for name in self.scratch_specs if schedule.buffers[name].zeroed]
        self._launches[:0] = (make_clear_launch(name, self.scratch_specs[name], device.info) for name in zeroed_names)
        self._build_commands()

    @classmethod
    def restore(cls, snapshot: ExecutableSnapshot, device: "Device") -> Self:
        """Upload and build a snapshot that was taken on a device of the same kind as `device`."""
        executable = object.__new__(cls)
        vars(executable).update(snapshot.attributes)
        executable._device = device
        executable._fixed = {name: tensor.upload(device) for name, tensor in snapshot.tensors.items()}
        executable._build_commands()
        return executable

    def take_snapshot(self) -> ExecutableSnapshot:
        """Wait for the device, and return what `restore` needs."""
        device_attributes = ("_device", "_fixed", "_commands", "_commands_for_device_bias")
        attributes = {name: value for name, value in vars(self).items() if name not in device_attributes}
        return ExecutableSnapshot(
            {name: TensorSnapshot.download(each) for name, each in self._fixed.items()}, attributes
        )

    def run(self, operands: Mapping[str, Tensor | HostArray]) -> None:
        """Enqueue the launches on every operand that is not held, without waiting."""
        tensors: dict[str, Tensor] = dict(operands)  # type: ignore[arg-type]  # A host bias is replaced below.
        bias_name = self._per_call_bias_name
        if bias_name is not None and not isinstance(bias := operands[bias_name], Tensor):
            tensors |= self._upload_host_bias(bias_name, bias)
            commands = self._commands
        else:
            commands = self.get_tensor_commands()
        for name, spec in self.scratch_specs.items():
            tensors[name] = self._device.empty(spec)
        commands.run(tensors)

    def get_tensor_commands(self) -> "CommandList":
        """Return the commands that take every operand that is not held, and the scratch buffers, as Tensors.

        They copy such a bias into persistent tables, since an upload would stall a GPU. Runs can share those tables,
        because each run enters the queue as a whole.
        """
        if self._per_call_bias_name is None or not self._bias_tables:
            return self._commands
        if self._commands_for_device_bias is None:
            self._commands_for_device_bias = self._device.make_command_list(*self.make_tensor_launches(), self._label)
        return self._commands_for_device_bias

    def make_tensor_launches(self) -> tuple[list[Launch], dict[str, Tensor]]:
        """Return the launches of `get_tensor_commands`, and the tensors that are bound to them."""
        if self._per_call_bias_name is None:
            return self._launches, self._fixed
        tables, copies = self._make_bias_copies(self._per_call_bias_name)
        return [*copies, *self._launches], self._fixed | tables

    def list_shareable_names(self) -> list[str]:
        """Return the names of the held and packed constants, which no run writes."""
        return sorted(self._shareable_names & self._fixed.keys())

    def get_build_info(self) -> list[BuildInfo]:
        """Return the compiler's output for the launches that ran once, and then for those of each run."""
        completed = self._device.make_command_list(self._completed_launches)
        return [*completed.get_build_info(), *self._commands.get_build_info()]

    def share_constants(self, deduplicate: Callable[[str, Tensor], Tensor]) -> None:
        """Replace each held or packed constant with `deduplicate(name, tensor)`, which returns an equal tensor."""
        shared = {name: deduplicate(name, self._fixed[name]) for name in self.list_shareable_names()}
        if any(tensor is not self._fixed[name] for name, tensor in shared.items()):
            self._fixed |= shared
            self._build_commands()

    def _build_commands(self) -> None:
        self._commands = self._device.make_command_list(self._launches, self._fixed, self._label)
        self._commands_for_device_bias = None

    def _allocate_memory(self, schedule: Schedule, prepares_once: bool) -> dict[str, Tensor]:
        """Return the persistent buffers and the tables without a bias, and record the others for later."""
        fixed = {}
        for name, table in schedule.tables.items():
            values = make_epilogue_table(table.layer)
            if table.bias:
                self._bias_tables[name] = values
            else:
                fixed[name] = self._upload_array(values)
        rewritten_names = set() if prepares_once else get_tensor_names(schedule.prepare)
        for name, buffer in schedule.buffers.items():
            if buffer.data is not None:
                fixed[name] = self._upload_array(np.frombuffer(buffer.data, DTYPES[buffer.spec.dtype].numpy_dtype))
            elif not buffer.kept or name in rewritten_names:
                self.scratch_specs[name] = buffer.spec
            else:
                fixed[name] = self._device.zeros(buffer.spec) if buffer.zeroed else self._device.empty(buffer.spec)
        return fixed

    def _hold_bias(self, name: str, bias: Tensor | HostArray) -> None:
        if isinstance(bias, Tensor):
            tables, copies = self._make_bias_copies(name)
            self._fixed |= tables
            self._device.make_command_list(copies, self._fixed, self._label).run({})
        else:
            self._fixed |= self._upload_host_bias(name, bias)

    def _upload_host_bias(self, name: str, bias: HostArray) -> dict[str, Tensor]:
        """Upload the tables with `bias` in row 0, which saves a launch, and `bias` itself if a launch takes it."""
        tensors = {name: self._upload_array(bias)} if self._launches_use_bias else {}
        for table_name, template in self._bias_tables.items():
            values = template.copy()
            values[0, : bias.size] = bias
            tensors[table_name] = self._upload_array(values)
        return tensors

    def _make_bias_copies(self, name: str) -> tuple[dict[str, Tensor], Sequence[Launch]]:
        """Return the uploaded tables, and the launches that copy the tensor `name` into row 0 of each."""
        spec = self._operand_specs[name]
        tables = {table_name: self._upload_array(values) for table_name, values in self._bias_tables.items()}
        copies = [
            copy_launch(name, spec, table_name, TensorSpec(spec.shape, table.spec.dtype), self._device.info)
            for table_name, table in tables.items()
        ]
        return tables, copies

    def _upload_array(self, array: HostArray) -> Tensor:
        return self._device.upload(array, get_array_spec(array.shape, array.dtype))


def choose_schedule(layer: Layer, schedule: Schedule, constants: Mapping[str, object]) -> Schedule:
    """Return `schedule` or its single-use schedule, whichever an Executable with `constants` runs."""
    holds_no_constant = bool(layer.get_operand_names("constant")) and not constants
    if schedule.single_use and (holds_no_constant or not can_prepare_once(schedule, constants)):
        return schedule.single_use
    return schedule


def use_generic_copies(schedule: Schedule, constants: Mapping[str, object], device: DeviceInfo) -> Schedule:
    """Return `schedule`, in which the copies that run only once use the program that all shapes share."""
    if not can_prepare_once(schedule, constants):
        return schedule
    prepare, buffers = list(schedule.prepare), dict(schedule.buffers)
    for index, step in enumerate(schedule.prepare):
        table_name = f"copy table {index}"
        if generic_copy := make_generic_copy(step.launch, table_name, device):
            launch, table = generic_copy
            prepare[index], buffers[table_name] = replace(step, launch=launch), Buffer.from_array(table)
    return replace(schedule, prepare=prepare, buffers=buffers)


def can_prepare_once(schedule: Schedule, constants: Mapping[str, object]) -> bool:
    """Return whether `constants` has every operand that the `prepare` steps of `schedule` read."""
    return schedule.get_prepare_dependencies() <= {*constants, *schedule.buffers, *schedule.tables}


def _find_read_only_names(schedule: Schedule, constants: Mapping[str, object]) -> set[str]:
    """Return the constants and the buffers that `prepare` computes from them. A run may write other buffers."""
    names = set(constants)
    for step in schedule.prepare:
        if names & (arguments := get_tensor_names([step])):
            names |= arguments
    return names
