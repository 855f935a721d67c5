"""The precedence of selections: a forced kernel, then a tuning result, then the ranking by priority."""

from typing import Literal, NamedTuple, TypeAlias

from clselect.core.dispatch import Config
from clselect.core.layer import Layer
from clselect.selection.context import SelectionContext
from clselect.selection.evaluation import Evaluation
from clselect.selection.forcing import evaluate_forced_kernel
from clselect.selection.ranking import find_winner
from clselect.selection.tuning_lookup import find_tuned_result

DecidedBy: TypeAlias = Literal["forced", "tuned", "priority"]


class Decision(NamedTuple):
    """The dispatched evaluation of the winning kernel, and the rule that chose it."""

    evaluation: Evaluation
    decided_by: DecidedBy


def decide_kernel(
    layer: Layer,
    context: SelectionContext,
    forced: str | None = None,
    parents: tuple[str, ...] = (),
    *,
    config: Config = None,
) -> Decision | None:
    """Return the decision for `layer`, or None if no kernel, or not the forced one, can run it.

    Tuning results do not apply to a sub-layer, which is a layer with `parents`.

    Raises:
        NoKernelError: If `forced` is not a kernel of the layer's operator.
        ValueError: If `config` is not a config of the kernel.
    """
    if (forced := resolve_forced_name(layer, context, forced, config)) is not None:
        evaluation = evaluate_forced_kernel(layer, context, forced, config, parents)
        return Decision(evaluation, "forced") if evaluation.is_valid else None
    if not parents and (tuned := find_tuned_result(layer, context)):
        return Decision(tuned.evaluation, "tuned")
    winner = find_winner(layer, context, parents=parents)
    return Decision(winner, "priority") if winner else None


def resolve_forced_name(layer: Layer, context: SelectionContext, forced: str | None, config: Config) -> str | None:
    """Return the name of the forced kernel. A `config` alone forces the kernel that is selected without it."""
    if forced is None and config is not None and (decision := decide_kernel(layer, context)):
        return decision.evaluation.kernel.name
    return forced
