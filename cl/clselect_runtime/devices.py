"""Resolution of the `device` parameter. The driver is imported only when a device must be opened."""

import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, TypeAlias, Union

from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.fork_guard import raise_if_forked
from clselect_runtime.tensor import TensorDevice

if TYPE_CHECKING:
    from clselect_runtime.driver.device import Device, Queue

DeviceLike: TypeAlias = Union[DeviceInfo, TensorDevice, "Queue", str, os.PathLike[str], None]
"""The forms of a `device` parameter, which `device_info` describes."""


def devices() -> list[DeviceInfo]:
    """List the OpenCL devices of this machine.

    Returns:
        Their descriptions in order of preference, with GPUs first. The list is empty if no driver is installed.

    Raises:
        DeviceError: A driver fails, or the process was forked.
    """
    from clselect_runtime.driver import discovery

    return discovery.describe_devices()


def open_device(device: DeviceLike = None) -> "Device":
    """Return the open Device for `device`, which has any form that `device_info` accepts and must be present."""
    raise_if_forked()
    from clselect_runtime.driver import discovery

    return discovery.find_device(_load_description(device) or device)


def device_info(device: DeviceLike = None) -> DeviceInfo:
    """Return the description of a device.

    Args:
        device: None for the default device, "cpu", "gpu", a substring of a device or platform name, a `tensor.device`
            or an in-order pyopencl queue. It may also be a DeviceInfo, the path of a profile or a name in
            `profiles()`; these need no driver, and the device need not be present.

    Returns:
        The description that kernel selection uses.

    Raises:
        DeviceError: No device matches `device`, or the process was forked.
        TypeError: `device` is not one of the accepted types.
        ValueError: The profile is invalid, or the queue is out-of-order.
    """
    return _load_description(device) or open_device(device).info


def empty_cache(device: DeviceLike = None) -> None:
    """Return idle pooled memory to the driver. Live tensors, plans and networks keep theirs.

    It does not wait: the driver frees a block that queued work still uses when that work is done.

    Args:
        device: The device or pyopencl queue whose pool is emptied. None empties the pool of every open one.

    Raises:
        DeviceError: No device matches `device`, or the process was forked.
        TypeError: `device` is not one of the accepted types.
    """
    if device is not None:
        open_device(device).empty_cache()
    elif "pyopencl" in sys.modules:
        raise_if_forked()
        from clselect_runtime.driver import discovery

        for opened in discovery.get_open_devices():
            opened.empty_cache()


@cache
def profiles() -> Mapping[str, DeviceInfo]:
    """Return the built-in device profiles.

    Returns:
        A read-only mapping from a name, which every `device` parameter accepts, to its description.
    """
    return MappingProxyType({name: DeviceInfo.load(path) for name, path in _find_profile_paths().items()})


@cache
def _find_profile_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).with_name("profiles").glob("*.json"))}


def _load_description(device: DeviceLike) -> DeviceInfo | None:
    """Return the DeviceInfo that `device` is or names, or None if only a driver can resolve `device`."""
    if isinstance(device, str) and device.lower() in _find_profile_paths():
        return profiles()[device.lower()]
    if isinstance(device, os.PathLike) or (isinstance(device, str) and device.lower().endswith(".json")):
        return DeviceInfo.load(device)
    return device if isinstance(device, DeviceInfo) else None
