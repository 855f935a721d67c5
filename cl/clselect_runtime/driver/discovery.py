"""Enumeration, ranking and opening of this machine's OpenCL devices."""

import os
import weakref
from functools import cache, lru_cache
from threading import RLock

import pyopencl as cl

from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.device_properties import get_device_kind
from clselect_runtime.driver.describe import describe_device
from clselect_runtime.driver.device import Device
from clselect_runtime.driver.error_translation import driver_call
from clselect_runtime.errors import DeviceError

_NO_DRIVER_MESSAGE = (
    "no OpenCL device was found. For a CPU on x86-64 Linux, install clselect with the extra 'cpu' "
    '(pip install ".[cpu]" in its checkout); on any Linux, install PoCL (apt install pocl-opencl-icd). '
    "For a GPU, install its vendor's OpenCL driver"
)
_KINDS_BY_PREFERENCE = ("simulator", "accelerator", "cpu", "gpu")  # The last is preferred.

_open_lock = RLock()
_open_devices: dict[cl.Device, Device] = {}
_get_description = cache(describe_device)


def describe_devices() -> list[DeviceInfo]:
    """Return the descriptions of all devices, in order of preference."""
    with driver_call("list the devices"):
        return [_get_description(device) for device in _list_devices()]


def find_device(request: object) -> Device:
    """Return the open Device for a Device, a pyopencl queue, a DeviceInfo, a name, or None for the default."""
    if isinstance(request, Device):
        return request
    with _open_lock:
        if isinstance(request, cl.CommandQueue):
            return _open_on_queue(request)
        if isinstance(request, DeviceInfo):
            return _open_by_description(request.platform, request.name, request.index)
        if request is None:
            return _open_default(os.environ.get("PYOPENCL_CTX"))
        if isinstance(request, str):
            return _open_by_name(request.lower())
    raise TypeError(
        "device must be 'cpu', 'gpu', part of a device's name, an entry of devices() or a pyopencl queue, "
        f"got {type(request).__name__}"
    )


@cache
def _list_devices() -> list[cl.Device]:
    """Return the devices of all platforms, in order of preference."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    devices: list[cl.Device] = []
    for platform in platforms:
        try:
            devices += platform.get_devices()
        except cl.Error:
            continue  # The driver is installed, but its hardware is absent.
    return sorted(devices, key=_compute_preference, reverse=True)


def _compute_preference(device: cl.Device) -> tuple[int, ...]:
    """Return a sort key that is larger for a device that is likely to be faster."""
    kind = "simulator" if _is_simulator(device) else get_device_kind(device.type)
    is_discrete = not device.host_unified_memory
    is_intel_cpu_runtime = kind == "cpu" and "Intel" in device.platform.name
    throughput = device.max_compute_units * device.max_clock_frequency
    return _KINDS_BY_PREFERENCE.index(kind), is_discrete, is_intel_cpu_runtime, throughput


def _is_simulator(device: cl.Device) -> bool:
    return "oclgrind" in device.platform.name.lower()


def _list_hardware_devices() -> list[cl.Device]:
    """Return the devices that are not simulators, or raise DeviceError if there are none."""
    if devices := [device for device in _list_devices() if not _is_simulator(device)]:
        return devices
    raise DeviceError(_NO_DRIVER_MESSAGE)


def _make_not_found_error(request: str) -> DeviceError:
    available = "; ".join(
        f"{get_device_kind(device.type)} {device.name.strip()} ({device.platform.name})"
        for device in _list_hardware_devices()
    )
    return DeviceError(f"no device matches {request}. This machine has: {available}")


@lru_cache(maxsize=8)
def _open_default(pyopencl_ctx: str | None) -> Device:
    if not pyopencl_ctx or not _list_devices():
        return _open_device(_list_hardware_devices()[0])
    try:
        device = cl.choose_devices(interactive=False, answers=pyopencl_ctx.split(":"))[0]
    except (RuntimeError, cl.Error, IndexError):
        raise _make_not_found_error(f"PYOPENCL_CTX={pyopencl_ctx!r}") from None
    return _open_device(device)


@lru_cache(maxsize=32)
def _open_by_name(name: str) -> Device:
    if name in ("cpu", "gpu"):
        matches = [device for device in _list_hardware_devices() if get_device_kind(device.type) == name]
    else:
        labels = {device: f"{device.name.strip()} ({device.platform.name.strip()})" for device in _list_devices()}
        matches = [device for device, label in labels.items() if name in label.lower()]
        matches += [device for device in _list_devices() if name in device.platform.version.lower()]
    if not matches:
        raise _make_not_found_error(repr(name))
    return _open_device(matches[0])


@lru_cache(maxsize=32)
def _open_by_description(platform: str, name: str, index: int) -> Device:
    for device, info in zip(_list_devices(), describe_devices(), strict=True):
        if (info.platform, info.name, info.index) == (platform, name, index):
            return _open_device(device)
    raise _make_not_found_error(f"{name!r}: the profile of an absent device supports select and explain only")


def _open_device(device: cl.Device) -> Device:
    if device not in _open_devices:
        with driver_call(f"open {device.name.strip()}"):
            context = cl.Context([device])
            _open_devices[device] = Device(context, cl.CommandQueue(context), _get_description(device))
    return _open_devices[device]


class _QueueLease:
    """An attribute of the user's queue object, which keeps the queue's Device alive for as long as that object lives.

    A pyopencl queue supports attributes but no weak references.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        # The plans refer to the device, and that cycle would keep its memory until a full garbage collection.
        weakref.finalize(self, _clear_plans, weakref.ref(device))


def _clear_plans(device_reference: weakref.ref[Device]) -> None:
    if device := device_reference():
        device.clear_plans()


# By queue handle. A Device retains its queue, so the driver cannot reuse the handle while the entry exists.
_user_devices: weakref.WeakValueDictionary[int, Device] = weakref.WeakValueDictionary()
_leases: weakref.WeakValueDictionary[int, _QueueLease] = weakref.WeakValueDictionary()


def get_open_devices() -> list[Device]:
    """Return the devices that are open, those on users' queues included."""
    with _open_lock:
        return [*_open_devices.values(), *_user_devices.values()]


def _open_on_queue(queue: cl.CommandQueue) -> Device:
    """Return the one Device for the handle of `queue`, creating it if necessary."""
    lease: _QueueLease | None = vars(queue).get("_clselect_lease")
    if lease:
        return lease.device
    for opened in _open_devices.values():
        if opened.queue == queue:
            return opened
    handle = queue.int_ptr
    if (device := _user_devices.get(handle)) is None:
        device = _user_devices[handle] = _create_device(queue)
    if queue is not device.queue:
        lease = _leases[handle] = _leases.get(handle) or _QueueLease(device)
        vars(queue)["_clselect_lease"] = lease
    return device


def _create_device(queue: cl.CommandQueue) -> Device:
    with driver_call("use the given queue"):
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise ValueError("device must be an in-order queue, got an out-of-order one")
        # A second object for the same handle, so that the Device does not keep the user's object alive.
        return Device(queue.context, cl.CommandQueue.from_int_ptr(queue.int_ptr), _get_description(queue.device))
