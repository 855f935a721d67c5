"""`select` and `explain`."""

from dataclasses import dataclass

from clselect.core.dispatch import Config
from clselect.core.layer import Layer
from clselect.core.text import get_unwrapped_width
from clselect.plugin.operator_registry import require_layer
from clselect.selection.context import SelectionContext, capture_context
from clselect.selection.decision import DecidedBy, Decision, decide_kernel
from clselect.selection.explainer import explain_layer
from clselect.selection.explanation import Explanation
from clselect.selection.ranking import check_operand_limits
from clselect.selection.selection_log import log_selection
from clselect_runtime.devices import DeviceLike, device_info
from clselect_runtime.errors import NoKernelError


@dataclass(frozen=True)
class Selection:
    """The result of `select`.

    Attributes:
        kernel: The winner's name.
        priority: Its priority.
        config: The config that it would run with.
        decided_by: "forced", "tuned" or "priority".
    """

    kernel: str
    priority: float | None
    config: Config
    decided_by: DecidedBy


def select(layer: Layer, *, device: DeviceLike = None, kernel: str | None = None, config: Config = None) -> Selection:
    """Return the kernel that would run `layer`. Nothing is compiled or allocated.

    Args:
        layer: The layer.
        device: A device, or a profile of one that need not be present.
        kernel: The name of a kernel to force.
        config: A config to force, as a report prints it. Without `kernel`, it applies to the selected kernel.

    Raises:
        NoKernelError: If no kernel, or not the forced one, can run the layer. The message is the explanation.
        ValueError: If `config` is not a config of the kernel. The message lists the valid ones.
    """
    layer, context = require_layer(layer), capture_context(device_info(device))
    decision = require_decision(layer, context, kernel, config)
    log_selection(layer, context, decision)
    evaluation, decided_by = decision
    return Selection(evaluation.kernel.name, evaluation.priority, evaluation.config, decided_by)


def explain(
    layer: Layer,
    *,
    device: DeviceLike = None,
    kernel: str | None = None,
    config: Config = None,
    constants: bool = False,
    source: bool = False,
) -> Explanation:
    """Return the status of every kernel for `layer`, and the winner's launches. Nothing is compiled or allocated.

    Args:
        layer: The layer.
        device: A device, or a profile of one that need not be present.
        kernel: The name of a kernel to force.
        config: A config to force, as a report prints it. Without `kernel`, it applies to the selected kernel.
        constants: Whether the text has the JIT constants. The data always has them.
        source: Whether to include the complete program text of each launch.

    Raises:
        NoKernelError: If `kernel` is not a kernel of the layer's operator.
        ValueError: If `config` is not a config of the kernel. The message lists the valid ones.
    """
    layer, context = require_layer(layer), capture_context(device_info(device))
    explanation = explain_layer(layer, context, kernel, config=config, include_source=source)
    return explanation.with_printed_constants() if constants else explanation


def require_decision(
    layer: Layer, context: SelectionContext, forced: str | None = None, config: Config = None
) -> Decision:
    """Return the result of `decide_kernel`, or raise NoKernelError with the explanation."""
    if decision := decide_kernel(layer, context, forced, config=config):
        return decision
    explanation = explain_layer(layer, context, forced, config=config)
    outcome, _, details = explanation.render_text(get_unwrapped_width()).partition("\n")
    if explanation.forced is None and (reason := check_operand_limits(layer, context.device)):
        outcome += f": {reason}"
    raise NoKernelError(f"{outcome}\n{details}")
