"""Executor: a Program that is built on a device."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from clselect.graph.building import BuiltStep
from clselect.graph.memory_planner import plan_memory
from clselect.graph.program import BufferTensor, Program
from clselect.graph.weight_sharing import WeightTable
from clselect_runtime.tensor import Tensor
from clselect_runtime.tensor_creation import to_device
from clselect_runtime.tensor_spec import TensorSpec

if TYPE_CHECKING:
    from clselect_runtime.driver.device import Device


class Executor:
    """A program as one command list, in which every argument but the inputs and outputs is bound once.

    Threads may share it: each call enters the queue as a whole.

    Args:
        program: The program. The executor keeps none of its weights on the host.
        built_steps: Its steps, as built on `device`.
        device: The device.
        weights: The table that has the read-only tensors of `built_steps`.

    Attributes:
        kernels: The name of each step's kernel.
        launch_counts: The number of launches of each step.
        intermediate_bytes: The size of the blocks that hold intermediate values and scratch buffers.
    """

    def __init__(
        self,
        program: Program,
        built_steps: Sequence[BuiltStep],
        device: "Device",
        weights: WeightTable,
    ) -> None:
        self.program = replace(program, steps=[replace(step, constants={}) for step in program.steps], constants={})
        self.device = device
        self.weights = weights
        self.kernels = [built.kernel for built in built_steps]
        self.launch_counts = [built.commands.launch_count for built in built_steps]
        buffers = self._allocate_buffers(program, built_steps)
        self.weights.release_peers()

        # Only the views of inputs and outputs are bound on each call. Steps share a name for an equal view.
        per_call_names: dict[BufferTensor, str] = {}
        self._step_commands = []
        self._commands = device.make_command_list([])
        for index, (step, built) in enumerate(zip(program.steps, built_steps, strict=True)):
            fixed = {name: buffers[index, name] for name in built.scratch_specs}
            renames = {}
            for name, operand in step.operands.items():
                if operand.buffer in buffers:
                    fixed[name] = self._make_view(operand, buffers[operand.buffer])
                else:
                    renames[name] = per_call_names.setdefault(operand, str(len(per_call_names)))
            built.commands.bind_tensors(fixed)
            self._step_commands.append(built.commands.with_names(renames))
            self._commands.extend(self._step_commands[-1])
        self._per_call_operands = {name: operand for operand, name in per_call_names.items()}

    def run(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """Enqueue every step on the dense `inputs`, and return the outputs without waiting."""
        tensors, outputs = self._bind_call(inputs)
        self._commands.run(tensors)
        return outputs

    def bind_steps(self, inputs: Mapping[str, Tensor]) -> tuple[list[Callable[[], None]], list[Tensor]]:
        """Return a function that enqueues each step on the dense `inputs`, and the new output tensors."""
        tensors, outputs = self._bind_call(inputs)
        return [partial(commands.run, tensors) for commands in self._step_commands], outputs

    def _bind_call(self, inputs: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], list[Tensor]]:
        """Return the tensors that the commands take on each call, and the new outputs among them."""
        outputs = [self.device.empty(output.spec) for output in self.program.outputs]
        buffers = {operand.buffer: inputs[name] for name, operand in self.program.inputs.items()}
        buffers |= {operand.buffer: tensor for operand, tensor in zip(self.program.outputs, outputs, strict=True)}
        views = {name: self._make_view(each, buffers[each.buffer]) for name, each in self._per_call_operands.items()}
        return views, outputs

    def _make_view(self, operand: BufferTensor, buffer: Tensor) -> Tensor:
        return Tensor(self.device, buffer.memory, operand.spec, operand.offset)

    def _allocate_buffers(self, program: Program, built_steps: Sequence[BuiltStep]) -> dict[Hashable, Tensor]:
        """Return the constants and intermediates by buffer index, and the scratch by (step index, name)."""
        step_buffers = program.list_intermediate_buffers()
        for index, built in enumerate(built_steps):
            step_buffers[index] |= {(index, name): spec.nbytes for name, spec in built.scratch_specs.items()}
        block_indices, block_sizes = plan_memory(step_buffers)
        self.intermediate_bytes = sum(block_sizes)
        blocks = [self.device.empty(TensorSpec((size,), "uint8")) for size in block_sizes]
        buffers = {buffer: blocks[index] for buffer, index in block_indices.items()}
        for buffer, array in program.constants.items():
            buffers[buffer] = self.weights.deduplicate_tensor("constant", to_device(array, device=self.device))
        return buffers
