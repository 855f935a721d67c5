"""The selection rule: filter kernels by key and `validate`, rank them by priority, and take the first that fits."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from clselect.core.dispatch import DispatchData, SubLayer
from clselect.core.layer import Layer
from clselect.plugin.kernel_registry import Kernel
from clselect.selection.context import SelectionContext
from clselect.selection.evaluation import Evaluation, check_support, list_configs, list_configs_or_default
from clselect.selection.schedule import Schedule
from clselect.selection.scheduler import DispatchError, make_schedule
from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.jit_constants import check_storage_limits

THIRD_PARTY_DISABLED = "third-party kernels are disabled (third_party, or CLSELECT_THIRD_PARTY)"
_MAX_FALLBACK_CONFIGS = 32


def rank_kernels(
    layer: Layer,
    context: SelectionContext,
    forced: str | None = None,
    parents: tuple[str, ...] = (),
    *,
    dispatch_all: bool = True,
) -> Iterator[Evaluation]:
    """Yield an evaluation for each kernel of the layer's operator, in rank order. The first valid one wins.

    Kernels that pass their key and `validate` come first: a forced one, then by priority, then by name. Each is
    dispatched only when the iterator reaches it.

    Args:
        layer: The layer.
        context: The device, the kernels and the settings.
        forced: The name of a kernel to rank first.
        parents: The kernels that `layer` is a sub-layer of. They are not candidates.
        dispatch_all: Whether to dispatch the built-in kernels behind the winner, even without a scratch limit.
    """
    kernels = [kernel for kernel in context.list_kernels(layer.op) if kernel.name not in parents]
    evaluations = [check_eligibility(kernel, layer, context) for kernel in kernels]
    valid = [evaluation for evaluation in evaluations if evaluation.is_valid]
    valid.sort(key=lambda evaluation: (evaluation.kernel.name != forced, evaluation.priority, evaluation.kernel.name))
    may_skip_dispatch = not dispatch_all and context.settings.max_scratch is None
    has_winner = False
    for evaluation in valid:
        if failure := context.find_build_failure(evaluation.kernel, layer):
            evaluation = evaluation.with_rejection("build", failure.log)
        elif not (has_winner and may_skip_dispatch and evaluation.kernel.is_builtin):
            evaluation = _dispatch_default(evaluation.kernel, layer, context, parents)
        has_winner |= evaluation.is_valid
        yield evaluation
    yield from (evaluation for evaluation in evaluations if not evaluation.is_valid)


def find_winner(
    layer: Layer, context: SelectionContext, forced: str | None = None, parents: tuple[str, ...] = ()
) -> Evaluation | None:
    """Return the first valid evaluation of `rank_kernels`, or None if there is none or it is not the forced one."""
    ranked = rank_kernels(layer, context, forced, parents)
    winner = next((evaluation for evaluation in ranked if evaluation.is_valid), None)
    return winner if winner and forced in (None, winner.kernel.name) else None


def dispatch_kernel(
    evaluation: Evaluation, layer: Layer, context: SelectionContext, parents: tuple[str, ...] = ()
) -> Evaluation:
    """Return a valid evaluation with a schedule for its config or, if it has none, for the first config that fits."""
    result = _dispatch_config(evaluation, layer, context, parents)
    if result.stage != "dispatch" or evaluation.config is not None:
        return result
    for config in list_configs_or_default(evaluation, context.device)[1:_MAX_FALLBACK_CONFIGS]:
        fallback = _dispatch_config(evaluation.with_config(config), layer, context, parents)
        if fallback.is_valid:
            return fallback
    return result


def check_operand_limits(layer: Layer, device: DeviceInfo) -> str | None:
    """Return the reason why `device` cannot store an operand of `layer`, or None if it can store them all."""
    return next(filter(None, (check_storage_limits(spec, device) for spec in layer.operands.values())), None)


def check_eligibility(kernel: Kernel, layer: Layer, context: SelectionContext) -> Evaluation:
    """Return the result of `check_support`, or a rejection if the settings exclude `kernel`."""
    if kernel.third_party and not context.settings.third_party:
        return Evaluation(kernel, layer, stage="key", reason=THIRD_PARTY_DISABLED)
    if pattern := context.settings.find_deny_pattern(kernel.name):
        reason = f"denied by the pattern {pattern!r} (deny, or CLSELECT_DENY)"
        return Evaluation(kernel, layer, stage="key", reason=reason)
    return check_support(kernel, layer, context.device)


@lru_cache(maxsize=128)
def _dispatch_default(kernel: Kernel, layer: Layer, context: SelectionContext, parents: tuple[str, ...]) -> Evaluation:
    return dispatch_kernel(check_support(kernel, layer, context.device), layer, context, parents)


def _dispatch_config(
    evaluation: Evaluation, layer: Layer, context: SelectionContext, parents: tuple[str, ...]
) -> Evaluation:
    kernel, kernel_layer, device = evaluation.kernel, evaluation.kernel_layer, context.device
    if reason := check_operand_limits(layer, device):
        return evaluation.with_rejection("dispatch", reason)
    if not any(layer.operands[name].size for name in layer.output_names):
        return replace(evaluation, schedule=Schedule())

    def schedule_sub_layer(sub_layer: SubLayer) -> Schedule:
        winner = find_winner(sub_layer.layer, context, sub_layer.kernel, (*parents, kernel.name))
        if winner is None or winner.schedule is None:
            raise DispatchError(f"{sub_layer.kernel or 'every kernel'} rejects its step {sub_layer.layer}")
        return winner.schedule

    try:
        config = list_configs(evaluation, device, 1)[0] if evaluation.config is None else evaluation.config
    except Exception as error:
        return evaluation.with_hook_error("configs", error)
    try:
        data = kernel.call_hook("dispatch_data", layer=kernel_layer, device=device, config=config)
        if not isinstance(data, DispatchData):
            return evaluation.with_rejection("error", f"dispatch_data must return a DispatchData, got {data!r}")
        schedule = make_schedule(data, kernel, layer, kernel_layer, context, schedule_sub_layer)
    except DispatchError as error:
        return evaluation.with_rejection("dispatch", str(error))
    except Exception as error:
        return evaluation.with_hook_error("dispatch_data", error)
    return replace(evaluation, config=config, schedule=schedule)
