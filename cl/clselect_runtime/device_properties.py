"""Conversion of OpenCL device properties, from a driver or from `clinfo`, to the fields of a DeviceInfo."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

# The KB of static `local` arrays per work-group, by compute capability. The driver reports 48 for all of them.
# Only 9.0 is tested. If a value is too high, the build fails and selection falls back to the next kernel.
_NVIDIA_LOCAL_KB = {(8, 0): 163, (8, 6): 99, (8, 7): 163, (8, 9): 99, (9, 0): 227, (10, 0): 227, (12, 0): 99}
_CL_DEVICE_TYPE_CPU = 2
_CL_DEVICE_TYPE_GPU = 4
_OPTIONAL_PROPERTIES = ("global_mem_cache_size", "image_max_buffer_size")  # clinfo omits them if they do not apply.
_BASELINE_ARCHITECTURES = {"aarch64": "neon", "arm64": "neon", "x86_64": "sse", "amd64": "sse"}
_ARCHITECTURES_BY_VECTOR_WIDTH = {16: "avx512", 8: "avx2"}


def get_device_kind(type_bits: int) -> Literal["cpu", "gpu", "accelerator"]:
    """Return the `DeviceInfo.kind` for a CL_DEVICE_TYPE bit field."""
    if type_bits & _CL_DEVICE_TYPE_GPU:
        return "gpu"
    return "cpu" if type_bits & _CL_DEVICE_TYPE_CPU else "accelerator"


def read_device_fields(get_property: Callable[[str], Any], machine: str) -> dict[str, Any]:
    """Return the fields of a DeviceInfo, except `platform` and `index`.

    Args:
        get_property: Returns an OpenCL property, given its name in lower case and without the prefix "cl_device_".
        machine: The host's `platform.machine()` in lower case, or "" if it is unknown.
    """
    kind = get_device_kind(get_property("type"))
    extensions = frozenset(get_property("extensions").split())
    vector_width = max(get_property("native_vector_width_float"), 1)
    is_supported = {
        "fp64": "cl_khr_fp64" in extensions,
        "images": bool(get_property("image_support")),
        "integer_dot": "cl_khr_integer_dot_product" in extensions,
    }

    architecture, static_local_memory = "", 0
    if "cl_nv_device_attribute_query" in extensions:
        capability = (get_property("compute_capability_major_nv"), get_property("compute_capability_minor_nv"))
        architecture = "sm_{}{}".format(*capability)
        static_local_memory = _NVIDIA_LOCAL_KB.get(capability, 0) << 10
        is_supported |= {"dp4a": capability >= (6, 1), "mma": capability >= (8, 0), "wgmma": capability == (9, 0)}
    elif kind == "cpu":
        architecture = _BASELINE_ARCHITECTURES.get(machine, machine)
        if architecture != "neon":
            architecture = _ARCHITECTURES_BY_VECTOR_WIDTH.get(vector_width, architecture)

    max_texture_size, max_image_buffer_size = (0, 0), 0
    if is_supported["images"]:
        max_texture_size = (get_property("image2d_max_width"), get_property("image2d_max_height"))
        max_image_buffer_size = get_property("image_max_buffer_size")

    return {
        "name": get_property("name").strip(),
        "kind": kind,
        "vendor": get_property("vendor").strip(),
        "driver": get_property("driver_version").strip(),
        "architecture": architecture,
        "compute_units": get_property("max_compute_units"),
        "vector_width": vector_width,
        "max_work_group_size": get_property("max_work_group_size"),
        "max_work_item_sizes": tuple(get_property("max_work_item_sizes")),
        "local_memory": get_property("local_mem_size"),
        "static_local_memory": static_local_memory,
        "global_memory": get_property("global_mem_size"),
        "max_allocation": get_property("max_mem_alloc_size"),
        "cache_size": get_property("global_mem_cache_size"),
        "max_texture_size": max_texture_size,
        "max_image_buffer_size": max_image_buffer_size,
        "extensions": extensions,
        "features": frozenset(feature for feature in is_supported if is_supported[feature]),
    }


def parse_clinfo_devices(document: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the DeviceInfo fields of each device in the output of `clinfo --json`.

    Raises:
        KeyError: A required property is missing.
    """
    devices = []
    for platform, platform_devices in zip(document["platforms"], document["devices"], strict=False):
        for index, properties in enumerate(platform_devices.get("online", ())):
            fields = read_device_fields(partial(_get_clinfo_property, properties), machine="")
            devices.append(fields | {"platform": platform["cl_platform_name"].strip(), "index": index})
    return devices


def _get_clinfo_property(properties: dict[str, Any], name: str) -> object:
    key = f"cl_{name}" if name == "driver_version" else f"cl_device_{name}"
    value = properties.get(key, 0) if name in _OPTIONAL_PROPERTIES else properties[key]
    return value["raw"] if isinstance(value, dict) else value
