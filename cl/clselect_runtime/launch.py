"""Launch: the description of one kernel enqueue."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.tensor_spec import ceil_div, round_up
from clselect_runtime.type_aliases import Define

OFFSET = "_offset"
"""The argument `name + OFFSET` is the offset of the tensor `name`, in elements, as a `long`."""

Scalar: TypeAlias = np.integer[Any] | np.floating[Any]
"""A kernel argument that is passed by value, such as `np.int32(7)`."""

_WORK_ITEMS_PER_CORE = 16  # Enough for a CPU driver to balance the load.


@dataclass(frozen=True, kw_only=True)
class Launch:
    """One kernel enqueue: the source, JIT constants, arguments and work sizes.

    Attributes:
        source: OpenCL C code, or the Path of a file that contains it.
        entry: The name of the kernel function.
        args: The name of an operand, a buffer or a scalar for each kernel parameter. A tensor's name with the suffix
            "_offset" passes its offset in elements, as a `long`.
        global_size: The number of work-items in each of 1 to 3 dimensions.
        local_size: The work-group size, which must divide `global_size`. None lets the driver choose.
        defines: The `#define` constants. A number becomes a literal, a sequence becomes a comma-separated list, and a
            string is inserted as code.
        local_memory: The total size of the kernel's `local` arrays in bytes, which selection checks against the device.
        ptx_target: A replacement for the `.target` of NVIDIA's PTX, such as "sm_90a", for instructions that its OpenCL
            compiler rejects.
        build_options: Options for the OpenCL compiler, such as ["-cl-std=CL3.0"].
        scalars: The arguments that are passed by value, by name. Each is a numpy number of its parameter's type, such
            as `np.int32(7)`. Unlike with `defines`, launches with different values share one program.

    Raises:
        TypeError: `source`, `args`, `build_options`, a scalar or a work size has the wrong type.
        ValueError: A name in `defines` is not an identifier, or a name in `scalars` is not in `args`.
    """

    source: str | Path = field(repr=False)
    entry: str
    args: Sequence[str]
    global_size: Sequence[int]
    local_size: Sequence[int] | None = None
    defines: Mapping[str, Define] = field(default_factory=dict)
    local_memory: int = 0
    ptx_target: str | None = None
    build_options: Sequence[str] = ()
    scalars: Mapping[str, Scalar] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.source, str | Path):
            raise TypeError(f"source must be OpenCL C or a Path, got {type(self.source).__name__}")
        if isinstance(self.args, str) or not all(isinstance(name, str) for name in self.args):
            raise TypeError(f"args must be a sequence of names, such as ('x', 'w', 'y'), got {self.args!r}")
        if invalid_names := [name for name in self.defines if not name.partition("(")[0].isidentifier()]:
            raise ValueError(f"the names of defines must be C identifiers, got {invalid_names}")
        if isinstance(self.build_options, str) or not all(isinstance(option, str) for option in self.build_options):
            raise TypeError(f"build_options must be a sequence such as ['-cl-std=CL3.0'], got {self.build_options!r}")
        for name, value in self.scalars.items():
            if not isinstance(value, np.integer | np.floating):
                raise TypeError(f"scalars[{name!r}] must be a numpy number such as np.int32(7), got {value!r}")
            if name not in self.args:
                raise ValueError(f"the scalar {name!r} must be named in args, got {self.args!r}")
        self.__dict__.update(
            build_options=tuple(self.build_options),
            scalars=dict(self.scalars),
            args=tuple(self.args),
            global_size=tuple(map(operator.index, self.global_size)),
            local_size=None if self.local_size is None else tuple(map(operator.index, self.local_size)),
        )

    @property
    def tensor_args(self) -> dict[int, str]:
        """The items of `args` that name a tensor or its offset, by argument index."""
        return {index: name for index, name in enumerate(self.args) if name not in self.scalars}

    def check_limits(self, device: DeviceInfo) -> str | None:
        """Return the reason why `device` cannot run this launch, or None if it can."""
        global_size, local_size = self.global_size, self.local_size
        if not 1 <= len(global_size) <= 3 or min(global_size) < 1:
            return f"needs a global_size of 1 to 3 positive integers, got {global_size}"
        if self.local_memory > device.local_memory_limit:
            return f"needs {self.local_memory} bytes of local memory, the device has {device.local_memory_limit}"
        if local_size is None:
            return None
        is_valid_local_size = len(local_size) == len(global_size) and min(local_size) >= 1
        if not is_valid_local_size or any(map(operator.mod, global_size, local_size)):
            return f"needs a global_size that is a multiple of local_size {local_size}, got {global_size}"
        exceeds_dimension_limit = any(map(operator.gt, local_size, device.max_work_item_sizes))
        if exceeds_dimension_limit or prod(local_size) > device.max_work_group_size:
            return (
                f"needs work-groups of {local_size}, the device allows {device.max_work_group_size} work-items "
                f"and at most {device.max_work_item_sizes}"
            )
        return None


def with_offsets(*names: str) -> tuple[str, ...]:
    """Return the `Launch.args` for parameters that are declared with INPUT and OUTPUT of tensor.h.

    Args:
        *names: The operand or buffer names.

    Returns:
        Each name followed by the name of its offset, such as ("x", "x_offset", "y", "y_offset").
    """
    return tuple(argument for name in names for argument in (name, name + OFFSET))


def launch_items(
    count: int,
    device: DeviceInfo,
    *,
    source: str | Path,
    entry: str,
    args: Sequence[str],
    defines: Mapping[str, Define],
    group_size: int = 256,
    local_memory: int = 0,
    ptx_target: str | None = None,
    build_options: Sequence[str] = (),
    scalars: Mapping[str, Scalar] | None = None,
) -> Launch:
    """Return a launch over independent items, for a kernel that uses FOR_EACH_ITEM of items.h.

    A GPU runs one work-item per item. A CPU runs a few work-items per core, each a loop over consecutive items.

    Args:
        count: The number of items.
        device: The device that runs the launch.
        source: As in `Launch`.
        entry: As in `Launch`.
        args: As in `Launch`.
        defines: As in `Launch`. ITEMS, ITEM_RUN and GROUP_SIZE are added.
        group_size: The work-group size on a GPU, which is capped at the device's limit. It is 1 on a CPU.
        local_memory: As in `Launch`.
        ptx_target: As in `Launch`.
        build_options: As in `Launch`.
        scalars: As in `Launch`.

    Returns:
        A one-dimensional launch.
    """
    if device.is_cpu:
        items_per_work_item = max(count // (_WORK_ITEMS_PER_CORE * device.compute_units), 1)
        group_size = 1
    else:
        items_per_work_item = 1
        group_size = min(group_size, device.work_group_limit)
    return Launch(
        source=source,
        entry=entry,
        args=args,
        global_size=(round_up(ceil_div(count, items_per_work_item), group_size),),
        local_size=(group_size,),
        defines={"ITEMS": count, "ITEM_RUN": items_per_work_item, "GROUP_SIZE": group_size, **defines},
        local_memory=local_memory,
        ptx_target=ptx_target,
        build_options=build_options,
        scalars=scalars or {},
    )
