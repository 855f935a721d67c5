"""The values of a layer's `activation` option. Each stands for one post-op."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from clselect.core import arguments
from clselect.core.post_ops import PostOp

PARAMETERLESS_ACTIVATIONS = ("relu", "relu6", "sigmoid", "tanh", "silu", "gelu", "hardswish")
ACTIVATIONS = frozenset({*PARAMETERLESS_ACTIVATIONS, "leaky_relu", "clamp", "prelu"})
"""Every kind of activation. A kernel that uses the shared epilogue supports all of them."""


@dataclass(frozen=True)
class LeakyReLU:
    """The activation `v if v >= 0 else slope * v`.

    Attributes:
        slope: A finite factor for negative values.
    """

    slope: float = 0.01
    kind: Literal["leaky_relu"] = field(default="leaky_relu", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        self.__dict__["slope"] = _parse_finite("slope", self.slope)


@dataclass(frozen=True)
class PReLU:
    """LeakyReLU with a slope for each output channel.

    Attributes:
        slopes: One finite slope, or one for each output channel.
    """

    slopes: tuple[float, ...]
    kind: Literal["prelu"] = field(default="prelu", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        self.__dict__["slopes"] = tuple(_parse_finite("slopes", slope) for slope in np.ravel(self.slopes).tolist())


@dataclass(frozen=True)
class Clamp:
    """The activation that limits values to a closed range.

    Attributes:
        low: The lower bound. None or -inf means no bound.
        high: The upper bound, at least `low`. None or inf means no bound.
    """

    low: float | None = None
    high: float | None = None
    kind: Literal["clamp"] = field(default="clamp", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        for name, unbounded in (("low", -math.inf), ("high", math.inf)):
            bound = getattr(self, name)
            self.__dict__[name] = None if bound is None or bound == unbounded else _parse_finite(name, bound)
        if self.bounds[0] > self.bounds[1]:
            raise ValueError(f"Clamp needs low <= high, got {self.low} and {self.high}")

    @property
    def bounds(self) -> tuple[float, float]:
        """(low, high), with an infinity for a missing bound."""
        return -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high


Activation: TypeAlias = str | LeakyReLU | PReLU | Clamp


def parse_activation(value: object) -> Activation | None:
    """Return the activation that a name, an instance or a JSON object describes."""
    if value is None or isinstance(value, LeakyReLU | PReLU | Clamp):
        return value
    if isinstance(value, Mapping):
        activation: Activation = arguments.parse_tagged_union("activation", value, (LeakyReLU, PReLU, Clamp))
        return activation
    return arguments.parse_choice("activation", value, PARAMETERLESS_ACTIVATIONS)


def get_activation_kind(activation: Activation | None) -> str:
    """Return the activation's name in ACTIVATIONS, or "none"."""
    if activation is None:
        return "none"
    return activation if isinstance(activation, str) else activation.kind


def convert_to_post_op(activation: Activation) -> PostOp:
    """Return the post-op that computes `activation`."""
    match activation:
        case LeakyReLU():
            return PostOp("leaky_relu", activation.slope)
        case PReLU():
            return PostOp("leaky_relu", activation.slopes)
        case Clamp():
            return PostOp("clamp", *activation.bounds)
    return PostOp(activation)


def _parse_finite(name: str, value: object) -> float:
    number = arguments.parse_real(name, value)
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, got {value}")
    return number
