"""Chooses the form in which a layer runs: on its operands' views, or dense and unfused in a kernel's own layout."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress

from clselect.core.layer import RESIDUAL, Layer
from clselect.core.shape_options import Options
from clselect.graph.overrides import KernelOverride
from clselect.ops.elementwise import Elementwise
from clselect.ops.gemm import Gemm
from clselect.plugin.hookspecs import REFERENCE_PRIORITY
from clselect.plugin.kernel_registry import Kernel
from clselect.selection.context import SelectionContext
from clselect.selection.evaluation import Evaluation, check_support
from clselect.selection.forcing import evaluate_forced_kernel
from clselect.selection.ranking import find_winner
from clselect.selection.tuning_lookup import find_tuned_result, list_candidates

CLAIMING_PRIORITY = 2
"""A third-party kernel with a lower priority gets every layer that it could run in its own layout and unfused."""


def choose_form(
    layer: Layer, viewed: Layer, input_layout: str, context: SelectionContext, override: KernelOverride | None = None
) -> Layer:
    """Return the form of a layer to run.

    Args:
        layer: The dense layer.
        viewed: The same layer on the views and layouts that its operands have. It needs no copies, so it wins ties.
        input_layout: The layout of the first input. Among dense forms, those in it win ties.
        context: The kernels and the device.
        override: The kernel that is forced on the layer's node.

    Raises:
        ValueError: If the forced kernel or config can run no form.
    """
    if override:
        return _choose_forced_form(layer, viewed, input_layout, context, override)
    if claimed := find_claimed_form(layer, viewed, context, input_layout):
        return claimed
    kernels = context.list_kernels(layer.op)
    if any(_is_optimized_builtin(kernel, viewed, context) for kernel in kernels):
        return viewed
    forms = [viewed, *_list_dense_forms(layer, kernels, input_layout)]
    return min(forms, key=lambda form: _compute_rank(find_winner(form, context), form))


def find_claimed_form(
    layer: Layer, viewed: Layer, context: SelectionContext, input_layout: str = "NCHW"
) -> Layer | None:
    """Return the dense form that a claiming kernel wins, or None if there is none or one wins `viewed`.

    A kernel that lost the tuning of any form claims only the forms whose tuning it won.
    """
    kernels = [kernel for kernel in context.list_kernels(layer.op) if not kernel.is_builtin]
    if not kernels:
        return None
    forms = [viewed, *_list_dense_forms(layer, kernels, input_layout)]
    tuned_winners = {form: tuned.evaluation for form in forms if (tuned := find_tuned_result(form, context))}
    losing_kernels = {
        candidate.kernel
        for form, winner in tuned_winners.items()
        for candidate in list_candidates(form, context)
        if candidate.kernel is not winner.kernel
    }

    def compute_claim_rank(form: Layer) -> tuple[float, bool]:
        if winner := tuned_winners.get(form):
            can_claim = not winner.kernel.is_builtin
        else:
            winner = find_winner(form, context)
            can_claim = winner is not None and winner.kernel not in losing_kernels
        return _compute_rank(winner if can_claim else None, form)

    best = min(forms, key=compute_claim_rank)
    return best if best is not viewed and compute_claim_rank(best)[0] < CLAIMING_PRIORITY else None


def _choose_forced_form(
    layer: Layer, viewed: Layer, input_layout: str, context: SelectionContext, override: KernelOverride
) -> Layer:
    """Return the form with the longest epilogue that the forced kernel runs, preferably without its own reorders."""
    kernels = [kernel for kernel in context.list_kernels(layer.op) if kernel.name == override.kernel]
    reordered_forms = []
    config_error, reason = None, None
    for form in dict.fromkeys([viewed, *_list_dense_forms(layer, kernels, input_layout)]):
        try:
            evaluation = evaluate_forced_kernel(form, context, override.kernel, override.config)
        except ValueError as error:
            config_error = config_error or str(error).replace("\n  ", " ")
            continue
        if not evaluation.is_valid:
            reason = evaluation.reason  # The last form is the simplest, so it has the fewest causes.
        elif evaluation.kernel_layer == form:
            return form
        else:
            reordered_forms.append(form)
    if not reordered_forms:
        raise ValueError(f"cannot run on the forced kernel {override.kernel!r}: {config_error or reason}")
    return reordered_forms[0]


def _compute_rank(winner: Evaluation | None, form: Layer) -> tuple[float, bool]:
    """Return the winner's priority, and whether it is a third-party kernel that would reorder its operands."""
    if winner is None or winner.priority is None:
        return math.inf, False
    return winner.priority, not winner.kernel.is_builtin and winner.kernel_layer != form


def _is_optimized_builtin(kernel: Kernel, layer: Layer, context: SelectionContext) -> bool:
    if not kernel.is_builtin or context.settings.find_deny_pattern(kernel.name):
        return False
    priority = check_support(kernel, layer, context.device).priority
    return priority is not None and priority < REFERENCE_PRIORITY


def _list_dense_forms(layer: Layer, kernels: Iterable[Kernel], input_layout: str) -> list[Layer]:
    """Return `layer` with ever shorter epilogues, each in every layout of `kernels`, starting with `input_layout`."""
    layout_pairs = {
        (layout, layout if layout in (kernel.key.out_layouts or [layout]) else min(kernel.key.out_layouts or ()))
        for kernel in kernels
        for layout in kernel.key.layouts
    }
    forms = []
    for form in _iterate_epilogue_prefixes(layer):
        for layouts in sorted(layout_pairs, key=lambda pair: (pair[0] != input_layout, pair)):
            with suppress(ValueError):  # The layer's rank may not allow the layout.
                forms.append(form.with_layouts(*layouts))
        if not layout_pairs:
            forms.append(form)
    return list(dict.fromkeys(forms))


def _iterate_epilogue_prefixes(layer: Layer) -> Iterator[Layer]:
    """Yield `layer`, then `layer` without its post-ops, then without any epilogue."""
    yield layer
    if isinstance(layer, Elementwise):
        return
    if layer.post_ops:
        reads_residual = any(RESIDUAL in post_op.tensor_names for post_op in layer.post_ops)
        yield layer.replace(post_ops=(), residual=layer.residual and not reads_residual)
    if layer.is_float:
        changes: Options = {"activation": None, "residual": False, "post_ops": ()}
        if layer.bias_operand and getattr(layer, "bias", None) is True:
            changes["bias"] = False
        if isinstance(layer, Gemm) and layer.beta == 1:
            changes["c"] = None
        yield layer.replace(**changes)
