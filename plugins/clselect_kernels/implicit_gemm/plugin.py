"""The kernel plugin that runs one operator on one implicit-GEMM core."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Generic, Protocol, TypeVar

import clselect as cs

from ..common.keys import BYTE_DTYPES, FLOAT_DTYPES, get_padding_features, make_key
from .problem import Problem

ConfigT = TypeVar("ConfigT")
LayerT = TypeVar("LayerT", bound=cs.Layer)


class Core(Protocol[ConfigT]):
    """The kernel hooks of the same names, on a `Problem` instead of a layer."""

    def get_key_fields(self, op: str) -> Mapping[str, Collection[str]]:
        """Return overrides of the default key, which accepts every float and 8-bit layer in NCHW and NHWC."""

    def validate(self, problem: Problem, device: cs.DeviceInfo) -> str | None:
        """Return the reason why `problem` is unsupported, or None."""

    def priority(self, problem: Problem, device: cs.DeviceInfo) -> float:
        """Return the core's priority. The lowest value is selected."""

    def configs(self, problem: Problem, device: cs.DeviceInfo) -> Iterable[ConfigT]:
        """Return the configs to tune, the default first."""

    def dispatch_data(self, problem: Problem, device: cs.DeviceInfo, config: ConfigT) -> cs.DispatchData:
        """Return the launches and buffers of `config`."""


class ImplicitGemmKernel(Generic[LayerT, ConfigT]):
    """A kernel plugin that converts each layer to a `Problem` and forwards the hooks to a core.

    Args:
        name: The kernel name, as "<operator>.<technique>".
        create_problem: The operator's `Problem` constructor.
        core: The implementation.
    """

    def __init__(self, name: str, create_problem: Callable[[LayerT], Problem], core: Core[ConfigT]) -> None:
        self.name = name
        self.create_problem = create_problem
        self.core = core

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        op = self.name.partition(".")[0]
        fields: dict[str, Any] = {"dtypes": FLOAT_DTYPES | BYTE_DTYPES, "reorder": None if op == "gemm" else "NHWC"}
        fields.update(self.core.get_key_fields(op))
        return make_key(op, extra_features=get_padding_features(op), **fields)

    @cs.hookimpl
    def validate(self, layer: LayerT, device: cs.DeviceInfo) -> str | None:
        return self.core.validate(self.create_problem(layer), device)

    @cs.hookimpl
    def priority(self, layer: LayerT, device: cs.DeviceInfo) -> float:
        return self.core.priority(self.create_problem(layer), device)

    @cs.hookimpl
    def configs(self, layer: LayerT, device: cs.DeviceInfo) -> Iterable[ConfigT]:
        return self.core.configs(self.create_problem(layer), device)

    @cs.hookimpl
    def dispatch_data(self, layer: LayerT, device: cs.DeviceInfo, config: ConfigT) -> cs.DispatchData:
        return self.core.dispatch_data(self.create_problem(layer), device, config)
