"""The contents of an ONNX model as plain data, in which values are referred to by name."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from clselect.core.dataflow import ValueType
from clselect.graph.network import DeclaredType
from clselect_runtime.type_aliases import HostArray


@dataclass(eq=False)
class NodeDefinition:
    """An ONNX node.

    Attributes:
        op: "Name" in the default domain, and otherwise "domain::Name".
        name: Its name, or "#" and its index.
        inputs: The names of its inputs, with "" for an omitted one.
        outputs: The names of its outputs, likewise.
        attributes: Its attributes. A branch of an If is a Body. One of an unsupported kind is None.
        is_invalid: Whether its output types could not be determined. It is then reported even if it is dead.
        overload: The overload of the local function that it calls.
        captures: The value that each free name in its branches refers to.
        opsets: The version of each domain, by the model or the function that contains it. "" is the default domain.
        caller_attributes: The attributes of the function call that it was expanded from.
        depth: The number of calls and branches that it was expanded from.
    """

    op: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    is_invalid: bool = False
    overload: str = ""
    captures: Mapping[str, str] = field(default_factory=dict)
    opsets: Mapping[str, int] = field(default_factory=dict)
    caller_attributes: Mapping[str, Any] = field(default_factory=dict)
    depth: int = 0

    @property
    def input_names(self) -> list[str]:
        """The names of the inputs that are not omitted."""
        return [name for name in self.inputs if name]

    @property
    def dependencies(self) -> list[str]:
        """The names of the values that the node or its branches read."""
        return [name for name in (*self.inputs, *self.captures.values()) if name]

    def get_input(self, index: int) -> str:
        """Return the name of the input at `index`, or "" if it is omitted."""
        return self.inputs[index] if index < len(self.inputs) else ""

    def copy(self) -> "NodeDefinition":
        """Return a node that can be modified without changing this one."""
        return replace(self, inputs=list(self.inputs), outputs=list(self.outputs), attributes=dict(self.attributes))


class AttributeReference(NamedTuple):
    """An attribute in a function whose value is the caller's attribute `name`."""

    name: str


@dataclass(frozen=True, eq=False)
class Body:
    """A graph, a branch or the body of a function. `nodes` are sorted and live.

    `free_names` are the values of enclosing graphs that a branch reads.
    """

    nodes: list[NodeDefinition]
    constants: dict[str, HostArray]
    inputs: list[str]
    outputs: list[str]
    free_names: list[str]


@dataclass(frozen=True, eq=False)
class Function:
    """A function, with the opsets that its body follows and the default values of its attributes."""

    name: str
    body: Body
    opsets: dict[str, int]
    defaults: dict[str, Any]


@dataclass(frozen=True)
class ModelDefinition:
    """A validated model. `nodes` are sorted and live, and `constants` is the only host copy of the weights.

    `opsets` has the version of each domain, with "" for the default one. `functions` is keyed by operator and overload.
    """

    nodes: list[NodeDefinition]
    constants: dict[str, HostArray]
    inputs: dict[str, DeclaredType]
    outputs: list[str]
    declared_types: dict[str, ValueType]
    opsets: dict[str, int]
    functions: dict[tuple[str, str], Function]


@dataclass
class Scope:
    """What is known about the values of a model for given input types, and the current node's default opset."""

    opset: int
    types: dict[str, ValueType]
    constants: dict[str, HostArray] = field(default_factory=dict)

    def add_constant(self, stem: str, array: HostArray) -> str:
        """Record `array` under a new name, and return that."""
        name = f"{stem}\0{len(self.types)}"  # No name in a model has this form.
        self.set_constants({name: array})
        return name

    def set_constants(self, arrays: Mapping[str, HostArray]) -> None:
        """Record `arrays` as constants, with their types."""
        self.constants.update(arrays)
        self.types.update((name, ValueType(array.shape, array.dtype.name)) for name, array in arrays.items())
