"""Builds the Explanation of a selection."""

import re
from typing import Literal

from clselect.core.dispatch import Config
from clselect.core.layer import Layer
from clselect.selection.configs import serialize_config
from clselect.selection.context import SelectionContext
from clselect.selection.decision import decide_kernel, resolve_forced_name
from clselect.selection.evaluation import Evaluation
from clselect.selection.explanation import Candidate, Explanation, LaunchSummary
from clselect.selection.forcing import evaluate_forced_kernel
from clselect.selection.hints import find_hints
from clselect.selection.ranking import THIRD_PARTY_DISABLED, rank_kernels
from clselect.selection.schedule import Step
from clselect.selection.tuning_lookup import describe_stale_result, find_tuned_result
from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.preprocessor import make_program_source
from clselect_runtime.type_aliases import Define


def explain_layer(
    layer: Layer,
    context: SelectionContext,
    forced: str | None = None,
    parents: tuple[str, ...] = (),
    *,
    config: Config = None,
    include_source: bool = False,
) -> Explanation:
    """Return the explanation of `decide_kernel` for the same arguments. A sub-layer's has no hints or timings."""
    forced = resolve_forced_name(layer, context, forced, config)
    decision = decide_kernel(layer, context, forced, parents, config=config)
    winner = decision.evaluation if decision else None
    ranked = list(rank_kernels(layer, context, forced, parents, dispatch_all=False))
    leader = winner
    if leader is None and forced is not None:
        leader = evaluate_forced_kernel(layer, context, forced, config, parents)
    if leader:
        ranked = [leader, *(evaluation for evaluation in ranked if evaluation.kernel is not leader.kernel)]
    ranked.sort(key=lambda evaluation: not evaluation.is_valid)

    hints, seconds, stale_tuning = {}, {}, None
    if not parents:
        hints = find_hints(ranked, layer, context)
        if tuned := find_tuned_result(layer, context):
            seconds = tuned.seconds_by_kernel
        else:
            stale_tuning = describe_stale_result(layer, context)
    candidates = [_make_candidate(evaluation, winner, hints, seconds) for evaluation in ranked]
    candidates += (
        Candidate(kernel=name, status="rejected", stage="key", reason=THIRD_PARTY_DISABLED)
        for name in context.kernels.list_deferred_names()
    )
    explanation = Explanation(
        layer=layer,
        device=str(context.device),
        winner=winner.kernel.name if winner else None,
        decided_by=decision.decided_by if decision else None,
        candidates=tuple(candidates),
        stale_tuning=stale_tuning,
        forced=forced,
    )
    if winner is None or (schedule := winner.schedule) is None:
        return explanation

    launches = [_summarize_launch(step, "prepare", context.device, include_source) for step in schedule.prepare]
    launches += (_summarize_launch(step, "call", context.device, include_source) for step in schedule.launches)
    sub_layers = (
        explain_layer(each.layer, context, each.kernel, (*parents, winner.kernel.name), include_source=include_source)
        for each in schedule.sub_layers
    )
    details = {
        "config": serialize_config(winner.config),
        "launches": tuple(launches),
        "reorders": tuple(schedule.reorders),
        "scratch_bytes": schedule.scratch_bytes,
        "sub_layers": tuple(sub_layers),
    }
    return explanation.model_copy(update=details)


def _make_candidate(
    evaluation: Evaluation, winner: Evaluation | None, hints: dict[str, str], seconds: dict[str, float]
) -> Candidate:
    name = evaluation.kernel.name
    status: Literal["selected", "outranked", "rejected"] = "outranked" if evaluation.is_valid else "rejected"
    return Candidate(
        kernel=name,
        status="selected" if evaluation is winner else status,
        priority=evaluation.priority,
        stage=evaluation.stage,
        reason=evaluation.reason,
        hint=hints.get(name),
        seconds=seconds.get(name),
    )


def _summarize_launch(
    step: Step, when: Literal["prepare", "call"], device: DeviceInfo, include_source: bool
) -> LaunchSummary:
    launch = step.launch
    return LaunchSummary(
        kernel=step.kernel_name,
        entry=launch.entry,
        when=when,
        global_size=tuple(launch.global_size),
        local_size=tuple(launch.local_size) if launch.local_size else None,
        local_memory=launch.local_memory,
        args=tuple(launch.args),
        constants={name: _format_define(value) for name, value in launch.defines.items()},
        source=make_program_source(step.make_complete_launch(), device) if include_source else None,
    )


def _format_define(value: Define) -> str:
    """Return a JIT constant as text, without the unused axes at the end of an index map."""
    text = str(int(value) if isinstance(value, bool) else value)
    return re.sub(r"(, 0, 0)+\)$", ")", text) if isinstance(value, tuple) else text
