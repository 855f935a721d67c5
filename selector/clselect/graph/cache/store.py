"""Reads and writes the entries of the network cache.

An entry is an uncompressed ZIP archive, whose checksums detect corruption. It has a NetworkRecord, and a member for the
bytes of each array.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import ZipFile

import numpy as np

from clselect.execution.snapshot import TensorSnapshot
from clselect.graph.building import BuiltStep, precompile_launches
from clselect.graph.cache.keys import has_code_changed, list_package_directories
from clselect.graph.cache.records import ArrayRecord, LaunchRecord, NetworkRecord, StepRecord, TensorRecord
from clselect.graph.executor import Executor
from clselect.graph.program import Program, Step
from clselect.graph.weight_sharing import WeightTable
from clselect_runtime.disk_cache import create_entry_file, get_cache_directory
from clselect_runtime.dtypes import DTYPES
from clselect_runtime.log import LOGGER
from clselect_runtime.trace import TraceLabel
from clselect_runtime.type_aliases import HostArray

if TYPE_CHECKING:
    from clselect_runtime.driver.device import Device

MAX_BYTES = 1 << 30
_RECORD_MEMBER = "network.json"


def load_network(key: str, device: "Device", weights: WeightTable, progress: bool | None) -> Executor | None:
    """Return the executor that is stored under `key`, or None if the entry is missing or unusable."""
    path = _get_entry_path(key)
    try:
        with ZipFile(path) as archive:
            record = NetworkRecord.model_validate_json(archive.read(_RECORD_MEMBER))
            built_steps = _load_steps(archive, record.steps, device, weights, progress)
            constants = {buffer: _read_array(archive, array) for buffer, array in record.constants.items()}
    except FileNotFoundError:
        return None
    except Exception as error:  # zipfile raises many types for corrupt data. Planning again reports any other fault.
        LOGGER.info("ignored the cached network %r: %r", str(path), error)
        return None
    LOGGER.info("loaded the cached network %r, with the kernels %s", str(path), [each.kernel for each in built_steps])
    steps = [Step(step.name, step.operands) for step in record.steps]
    return Executor(Program(steps, record.inputs, record.outputs, constants), built_steps, device, weights)


def store_network(key: str, program: Program, built_steps: Sequence[BuiltStep], is_private: bool) -> None:
    """Store a network that has not run yet, unless it is too large or the cache directory is not writable."""
    byte_count = sum(tensor.spec.nbytes for built in built_steps for tensor in built.tensors.values())
    byte_count += sum(array.nbytes for array in program.constants.values())
    if program.host_conversions or byte_count > MAX_BYTES // 2:
        return
    directories = list_package_directories()
    with suppress(OSError):
        if has_code_changed(directories.values()):
            return
        with create_entry_file(_get_entry_path(key), MAX_BYTES, is_private) as file, ZipFile(file, "w") as archive:
            pairs = zip(program.steps, built_steps, strict=True)
            record = NetworkRecord(
                steps=[_write_step(archive, step, built, directories) for step, built in pairs],
                inputs=program.inputs,
                outputs=program.outputs,
                constants={buffer: _write_array(archive, array) for buffer, array in program.constants.items()},
            )
            archive.writestr(_RECORD_MEMBER, record.model_dump_json())


def _get_entry_path(key: str) -> Path:
    return get_cache_directory() / "networks" / f"{key}.zip"


def _write_step(archive: ZipFile, step: Step, built: BuiltStep, directories: Mapping[str, Path]) -> StepRecord:
    tensors = {}
    for name, tensor in built.tensors.items():
        spec, offset, data = TensorSnapshot.download(tensor)
        tensors[name] = TensorRecord(spec=spec, offset=offset, data=_write_array(archive, data))
    return StepRecord(
        name=step.name,
        operands=step.operands,
        kernel=built.kernel,
        launches=[LaunchRecord.from_launch(launch, directories) for launch in built.launches],
        tensors=tensors,
        shareable_names=list(built.shareable_names),
        scratch_specs=dict(built.scratch_specs),
    )


def _load_steps(
    archive: ZipFile, steps: Sequence[StepRecord], device: "Device", weights: WeightTable, progress: bool | None
) -> list[BuiltStep]:
    directories = list_package_directories()
    step_launches = [[launch.make_launch(directories) for launch in step.launches] for step in steps]
    precompile_launches([launch for launches in step_launches for launch in launches], device, progress)
    built_steps = []
    for step, launches in zip(steps, step_launches, strict=True):
        tensors = {
            name: TensorSnapshot(each.spec, each.offset, _read_array(archive, each.data)).upload(device)
            for name, each in step.tensors.items()
        }
        tensors |= {name: weights.deduplicate_tensor((step.name, name), tensors[name]) for name in step.shareable_names}
        commands = device.make_command_list(launches, tensors, TraceLabel(step.kernel, step.name))
        built_steps.append(
            BuiltStep(step.kernel, commands, launches, tensors, step.shareable_names, step.scratch_specs)
        )
    return built_steps


def _write_array(archive: ZipFile, array: HostArray) -> ArrayRecord:
    member = str(len(archive.infolist()))
    archive.writestr(member, np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return ArrayRecord(member=member, shape=array.shape, dtype=array.dtype.name)


def _read_array(archive: ZipFile, record: ArrayRecord) -> HostArray:
    return np.frombuffer(archive.read(record.member), DTYPES[record.dtype].numpy_dtype).reshape(record.shape)
