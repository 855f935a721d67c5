"""Creation of the DeviceInfo of an OpenCL device."""

import platform
from functools import partial

import pyopencl as cl

from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.device_properties import read_device_fields
from clselect_runtime.driver.feature_probe import probe_vnni


def describe_device(device: cl.Device) -> DeviceInfo:
    """Return the description of `device`, from its properties and from feature probes."""
    fields = read_device_fields(partial(getattr, device), platform.machine().lower())
    if fields["architecture"] == "avx512" and probe_vnni(device):
        fields["features"] |= {"vnni"}
    platform_devices = device.platform.get_devices()
    index = platform_devices.index(device) if device in platform_devices else 0  # A sub-device is not listed.
    return DeviceInfo(**fields, platform=device.platform.name.strip(), index=index)
