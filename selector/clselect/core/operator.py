"""Operator: everything that the library needs to know about an operation, apart from its kernels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeAlias

from clselect.core.key import ParamsKey
from clselect.core.layer import Layer
from clselect.core.onnx_node import Converter
from clselect_runtime.errors import PluginError
from clselect_runtime.type_aliases import HostArray

Arrays: TypeAlias = Mapping[str, HostArray]
"""Host arrays by operand name."""


@dataclass(frozen=True, kw_only=True)
class Operator:
    """An operator plugin. Add it with `register_operator`, or through the entry-point group `clselect.operators`.

    Attributes:
        layer_type: A subclass of Layer whose field `op` has the operator's name as its default.
        compute_reference: `(layer, arrays) -> arrays`. It receives every input and constant in float64, except for
            64-bit integers, and returns every output. The epilogue is applied to the first output afterwards.
        generate_layer: `(key, random) -> layer`. It returns a random layer for `check_kernel`, with a type from
            `key.dtypes`. It may raise ValueError for an invalid combination. Activations, post-ops and views are added
            afterwards. Without it, `check_kernel` runs only the layers that it is given.
        onnx_converters: `node -> layer` for each ONNX node type, named "domain::Name", or "Name" in the default domain.
            The node is an `OnnxNode`.
        compute_term_magnitudes: `(layer, arrays) -> array`. It returns the sum of the absolute terms of each result
            of `compute_reference`. Checks allow rounding errors in proportion to it. The default is an estimate from
            `compute_reference` itself.
        adjust_samples: `(layer, arrays) -> arrays`. It receives random operands for a benchmark or a check, and returns
            replacements for those that need another range, such as indices.

    Raises:
        PluginError: If `layer_type` is not such a class, or a function is not callable.
    """

    layer_type: type[Layer]
    compute_reference: Callable[[Any, Arrays], Arrays]
    generate_layer: Callable[[ParamsKey, Random], Layer] | None = None
    onnx_converters: Mapping[str, Converter] = field(default_factory=dict)
    compute_term_magnitudes: Callable[[Any, Arrays], HostArray] | None = None
    adjust_samples: Callable[[Any, Arrays], Arrays] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.layer_type, type) and issubclass(self.layer_type, Layer)):
            raise PluginError(f"layer_type must be a subclass of clselect.Layer, got {self.layer_type!r}")
        class_name, name = self.layer_type.__name__, self.layer_type.model_fields["op"].default
        if not (isinstance(name, str) and name.isascii() and name.replace(".", "_").isidentifier() and name.islower()):
            raise PluginError(
                f'{class_name} needs a field such as op: Literal["name"] = "name", whose default is a lower-case '
                f"identifier, got {name!r}"
            )
        if self.layer_type.get_operands is Layer.get_operands:
            raise PluginError(f"{class_name} must implement get_operands")
        optional = ("generate_layer", "compute_term_magnitudes", "adjust_samples")
        functions = {attribute: getattr(self, attribute) for attribute in optional if getattr(self, attribute)}
        functions |= {"compute_reference": self.compute_reference, **self.onnx_converters}
        for label, function in functions.items():
            if not callable(function):
                raise PluginError(f"{label!r} of operator {name!r} must be callable, got {function!r}")

    @property
    def name(self) -> str:
        """The `op` of the operator's layers and keys."""
        return str(self.layer_type.model_fields["op"].default)
