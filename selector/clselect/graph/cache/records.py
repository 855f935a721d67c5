"""The JSON description of a built network. It is no stored format: any change of the code changes every key."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from clselect.graph.program import BufferTensor
from clselect_runtime.launch import Launch
from clselect_runtime.preprocessor import format_define
from clselect_runtime.tensor_spec import TensorSpec


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class ArrayRecord(_Record):
    """An array whose bytes are the archive's member `member`."""

    member: str
    shape: tuple[int, ...]
    dtype: str


class TensorRecord(_Record):
    """The fields of a TensorSnapshot."""

    spec: TensorSpec
    offset: int
    data: ArrayRecord


class LaunchRecord(_Record):
    """The fields of a Launch.

    Attributes:
        package: The package whose directory `source` is relative to, or None if `source` is code.
        scalars: The type and the hexadecimal bytes of each scalar.
    """

    package: str | None
    source: str
    entry: str
    args: tuple[str, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    defines: dict[str, str]
    local_memory: int
    ptx_target: str | None
    build_options: tuple[str, ...]
    scalars: dict[str, tuple[str, str]]

    @classmethod
    def from_launch(cls, launch: Launch, directories: Mapping[str, Path]) -> Self:
        """Return the record of `launch`, whose source file must be in one of the packages' `directories`."""
        package, source = None, launch.source
        if isinstance(source, Path):
            package = next(name for name, directory in directories.items() if source.is_relative_to(directory))
            source = str(source.relative_to(directories[package]))
        encoded = {
            "package": package,
            "source": source,
            "defines": {name: format_define(value) for name, value in launch.defines.items()},
            "scalars": {name: (value.dtype.name, value.tobytes().hex()) for name, value in launch.scalars.items()},
        }
        return cls.model_validate({field.name: getattr(launch, field.name) for field in fields(launch)} | encoded)

    def make_launch(self, directories: Mapping[str, Path]) -> Launch:
        """Return the launch, given the directory of each package."""
        values = dict(self)
        if package := values.pop("package"):
            values["source"] = directories[package] / self.source
        values["scalars"] = {
            name: np.frombuffer(bytes.fromhex(data), dtype)[0] for name, (dtype, data) in self.scalars.items()
        }
        return Launch(**values)


class StepRecord(_Record):
    """The name and operands of a Step, and the fields of its BuiltStep."""

    name: str
    operands: dict[str, BufferTensor]
    kernel: str
    launches: list[LaunchRecord]
    tensors: dict[str, TensorRecord]
    shareable_names: list[str]
    scratch_specs: dict[str, TensorSpec]


class NetworkRecord(_Record):
    """The fields of a Program that an Executor uses."""

    steps: list[StepRecord]
    inputs: dict[str, BufferTensor]
    outputs: list[BufferTensor]
    constants: dict[int, ArrayRecord]
