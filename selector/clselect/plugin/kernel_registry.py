"""The registered kernels."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pluggy

from clselect.core import arguments
from clselect.core.key import COMMON_FEATURES, ParamsKey
from clselect.plugin import hookspecs
from clselect.plugin.hookspecs import PROJECT
from clselect.plugin.operator_registry import get_operator
from clselect.plugin.registry import Registry
from clselect_runtime.errors import PluginError, format_unknown_name

_REQUIRED_HOOKS = ("supported_key", "dispatch_data")
_HOOKS = (*_REQUIRED_HOOKS, "validate", "priority", "configs")


@dataclass(frozen=True, eq=False)
class Kernel:
    """A registered kernel.

    Attributes:
        name: The kernel's name.
        key: What it supports.
        package: The distribution that provides it or, for a kernel from `register`, its top-level module.
        plugin: The object that implements the hooks.
        third_party: Whether it comes from another package's entry point.
    """

    name: str
    key: ParamsKey
    package: str
    plugin: object = field(repr=False)
    _hooks: Mapping[str, pluggy.HookImpl] = field(repr=False)
    third_party: bool = False

    @property
    def is_builtin(self) -> bool:
        """Whether the kernel is a part of clselect."""
        return self.package == PROJECT

    def call_hook(self, hook: str, default: object = None, **available_arguments: object) -> object:
        """Return the result of this kernel's `hook`, or `default` if it does not implement that hook.

        pluggy's own call would not report which plugin answered or raised.
        """
        implementation = self._hooks.get(hook)
        if implementation is None:
            return default
        declared = {*implementation.argnames, *implementation.kwargnames}
        return implementation.function(
            **{name: value for name, value in available_arguments.items() if name in declared}
        )


def load_kernel(plugin: object, package: str | None = None) -> Kernel:
    """Validate a plugin object and read its key. `package` is the distribution of its entry point, if it has one."""
    if isinstance(plugin, type):
        raise PluginError(f"a kernel must be an instance, got the class {plugin.__name__}: pass {plugin.__name__}()")
    name = getattr(plugin, "name", None)
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise PluginError(f"kernel {type(plugin).__name__} needs a `name` of printable text, got {name!r}")
    hooks = _collect_hooks(plugin, name)
    module = type(plugin).__module__.partition(".")[0]
    return Kernel(name, _read_key(name, hooks), package or module, plugin, hooks, package not in (None, PROJECT))


def _collect_hooks(plugin: object, name: str) -> dict[str, pluggy.HookImpl]:
    manager = pluggy.PluginManager(PROJECT)
    manager.add_hookspecs(hookspecs)
    try:
        manager.register(plugin, name)
    except pluggy.PluginValidationError as error:
        raise PluginError(f"kernel {name!r} is malformed: {error}") from None
    hooks = {caller.name: caller.get_hookimpls()[0] for caller in manager.get_hookcallers(plugin) or ()}
    if unknown_hooks := hooks.keys() - _HOOKS:
        raise PluginError(f"kernel {name!r} has an {format_unknown_name('hook', min(unknown_hooks), _HOOKS)}")
    for hook in _HOOKS:
        if hook not in hooks and (hasattr(plugin, hook) or hook in _REQUIRED_HOOKS):
            raise PluginError(f"kernel {name!r} needs {hook} to be a method marked @clselect.hookimpl")
    return hooks


def _read_key(name: str, hooks: Mapping[str, pluggy.HookImpl]) -> ParamsKey:
    try:
        key = hooks["supported_key"].function()
    except Exception as error:
        raise PluginError(f"kernel {name!r} failed in supported_key: {type(error).__name__}: {error}") from error
    if not isinstance(key, ParamsKey):
        raise PluginError(f"kernel {name!r} must return a ParamsKey from supported_key, got {key!r}")
    try:
        known_features = COMMON_FEATURES | get_operator(key.op).layer_type.operator_features
        arguments.reject_unknown_names(f"feature of {key.op}", key.features, known_features)
    except ValueError as error:
        raise PluginError(f"kernel {name!r} has an invalid key: {error}") from None
    return key


KERNEL_REGISTRY: Registry[Kernel] = Registry("kernel", "clselect.kernels", load_kernel)


def register(kernel: object) -> None:
    """Add a kernel, replacing any of the same name. It is a candidate from the next selection on.

    Args:
        kernel: An object with a `name` and hooks.

    Raises:
        PluginError: If the kernel is malformed, or its key names an unknown operator or feature.
    """
    KERNEL_REGISTRY.add_item(load_kernel(kernel))


def unregister(name: str) -> None:
    """Remove the kernel called `name`. Existing plans keep working.

    Args:
        name: The kernel's `name`.

    Raises:
        ValueError: If there is no such kernel.
    """
    KERNEL_REGISTRY.remove_item(name)


def kernels() -> list[Kernel]:
    """Return every registered kernel, sorted by name."""
    return list(KERNEL_REGISTRY.get_snapshot().items.values())
