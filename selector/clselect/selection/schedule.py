"""Schedule: the flat list of launches and buffers that a plan executes."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from clselect.core.dispatch import Buffer, SubLayer
from clselect.core.epilogue import make_epilogue_defines
from clselect.core.layer import Layer
from clselect.plugin.kernel_registry import Kernel
from clselect_runtime.errors import BuildError
from clselect_runtime.jit_constants import get_index_type, make_tensor_defines
from clselect_runtime.launch import OFFSET, Launch
from clselect_runtime.preprocessor import expand_includes
from clselect_runtime.type_aliases import Defines


@dataclass(frozen=True)
class Step:
    """One launch of a schedule.

    Attributes:
        launch: The launch, with its arguments renamed to the schedule's tensor names.
        layer: The layer whose JIT constants it receives. None for a reorder.
        kernel: The kernel that emitted it. None for a reorder.
    """

    launch: Launch
    layer: Layer | None = None
    kernel: Kernel | None = None

    @property
    def kernel_name(self) -> str:
        """The name of `kernel`, or "reorder"."""
        return self.kernel.name if self.kernel else "reorder"

    def make_complete_launch(self) -> Launch:
        """Return the launch with the layer's JIT constants added, if its source includes tensor.h."""
        if self.layer is None or "CLSELECT_TENSOR_H" not in expand_includes(self.launch.source):
            return self.launch
        return replace(self.launch, defines=_make_layer_defines(self.layer) | dict(self.launch.defines))


@dataclass(frozen=True)
class EpilogueTable:
    """The layer that an epilogue table is computed from, and the schedule's name for the bias that fills its row 0."""

    layer: Layer
    bias: str | None


@dataclass
class Schedule:
    """A kernel's dispatch data with its reorders and sub-layers expanded.

    Attributes:
        prepare: The steps that depend only on constant operands.
        launches: The steps of each call.
        buffers: The scratch and persistent buffers, by name.
        tables: The epilogue tables, by name.
        reorders: A description of each layout conversion.
        sub_layers: The sub-layers that were expanded.
        single_use: The schedule to run instead if `prepare` would have to run on every call.
    """

    prepare: list[Step] = field(default_factory=list)
    launches: list[Step] = field(default_factory=list)
    buffers: dict[str, Buffer] = field(default_factory=dict)
    tables: dict[str, EpilogueTable] = field(default_factory=dict)
    reorders: list[str] = field(default_factory=list)
    sub_layers: list[SubLayer] = field(default_factory=list)
    single_use: "Schedule | None" = None

    @property
    def steps(self) -> list[Step]:
        """`prepare`, followed by `launches`."""
        return [*self.prepare, *self.launches]

    @property
    def scratch_bytes(self) -> int:
        """The size of the buffers that each call allocates."""
        return sum(buffer.spec.nbytes for buffer in self.buffers.values() if not buffer.kept)

    def get_prepare_dependencies(self) -> set[str]:
        """Return the tensors that `prepare` uses, including the bias of each table that it reads."""
        names = get_tensor_names(self.prepare)
        return names | {table.bias for name, table in self.tables.items() if table.bias and name in names}

    def get_buildable_launches(self) -> list[Launch]:
        """Return the complete launch of each step whose source is readable, for precompilation."""
        launches = []
        for step in self.steps:
            with suppress(BuildError):
                launches.append(step.make_complete_launch())
        return launches


def get_tensor_names(steps: Iterable[Step]) -> set[str]:
    """Return the names of the tensors that `steps` take as arguments."""
    return {argument.removesuffix(OFFSET) for step in steps for argument in step.launch.tensor_args.values()}


def _make_layer_defines(layer: Layer) -> Defines:
    defines: Defines = {"INDEX_TYPE": get_index_type(layer.operands.values())}
    # epilogue.h refers to the first output as Y, whatever its name.
    for name, spec in {"y": layer.primary_output.spec, **layer.operands}.items():
        defines |= make_tensor_defines(name.upper(), spec)
    return defines | layer.get_jit_constants() | make_epilogue_defines(layer)
