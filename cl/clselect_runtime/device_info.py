"""DeviceInfo: the device properties on which kernel selection depends."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, PositiveInt, field_serializer, field_validator

from clselect_runtime.device_properties import parse_clinfo_devices
from clselect_runtime.errors import format_unknown_name
from clselect_runtime.escaping import escape_control_characters
from clselect_runtime.json_io import PathLike, get_versioned_fields, read_json, validate_model, write_json

PROFILE_FORMAT = 1

DEVICE_FEATURES = {
    "fp64": "double precision",
    "images": "image objects",
    "integer_dot": "cl_khr_integer_dot_product on packed 8-bit values",
    "dp4a": "NVIDIA's four-way 8-bit dot product, from compute capability 6.1",
    "mma": "NVIDIA's mma.sync and cp.async, from compute capability 8.0",
    "wgmma": "NVIDIA's warpgroup matrix multiplication, on compute capability 9.0",
    "vnni": "AVX-512 VNNI, if a test program that uses it builds and runs",
}


class DeviceInfo(BaseModel):
    """An immutable description of a device, which need not be present on this machine.

    Memory sizes are in bytes. The defaults are conservative values for an OpenCL 1.2 device.

    Attributes:
        name: The device name.
        kind: "cpu", "gpu" or "accelerator".
        vendor: The vendor name.
        platform: The name of the OpenCL platform.
        driver: The driver version.
        index: The index among the platform's devices, which distinguishes two devices of one model.
        architecture: Such as "sm_90", "avx512", "avx2" or "neon"; empty if unknown.
        compute_units: The number of compute units.
        vector_width: The float32 lanes in a native vector.
        max_work_group_size: The maximum number of work-items in a work-group.
        max_work_item_sizes: The maximum size of a work-group in each dimension.
        local_memory: The local memory size that the driver reports.
        static_local_memory: The limit for a kernel's `local` arrays if it exceeds `local_memory`, otherwise 0.
        global_memory: The size of global memory.
        max_allocation: The maximum size of one buffer.
        cache_size: The size of the global memory cache.
        max_texture_size: The maximum width and height of a 2-D image, in texels.
        max_image_buffer_size: The maximum length of an image buffer, in texels.
        extensions: The names of the supported OpenCL extensions.
        features: A subset of "fp64", "images", "integer_dot", "dp4a", "mma", "wgmma" and "vnni".
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    name: str
    kind: Literal["cpu", "gpu", "accelerator"]
    vendor: str = ""
    platform: str = ""
    driver: str = ""
    index: int = 0
    architecture: str = ""
    compute_units: PositiveInt = 1
    vector_width: PositiveInt = 1
    max_work_group_size: PositiveInt = 256
    max_work_item_sizes: tuple[PositiveInt, ...] = (256, 256, 256)
    local_memory: int = 32 << 10
    static_local_memory: int = 0
    global_memory: PositiveInt = 1 << 30
    max_allocation: PositiveInt = 1 << 28
    cache_size: int = 0
    max_texture_size: tuple[int, int] = (0, 0)
    max_image_buffer_size: int = 0
    extensions: frozenset[str] = frozenset()
    features: frozenset[str] = frozenset()

    @field_validator("kind", "architecture", mode="before")
    @classmethod
    def _convert_to_lowercase(cls, name: object) -> object:
        return name.lower() if isinstance(name, str) else name

    @field_validator("features")
    @classmethod
    def _validate_features(cls, names: frozenset[str]) -> frozenset[str]:
        features = frozenset(map(str.lower, names))
        if unknown_features := features - DEVICE_FEATURES.keys():
            raise ValueError(format_unknown_name("feature", min(unknown_features), DEVICE_FEATURES))
        return features

    @classmethod
    def load(cls, path: PathLike, name: str = "") -> Self:
        """Read a device profile, or the output of `clinfo --json`.

        Args:
            path: The JSON file.
            name: For clinfo's output, a substring of the device or platform name. Among the matching devices, GPUs
                are preferred, and then the device with the most compute units.

        Returns:
            The description of the device.

        Raises:
            ValueError: The file is unreadable or invalid, has a newer format, or lists no matching device.
        """
        document = read_json(path)
        label = escape_control_characters(path)
        is_clinfo_output = isinstance(document, dict) and "platforms" in document
        if not is_clinfo_output:
            return validate_model(cls, get_versioned_fields(document, PROFILE_FORMAT, label), label)
        try:
            devices = [validate_model(cls, fields, label) for fields in parse_clinfo_devices(document)]
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{label} is not the complete output of clinfo --json: {error!r}") from None
        matches = [device for device in devices if name.lower() in str(device).lower()]
        if not matches:
            raise ValueError(f"{label} lists no device named {name!r}" if name else f"{label} lists no device")
        return max(matches, key=lambda device: (device.kind == "gpu", device.compute_units))

    def save(self, path: PathLike) -> None:
        """Write a device profile, which `load` and every `device` parameter accept.

        Args:
            path: The JSON file. An existing file is replaced atomically.

        Raises:
            ValueError: The file cannot be written.
        """
        write_json(path, {"format": PROFILE_FORMAT, **self.model_dump(mode="json")})

    @field_serializer("extensions", "features")
    def _serialize_sorted(self, names: frozenset[str]) -> list[str]:
        return sorted(names)

    @property
    def fingerprint(self) -> str:
        """The fields that compiled programs and tuning results depend on, as JSON. Equal for identical devices."""
        return self.model_dump_json(exclude={"index", "global_memory", "max_allocation"})

    @property
    def is_cpu(self) -> bool:
        """Whether `kind` is "cpu"."""
        return self.kind == "cpu"

    @property
    def lanes(self) -> int:
        """The float32 lanes for a CPU kernel's vectors: 4, 8 or 16."""
        if self.vector_width >= 16:
            return 16
        return 8 if self.vector_width >= 8 else 4

    @property
    def local_memory_limit(self) -> int:
        """The maximum total size of a kernel's `local` arrays, in bytes."""
        return max(self.local_memory, self.static_local_memory)

    @property
    def work_group_limit(self) -> int:
        """The maximum size of a one-dimensional work-group."""
        return min(self.max_work_group_size, self.max_work_item_sizes[0])

    def __str__(self) -> str:
        return escape_control_characters(f"{self.name} ({self.platform})" if self.platform else self.name)
