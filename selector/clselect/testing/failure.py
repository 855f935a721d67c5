"""The error of a failed check."""

import traceback
from typing import Self

from clselect.core.layer import Layer
from clselect.selection.configs import format_config_literal
from clselect.selection.evaluation import Evaluation
from clselect_runtime.errors import Error


class ConformanceError(Error, AssertionError):
    """A kernel failed `check_kernel` or `sanitize_kernel`.

    Attributes:
        layer: The smallest layer that it failed on, or None if the failure concerns no single layer.
    """

    def __init__(self, message: str, layer: Layer | None = None) -> None:
        super().__init__(message)
        self.layer = layer

    def __reduce__(self) -> tuple[type[Self], tuple[str, Layer | None]]:
        return type(self), (str(self), self.layer)


def make_conformance_error(layer: Layer, evaluation: Evaluation, reason: str) -> ConformanceError:
    """Return an error that names the kernel, `reason`, the layer and the config, with any hook's traceback."""
    lines = [f"{evaluation.kernel.name} fails: {reason}", f"layer: {layer}"]
    if evaluation.config is not None:
        lines.append(f"config: {format_config_literal(evaluation.config)}")
    if evaluation.hook_error is not None:
        lines.append("".join(traceback.format_exception(evaluation.hook_error)).rstrip())
    error = ConformanceError("\n".join(lines), layer)
    error.__cause__ = evaluation.hook_error
    return error
