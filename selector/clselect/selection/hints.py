"""Hints: the smallest change to a layer with which a rejected kernel would be selected."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations, product
from typing import TypeAlias

from clselect.core.layer import Layer
from clselect.core.shape_options import Options
from clselect.plugin.kernel_registry import Kernel
from clselect.selection.context import SelectionContext
from clselect.selection.evaluation import Evaluation, check_support
from clselect.selection.ranking import find_winner
from clselect_runtime.dtypes import DTYPES

_Changes: TypeAlias = tuple[tuple[str, str], ...]

_FLOAT_TYPES = sorted((name for name, dtype in DTYPES.items() if dtype.is_float), key=lambda name: name != "float32")
"""The types that a hint may suggest, starting with float32."""


def find_hints(ranked: Sequence[Evaluation], layer: Layer, context: SelectionContext) -> dict[str, str]:
    """Return, by kernel name, a change of layout, type or precision that makes a rejected kernel win.

    Each hint is verified by a selection, and gives a better priority than any kernel has for `layer`.
    """
    priorities = (each.priority for each in ranked if each.is_valid and each.priority is not None)
    best_priority = min(priorities, default=math.inf)
    hints = {}
    for evaluation in ranked:
        if _may_be_resolvable(evaluation, context) and (
            hint := _find_hint(evaluation.kernel, layer, context, best_priority)
        ):
            hints[evaluation.kernel.name] = hint
    return hints


def _may_be_resolvable(evaluation: Evaluation, context: SelectionContext) -> bool:
    kernel = evaluation.kernel
    if kernel.key.find_missing_capabilities(context.device):
        return False
    # No built-in `validate` depends on these options, and trying them would double the time of an explanation.
    return evaluation.stage == "key" or (evaluation.stage == "validate" and not kernel.is_builtin)


def _find_hint(kernel: Kernel, layer: Layer, context: SelectionContext, best_priority: float) -> str | None:
    for changes in _generate_changes(kernel, layer):
        try:
            changed_layer = _apply_changes(layer, changes)
        except (ValueError, TypeError):
            continue
        priority = check_support(kernel, changed_layer, context.device).priority
        if priority is None or priority >= best_priority:
            continue
        winner = find_winner(changed_layer, context)
        if winner and winner.kernel is kernel:
            return f"it would be selected with {' and '.join(f'{name}={value!r}' for name, value in changes)}"
    return None


def _generate_changes(kernel: Kernel, layer: Layer) -> Iterator[_Changes]:
    """Yield the changes that the key requires, then those combined with more and more optional ones."""
    key, required = kernel.key, layer.required_key
    alternatives = {
        "precision": ["fast"] if layer.precision == "exact" else [],
        "layout": sorted(set(key.layouts) - set(required.layouts)) if required.layouts else [],
        "dtype": [dtype for dtype in _FLOAT_TYPES if layer.is_float and dtype in key.dtypes and dtype != layer.dtype],
    }
    is_required = {
        "precision": key.precision == "fast" and layer.precision == "exact",
        "layout": not key.reorder and not set(required.layouts) <= set(key.layouts),
        "dtype": layer.dtype not in key.dtypes,
    }
    required_names = [name for name in alternatives if is_required[name]]
    optional_names = [] if kernel.is_builtin else [name for name in alternatives if not is_required[name]]
    for count in range(0 if required_names else 1, len(optional_names) + 1):
        for extra_names in combinations(optional_names, count):
            names = (*required_names, *extra_names)
            for values in product(*(alternatives[name] for name in names)):
                yield tuple(zip(names, values, strict=True))


@lru_cache(maxsize=16)  # Several kernels request the same change.
def _apply_changes(layer: Layer, changes: _Changes) -> Layer:
    options: Options = dict(changes)
    layout = options.pop("layout", None)
    if "dtype" in options:
        options["out_dtype"] = None
    if options:
        layer = layer.replace(**options)
    return layer.with_layouts(layout, layout) if layout else layer
