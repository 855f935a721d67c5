"""The exceptions of clselect. Invalid arguments raise the built-in ValueError and TypeError."""

from collections.abc import Iterable
from difflib import get_close_matches

from clselect_runtime.escaping import escape_control_characters


class Error(Exception):
    """The base class of clselect's exceptions. Control characters in the message are escaped."""

    def __str__(self) -> str:
        return escape_control_characters(super().__str__(), multiline=True)


class NoKernelError(Error):
    """No kernel supports a layer, or the forced kernel does not. The message gives the reason for each rejection."""


class PluginError(Error):
    """A plugin is malformed, for example because a required hook is missing or returns an invalid value."""


class DeviceError(Error):
    """An OpenCL operation failed.

    The causes are a missing driver or device, insufficient memory, a forked process, a failed build and a driver error.
    """


class BuildError(DeviceError):
    """An OpenCL program failed to build, or does not match its launch. The message includes any compiler log."""


def format_unknown_name(category: str, name: object, valid_names: Iterable[str]) -> str:
    """Return the message for an unknown `name` of a `category`, with the closest match and all valid names."""
    choices = sorted(valid_names)
    matches = get_close_matches(str(name), choices, n=1)
    suggestion = f" Did you mean {matches[0]!r}?" if matches else ""
    listing = escape_control_characters(", ".join(choices)) or "nothing"
    return f"unknown {category} {name!r}.{suggestion} Choose from: {listing}"
