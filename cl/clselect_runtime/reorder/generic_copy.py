"""Converts a specialized copy to generic_copy.cl. For a copy that runs once, compiling costs more than running."""

from math import prod
from pathlib import Path

import numpy as np

from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.launch import Launch
from clselect_runtime.type_aliases import HostArray

_DIRECTORY = Path(__file__).parent
_SPECIALIZED_SOURCES = [_DIRECTORY / name for name in ("copy_vectors.cl", "pad_rows.cl", "transpose_cpu.cl")]
_TYPE_DEFINES = ("SOURCE", "TARGET", "VALUE", "FILL", "TO_BOOL", "SATURATE", "TO_UINT32", "INDEX_TYPE")
_POSITION_LANES = 8
_TARGET_LANE = 1
_MAX_ELEMENT_COUNT = 1 << 24  # A larger copy would take about as long as the compilation that it saves.
_WORK_ITEMS_PER_CORE = 4


def make_generic_copy(launch: Launch, table_name: str, device: DeviceInfo) -> tuple[Launch, HostArray] | None:
    """Return a launch with the effect of `launch`, and the contents of its buffer `table_name`.

    The result is None unless `launch` is a copy between buffers on a CPU, with a constant as its padding.
    """
    defines = launch.defines
    if not device.is_cpu or launch.source not in _SPECIALIZED_SOURCES:
        return None
    if "FILL" not in defines or "MAP_PADDED_AXES" in defines or defines["INDEX_TYPE"] != "int":
        return None
    sub_axes: list[tuple[list[int], int]] = []  # The step and the size.
    for group in ("SOURCE_AXIS", "TARGET_AXIS", "OUTER_AXIS"):
        if defines[f"{group}_RANK"]:
            steps = np.array(defines[f"{group}_STEPS"]).reshape(-1, _POSITION_LANES)
            sub_axes += zip(steps.tolist(), np.array(defines[f"{group}_SIZES"]).tolist(), strict=True)
    sub_axes.sort(key=lambda sub_axis: abs(sub_axis[0][_TARGET_LANE]))
    if len(sub_axes) == 1:
        sub_axes.append(([0] * _POSITION_LANES, 1))
    sizes = [size for _, size in sub_axes]
    if prod(sizes) > _MAX_ELEMENT_COUNT:
        return None
    rows = [defines["ORIGIN"], defines["SOURCE_ENDS"], defines["TARGET_ENDS"]]
    for step, size in sub_axes:
        rows += [step, [size] * _POSITION_LANES]
    scalars = {f"{table_name}.rank": np.int32(len(sizes)), f"{table_name}.plane_count": np.int32(prod(sizes[2:]))}
    generic_launch = Launch(
        source=_DIRECTORY / "generic_copy.cl",
        entry=launch.entry,
        args=(*launch.args, table_name, *scalars),
        global_size=(_WORK_ITEMS_PER_CORE * device.compute_units,),
        local_size=(1,),
        defines={name: defines[name] for name in _TYPE_DEFINES},
        scalars=scalars,
    )
    return generic_launch, np.array(rows, np.int32)
