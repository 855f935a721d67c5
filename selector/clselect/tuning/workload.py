"""Workload: a layer with operands on a device, on which `bench` and `tune` run plans."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from clselect.core.layer import Layer
from clselect.execution.binding import Binding, allocate_tensor
from clselect.execution.plan import Plan
from clselect.selection.evaluation import Evaluation
from clselect.tuning.timing import measure_device_seconds
from clselect.tuning.verification import Verification, Verifier
from clselect_runtime.tensor import Tensor
from clselect_runtime.tensor_creation import to_device
from clselect_runtime.type_aliases import HostArray

if TYPE_CHECKING:
    from clselect_runtime.driver.device import Device

_INTEGER_POISON = 0x55


class Workload:
    """Seeded operands and preallocated outputs, which every plan of one layer shares.

    Attributes:
        layer: The layer.
        device: The device that holds the tensors.
        operands: The host copy of every input and constant, by operand name.
        constants: The operands that plans hold, which are the layer's `default_constants`.
    """

    def __init__(self, layer: Layer, device: "Device", seed: int = 0) -> None:
        self.layer, self.device = layer, device
        self._verifier = Verifier(layer, seed)
        self.operands = self._verifier.operands
        bound = Binding(layer, device).copy_operands(self.operands)
        self.constants = {name: bound.pop(name) for name in layer.default_constants}
        self._primary_input = bound.pop(layer.primary_input.name)
        self._keyword_operands = {layer.operands_by_name[name].label: value for name, value in bound.items()}
        self._outputs = {name: allocate_tensor(device, layer.operands[name]) for name in layer.output_names}

    def build_plan(self, evaluation: Evaluation) -> Plan:
        """Return the plan of a dispatched evaluation, or raise BuildError."""
        return Plan(self.layer, evaluation, self.device, self.constants)

    def make_call(self, plan: Plan) -> Callable[[], object]:
        """Return a function that enqueues one call of `plan`, on the same tensors each time."""
        primary_input, keyword_operands = self._primary_input, self._keyword_operands
        outputs = tuple(self._outputs.values())
        out = outputs if len(outputs) > 1 else outputs[0]
        return lambda: plan(primary_input, out=out, **keyword_operands)

    def compute_results(self, plan: Plan) -> dict[str, HostArray]:
        """Run `plan` once and return its outputs. They are poisoned first, so no earlier plan's results remain."""
        for output in self._outputs.values():
            self._poison_tensor(output)
        self.make_call(plan)()
        return {name: output.numpy() for name, output in self._outputs.items()}

    def verify_plan(self, plan: Plan) -> Verification:
        """Run `plan` once, and compare its outputs with the reference."""
        return self._verifier.verify_results(self.compute_results(plan))

    def measure_plan(self, plan: Plan, rounds: int = 5) -> list[float]:
        """Return the device time of one call of `plan`, in seconds, for each round."""
        return measure_device_seconds(self.make_call(plan), self.device, rounds)

    def _poison_tensor(self, tensor: Tensor) -> None:
        value = np.array([np.nan if tensor.spec.is_float else _INTEGER_POISON], tensor.dtype)
        poison = to_device(value, device=self.device)
        self.device.copy(poison.strided(tensor.spec.logical_shape, [0] * tensor.ndim), tensor)
