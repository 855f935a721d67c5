"""The hooks of a kernel plugin, in the order in which the selector calls them.

A kernel is an object with a `name` and these methods, each marked `@clselect.hookimpl`. `supported_key` and
`dispatch_data` are required. An implementation declares only the parameters that it uses. Every hook is a pure
function: it compiles and allocates nothing.
"""

from collections.abc import Iterable

import pluggy

from clselect.core.dispatch import Config, DispatchData
from clselect.core.key import ParamsKey
from clselect.core.layer import Layer
from clselect_runtime.device_info import DeviceInfo

PROJECT = "clselect"
DEFAULT_PRIORITY = 10
REFERENCE_PRIORITY = 1e6
"""The priority of a reference kernel, which runs only if no other kernel is valid."""

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)
"""The decorator that marks a kernel's method as a hook."""


@hookspec
def supported_key() -> ParamsKey:
    """Return what the kernel supports. It is called once, on registration. No other hook sees a layer outside it."""
    raise NotImplementedError


@hookspec
def validate(layer: Layer, device: DeviceInfo) -> str | None:
    """Return the reason why the kernel cannot compute `layer`, or None if it can.

    Args:
        layer: A layer that the key covers, translated to the key's `reorder` layout if necessary.
        device: The target device.
    """


@hookspec
def priority(layer: Layer, device: DeviceInfo, reordered: bool) -> float:
    """Return the kernel's rank for a valid layer. The lowest wins.

    Built-in kernels use 2 to 9, a kernel without this hook has 10, and reference kernels use REFERENCE_PRIORITY.

    Args:
        layer: The layer that `validate` accepted.
        device: The target device.
        reordered: Whether the selector would copy tensors to the key's `reorder` layout and back.
    """
    raise NotImplementedError


@hookspec
def configs(layer: Layer, device: DeviceInfo) -> Iterable[Config]:
    """Return the variants that the tuner may time, starting with the default.

    An untuned selection takes only the first item, so a generator can defer the work for the others.

    Args:
        layer: The layer that `validate` accepted.
        device: The target device.
    """
    raise NotImplementedError


@hookspec
def dispatch_data(layer: Layer, device: DeviceInfo, config: Config) -> DispatchData:
    """Return the launches and buffers that compute `layer`.

    Args:
        layer: The layer that `validate` accepted.
        device: The target device.
        config: One item of `configs`, or None for a kernel without that hook.
    """
    raise NotImplementedError
