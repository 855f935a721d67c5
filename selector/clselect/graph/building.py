"""Builds the steps of a Program on a device: selects their kernels, compiles them and packs their constants."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING, NamedTuple

from clselect.core.progress import show_progress
from clselect.execution.binding import Binding
from clselect.execution.executable import choose_schedule, use_generic_copies
from clselect.execution.plan import build_plan
from clselect.graph.program import Program, Step
from clselect.graph.weight_sharing import WeightTable
from clselect.selection.context import SelectionContext
from clselect.selection.selector import require_decision
from clselect_runtime.launch import Launch
from clselect_runtime.reorder.launches import copy_launch
from clselect_runtime.tensor import Tensor
from clselect_runtime.tensor_spec import TensorSpec
from clselect_runtime.trace import TraceLabel

if TYPE_CHECKING:
    from clselect_runtime.driver.command_list import CommandList
    from clselect_runtime.driver.device import Device


class BuiltStep(NamedTuple):
    """A step that is ready to run.

    Attributes:
        kernel: The name of its kernel, or "copy".
        commands: The built `launches`, with `tensors` bound. They take the step's operands and scratch buffers.
        launches: The launches of each call.
        tensors: The packed constants, tables and persistent buffers, by argument name.
        shareable_names: The names of the `tensors` that are in the weight table.
        scratch_specs: The scratch buffers, by argument name.
    """

    kernel: str
    commands: "CommandList"
    launches: Sequence[Launch]
    tensors: Mapping[str, Tensor]
    shareable_names: Sequence[str]
    scratch_specs: Mapping[str, TensorSpec]


def build_steps(
    program: Program, device: "Device", context: SelectionContext, weights: WeightTable, progress: bool | None
) -> list[BuiltStep]:
    """Build each step of `program`, which was planned in `context`, and add its read-only tensors to `weights`."""
    launches = [launch for step in program.steps for launch in _list_launches(step, context)]
    precompile_launches(launches, device, progress)
    return [_build_step(step, device, context, weights) for step in program.steps]


def precompile_launches(launches: Sequence[Launch], device: "Device", progress: bool | None) -> None:
    """Build the programs of `launches` in parallel. `progress` is whether to show a progress bar."""
    with show_progress("compiling", len(launches), progress) as advance:
        device.programs.precompile(launches, advance)


def _build_step(step: Step, device: "Device", context: SelectionContext, weights: WeightTable) -> BuiltStep:
    if step.layer is None:
        launches = _list_launches(step, context)
        commands = device.make_command_list(launches, label=TraceLabel(node=step.name))
        return BuiltStep("copy", commands, launches, {}, [], {})
    constants = Binding(step.layer, device).copy_operands(step.constants)
    plan = build_plan(
        step.layer, device, context, step.forced_kernel, constants, config=step.forced_config, node=step.name
    )
    executable = plan.executable
    executable.share_constants(lambda name, tensor: weights.deduplicate_tensor((step.name, name), tensor))
    launches, tensors = executable.make_tensor_launches()
    commands = executable.get_tensor_commands()
    return BuiltStep(
        plan.kernel, commands, launches, tensors, executable.list_shareable_names(), executable.scratch_specs
    )


def _list_launches(step: Step, context: SelectionContext) -> list[Launch]:
    if step.layer is None:
        source, target = step.operands["x"].spec, step.operands["y"].spec
        before, fill, mode = astuple(step.padding) if step.padding else (None, 0, "zeros")
        return [copy_launch("x", source, "y", target, context.device, before=before, fill=fill, mode=mode)]
    schedule = require_decision(step.layer, context, step.forced_kernel, step.forced_config).evaluation.schedule
    if schedule is None:
        return []
    schedule = choose_schedule(step.layer, schedule, step.constants)
    return use_generic_copies(schedule, step.constants, context.device).get_buildable_launches()
