"""The table of element types. The public interface identifies a type by its name."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from types import MappingProxyType
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import DTypeLike

from clselect_runtime.errors import format_unknown_name


@dataclass(frozen=True)
class DType:
    """The properties of an element type.

    Attributes:
        name: The numpy name, such as "float16".
        kind: "float", "int", "uint" or "bool".
        bits: The size of a stored element.
        storage_type: The OpenCL C type of a stored element.
        compute_type: The OpenCL C type of loaded values and accumulators.
        ptx_type: The suffix of PTX instructions that operate on this type.
        tolerance: The relative error that `precision="exact"` allows in a short reduction.
        fast_tolerance: The relative error that `precision="fast"` allows.
        image_channel_type: The cl_channel_type of an image, without CL_; None if images cannot hold the type.
        host_module: The module that defines the host type and its `finfo`. It is imported on first use.
    """

    name: str
    kind: Literal["float", "int", "uint", "bool"]
    bits: int
    storage_type: str
    compute_type: str
    ptx_type: str
    tolerance: float = 0
    fast_tolerance: float = 0
    image_channel_type: str | None = None
    host_module: str = "numpy"

    @property
    def is_float(self) -> bool:
        """Whether this is a floating-point type."""
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        """Whether this is a signed or unsigned integer type."""
        return self.kind in ("int", "uint")

    @property
    def is_bool(self) -> bool:
        """Whether this is the boolean type, which is stored as a byte that is 0 or 1."""
        return self.kind == "bool"

    @property
    def needs_fp64(self) -> bool:
        """Whether arithmetic in this type requires the device feature "fp64"."""
        return self.compute_type == "double"

    @property
    def bit_pattern_type(self) -> str:
        """The unsigned OpenCL C integer type of the same size."""
        return {8: "uchar", 16: "ushort", 32: "uint", 64: "ulong"}[self.bits]

    @property
    def itemsize(self) -> int:
        """The size of a stored element in bytes."""
        return self.bits // 8

    @cached_property
    def numpy_dtype(self) -> np.dtype[Any]:
        """The type of a host array with these elements."""
        import_module(self.host_module)  # This registers the name with numpy.
        return np.dtype(self.name)

    @property
    def float_limits(self) -> "np.finfo[Any]":
        """The `finfo` of a floating-point type. `np.finfo` itself does not accept bfloat16."""
        return cast("np.finfo[Any]", import_module(self.host_module).finfo(self.numpy_dtype))


DTYPES: Mapping[str, DType] = MappingProxyType(
    {
        dtype.name: dtype
        for dtype in (
            DType(
                "float16",
                "float",
                16,
                "half",
                "float",
                "f16",
                tolerance=5e-4,
                fast_tolerance=1e-2,
                image_channel_type="HALF_FLOAT",
            ),
            DType(
                "bfloat16",
                "float",
                16,
                "bfloat",
                "float",
                "bf16",
                tolerance=4e-3,
                fast_tolerance=4e-3,
                image_channel_type="UNSIGNED_INT16",
                host_module="ml_dtypes",
            ),
            DType(
                "float32",
                "float",
                32,
                "float",
                "float",
                "f32",
                tolerance=5e-7,
                fast_tolerance=1e-3,
                image_channel_type="FLOAT",
            ),
            DType("float64", "float", 64, "double", "double", "f64", tolerance=1e-14, fast_tolerance=1e-14),
            DType("int8", "int", 8, "char", "int", "s8", image_channel_type="SIGNED_INT8"),
            DType("uint8", "uint", 8, "uchar", "int", "u8", image_channel_type="UNSIGNED_INT8"),
            DType("int16", "int", 16, "short", "int", "s16", image_channel_type="SIGNED_INT16"),
            DType("int32", "int", 32, "int", "int", "s32", image_channel_type="SIGNED_INT32"),
            DType("int64", "int", 64, "long", "long", "s64"),
            DType("uint16", "uint", 16, "ushort", "int", "u16"),
            DType("uint32", "uint", 32, "uint", "uint", "u32"),
            DType("uint64", "uint", 64, "ulong", "ulong", "u64"),
            DType("bool", "bool", 8, "uchar", "int", "u8"),
        )
    }
)
"""Every supported element type, by name."""

_NAMES_BY_SCALAR_TYPE = {dtype.numpy_dtype.type: name for name, dtype in DTYPES.items() if dtype.host_module == "numpy"}


def is_float_dtype(dtype: np.dtype[Any]) -> bool:
    """Return whether a host type is a floating-point type. numpy's `kind` of bfloat16 is "V", so the table decides."""
    if dtype.kind == "V":
        return dtype.name in DTYPES and DTYPES[dtype.name].is_float
    return dtype.kind == "f"


def is_real_dtype(dtype: np.dtype[Any]) -> bool:
    """Return whether a host type is in DTYPES, or holds real numbers that numpy can cast to a type in it."""
    return dtype.type in _NAMES_BY_SCALAR_TYPE or np.can_cast(dtype, np.float64, "same_kind")


def get_intermediate_dtype(source: DType, target: DType) -> DType:
    """Return the type whose `compute_type` holds a value during a conversion from `source` to `target`."""
    if source.needs_fp64:
        return source
    if target.is_float:
        return target
    if not source.is_float and source.name != "uint64" and {source.name, target.name} & {"uint32", "uint64"}:
        return DTYPES["int64"]  # It holds negative values too, which must saturate.
    if source.is_float or source.bits >= target.bits:
        return source
    return target


def parse_dtype(dtype: DTypeLike) -> str:
    """Return the name in DTYPES of a type that is given in any form that numpy accepts.

    Raises:
        TypeError: If `dtype` is not a type, or is not supported.
    """
    if isinstance(dtype, str) and (entry := DTYPES.get(dtype.lower())):
        if entry.host_module != "numpy":
            import_module(entry.host_module)  # numpy accepts the name only after this.
        return entry.name
    try:
        numpy_dtype = np.dtype(dtype.lower() if isinstance(dtype, str) else dtype)
    except TypeError:
        raise TypeError(format_unknown_name("dtype", dtype, DTYPES)) from None
    name = _NAMES_BY_SCALAR_TYPE.get(numpy_dtype.type) or numpy_dtype.name  # `name` is slow to compute.
    if name not in DTYPES:
        raise TypeError(f"dtype {name} is not supported: cast to one of {', '.join(DTYPES)}, as in .astype('float32')")
    return name
