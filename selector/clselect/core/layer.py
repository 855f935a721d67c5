"""Layer: the base class of every operator's description, and all that generic code knows about an operator."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from clselect.core import arguments
from clselect.core.activations import Activation, convert_to_post_op, get_activation_kind, parse_activation
from clselect.core.key import PRECISIONS, ParamsKey
from clselect.core.operand import Operand, Role, View, set_view
from clselect.core.post_ops import PostOp, parse_post_ops
from clselect.core.quantization import Affine, Quantization, parse_quantization
from clselect.core.shape_options import Options, ShapeOption, expand_shape_options
from clselect_runtime.dtypes import DTYPES, parse_dtype
from clselect_runtime.tensor_spec import TensorSpec
from clselect_runtime.type_aliases import Defines

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass

    class _LayerMetaclass(ModelMetaclass):
        """Stops type checkers from deriving a constructor from the fields, which hold options after parsing."""

else:
    _LayerMetaclass = type(BaseModel)

RESIDUAL = "residual"
_DEFAULT_REDUCTION_LENGTH = 256


class Layer(BaseModel, metaclass=_LayerMetaclass):
    """An immutable description of one operation, with shapes in place of arrays.

    A subclass declares `op` and its options as pydantic fields, and implements `get_operands`. The other methods whose
    docstrings say "override" are optional. An option that is passed as None takes its default.

    Raises:
        ValueError: If an option is unknown or invalid, or conflicts with another.
        TypeError: If an option is missing or has the wrong type.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="strings")

    operator_features: ClassVar[frozenset[str]] = frozenset()
    """The features that only this operator's keys can name. `get_features` says which of them a layer uses."""
    shape_options: ClassVar[Mapping[str, ShapeOption]] = {"input": ShapeOption("x", {"dtype": "dtype"})}
    """The options that hold an operand's shape."""

    op: str = Field(description="The operator's name.")
    dtype: str = Field("float32", description="The input's element type.")
    out_dtype: str = Field(description="The result's element type. The default follows from dtype and quant.")
    precision: str = Field("exact", description='"exact", or "fast" to allow TF32 and Winograd.')
    activation: Activation | None = Field(None, description="A name such as relu, or a LeakyReLU, PReLU or Clamp.")
    residual: bool = Field(False, description="Whether a tensor of the result's shape is added before the activation.")
    post_ops: tuple[PostOp, ...] = Field((), description="Scalar functions that are applied after the activation.")
    quant: Quantization | None = Field(None, description="An Affine, Calibrated or FixedPoint, for integer inputs.")
    views: tuple[View, ...] = Field((), description="The pitches of operands that are views. See with_views.")

    def __init__(self, /, **options: Any) -> None:
        defaults = _get_option_defaults(type(self))
        arguments.reject_unknown_names(f"option of {type(self).__name__}", options, defaults)
        given = {name: value for name, value in options.items() if value is not None}
        self._require_options(given, self.shape_options)
        parsed = self.parse_options(defaults | expand_shape_options(given, self.shape_options))
        parsed = {name: value for name, value in parsed.items() if value is not None}
        self._require_options(parsed, defaults)
        try:
            super().__init__(**parsed)
        except ValidationError as error:
            problems = (": ".join(map(str, (*problem["loc"][:1], problem["msg"]))) for problem in error.errors())
            raise ValueError("; ".join(problems)) from None
        self.check_options()
        self._check_post_ops()
        self._check_operand_specs(given)

    # What an operator implements or overrides.

    def get_operands(self) -> list[Operand]:
        """Return the dense operands that the layer reads and writes. Every operator must implement this.

        A plan takes the first input by position, and the epilogue applies to the first output. Views, and the operand
        for `residual=True`, are added by the base class.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement get_operands")

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        """Return `options` in canonical form. Override it to resolve defaults that depend on other options.

        `options` has an entry for every field, which is None for a required field that was not given.
        """
        options["dtype"] = parse_dtype(options["dtype"])
        options["precision"] = arguments.parse_choice("precision", options["precision"], PRECISIONS)
        options["activation"] = parse_activation(options["activation"])
        options["residual"] = arguments.parse_bool("residual", options["residual"])
        options["post_ops"] = parse_post_ops(options["post_ops"])
        options["quant"] = parse_quantization(options["quant"])
        options["out_dtype"] = parse_dtype(options["out_dtype"] or cls.get_default_out_dtype(options))
        return options

    @classmethod
    def get_default_out_dtype(cls, options: Options) -> str:
        """Return `out_dtype` for options that do not give it. Override it if that is not `dtype`."""
        return str(options["dtype"])

    def check_options(self) -> None:
        """Raise ValueError or TypeError for options that conflict. Override it, and call the base method."""
        if not self.is_float:
            return
        if self.quant:
            raise TypeError(f"quant needs integer inputs, got {self.dtype}; see clselect.quantize")
        result_type = DTYPES[self.out_dtype]
        if result_type.is_float and result_type.compute_type == DTYPES[self.dtype].compute_type:
            return
        if self.out_dtype != self.get_default_out_dtype(self._get_options()):
            raise TypeError(f"a {self.dtype} layer cannot have out_dtype {self.out_dtype}; convert the result instead")

    def get_features(self) -> dict[str, bool]:
        """Return, for each feature of the operator, whether this layer uses it. Override it to report features."""
        return {}

    def get_key_fields(self) -> dict[str, Any]:
        """Return further fields of `required_key`, such as its layouts. Override it if the operator has any."""
        return {}

    def get_jit_constants(self) -> Defines:
        """Return the constants that kernels receive with tensor.h, beyond those of operands and the epilogue.

        Override it so that the operator's kernels need not each define them.
        """
        return {}

    def get_table_rows(self) -> dict[str, float]:
        """Return numbers that reach kernels at run time, each as the row ROW_<name> of the epilogue table.

        Override it for options that should not cause a recompilation.
        """
        return {}

    def with_constants(self, names: Collection[str]) -> Self:
        """Return the layer for a plan that holds the constant operands `names`. Override it to require some."""
        views = tuple(view for view in self.views if view.operand not in names)
        return self if views == self.views else self.replace(views=views)

    def with_layouts(self, layout: str, out_layout: str) -> Self:
        """Return the same operation on buffers in other layouts. Override it if the operator has layouts."""
        return self

    def get_implied_options(self) -> Options:
        """Return the resolved option values that `str` omits. Override it to shorten the text."""
        return {}

    @property
    def output(self) -> tuple[int, ...]:
        """The shape of the first output."""
        return self.primary_output.spec.shape

    @property
    def channel_axis(self) -> int:
        """The axis of the first output that per-channel values follow."""
        return min(len(self.output) - 1, 1)

    @property
    def out_channels(self) -> int:
        """The number of per-channel values."""
        return self.output[self.channel_axis] if self.output else 1

    @property
    def table_channel_count(self) -> int:
        """The number of channels that the epilogue table covers."""
        return self.out_channels

    @property
    def reduction_length(self) -> int:
        """The number of terms in one result, which sets the tolerance of checks. The default is an estimate."""
        return max(self.primary_input.spec.size // max(self.primary_output.spec.size, 1), _DEFAULT_REDUCTION_LENGTH)

    @property
    def operation_count(self) -> int:
        """The number of multiplications, additions and comparisons in the direct algorithm, or 0 if unknown."""
        return 0

    @property
    def bias_operand(self) -> str | None:
        """The per-channel operand that the epilogue adds first, if there is one."""
        return None

    @property
    def unread_operands(self) -> tuple[str, ...]:
        """The names of operands that callers may pass, although this layer's options make them irrelevant."""
        return ()

    @property
    def default_constants(self) -> tuple[str, ...]:
        """The operands that plans hold in `bench`, `tune` and `check_kernel`."""
        return self.get_operand_names("constant")

    # What generic code reads.

    @property
    def is_float(self) -> bool:
        """Whether the input has a floating-point type."""
        return DTYPES[self.dtype].is_float

    @cached_property
    def operands_by_name(self) -> Mapping[str, Operand]:
        """Every operand, with the residual and the views applied."""
        declared = self.get_operands()
        operands = {operand.name: operand for operand in declared}
        roles = {operand.role for operand in declared}
        if len(operands) < len(declared) or not roles >= {"input", "output"}:
            raise ValueError(
                f"{type(self).__name__}.get_operands must return distinct names, with at least one input and one "
                f"output, got {[(operand.name, operand.role) for operand in declared]}"
            )
        if self.residual:
            result = next(operand for operand in declared if operand.role == "output")
            operands[RESIDUAL] = Operand(
                RESIDUAL, result.spec.dense(), has_layout=result.has_layout, broadcasts=self._has_residual_post_op
            )
        arguments.reject_unknown_names("operand", (view.operand for view in self.views), operands)
        for view in self.views:
            operand = operands[view.operand]
            spec = replace(operand.spec, pitches=view.pitches, alignment=view.alignment)
            operands[view.operand] = replace(operand, spec=spec)
        return operands

    @cached_property
    def operands(self) -> Mapping[str, TensorSpec]:
        """The spec of every operand, by name."""
        return {name: operand.spec for name, operand in self.operands_by_name.items()}

    def get_operand_names(self, role: Role) -> tuple[str, ...]:
        """Return the names of the operands with `role`, in order."""
        return tuple(name for name, operand in self.operands_by_name.items() if operand.role == role)

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        """The names of the operands that are written."""
        return self.get_operand_names("output")

    @cached_property
    def primary_input(self) -> Operand:
        """The first input."""
        return self.operands_by_name[self.get_operand_names("input")[0]]

    @cached_property
    def primary_output(self) -> Operand:
        """The first output."""
        return self.operands_by_name[self.output_names[0]]

    @cached_property
    def epilogue(self) -> tuple[PostOp, ...]:
        """What EPILOGUE applies to an accumulator: the bias, the residual, the activation and `post_ops`.

        A residual that one of `post_ops` reads is not added as well.
        """
        steps = []
        if self.bias_operand:
            steps.append(PostOp("add", self.bias_operand))
        if self.residual and not self._has_residual_post_op:
            steps.append(PostOp("add", RESIDUAL))
        if self.activation:
            steps.append(convert_to_post_op(self.activation))
        return (*steps, *self.post_ops)

    @property
    def all_post_ops(self) -> tuple[PostOp, ...]:
        """Every post-op of the layer. This is `epilogue`, unless the operator itself consists of post-ops."""
        return self.epilogue

    @property
    def post_op_dtype(self) -> str:
        """The type of the value that enters `all_post_ops`. An accumulator enters them as a float."""
        return "float64" if self.dtype == "float64" else "float32"

    @property
    def post_op_tensor_names(self) -> tuple[str, ...]:
        """The tensor operands that `post_ops` may read."""
        return (RESIDUAL,) if self.residual else ()

    @cached_property
    def required_key(self) -> ParamsKey:
        """What a kernel's key must cover for the kernel to receive this layer."""
        specs = self.operands.values()
        quant = self.quant
        features = {
            "bias": self.bias_operand is not None,
            "residual": self.residual,
            "post_ops": bool(self.post_ops),
            "views": bool(self.views),
            "images": any(spec.storage != "buffer" for spec in specs),
            "large": any(spec.is_large for spec in specs),
            "empty": any(not spec.size for spec in specs),
            "gemmlowp": isinstance(quant, Affine) and quant.y_scale is not None and quant.rounding == "gemmlowp",
            **self.get_features(),
        }
        device_features = {"fp64"} if any(spec.dtype == "float64" for spec in specs) else ()
        return ParamsKey(
            op=self.op,
            dtypes={self.dtype},
            out_dtypes={self.out_dtype},
            quantization={quant.kind} if quant else (),
            activations={get_activation_kind(self.activation)} if self.activation else (),
            features={name for name, is_used in features.items() if is_used},
            precision=self.precision,
            **{"ranks": (), "device_features": device_features, **self.get_key_fields()},
        )

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes`. Options that were resolved, such as `out_layout`, are kept."""
        options = self._get_options()
        for name, shape_option in self.shape_options.items():
            if isinstance(changes.get(name), TensorSpec):
                options |= dict.fromkeys(shape_option.spec_attributes)
                options["views"] = tuple(view for view in options["views"] if view.operand != shape_option.operand)
        return type(self)(**options | changes)

    def with_views(self, **specs: TensorSpec) -> Self:
        """Return a copy whose operands have the pitches of `specs`. `with_views(y=out.spec)` writes into a view."""
        views = self.views
        for operand, spec in specs.items():
            views = set_view(views, operand, spec)
        return self if views == self.views else self.replace(views=views)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return `replace(**update)`. pydantic's version would skip validation and copy stale cached properties."""
        return self.replace(**update or {})

    def __getstate__(self) -> dict[Any, Any]:
        return super().__getstate__() | {"__dict__": self._get_options()}

    def __str__(self) -> str:
        implied = _get_option_defaults(type(self)) | {"out_dtype": self.dtype, "dtype": None}
        implied |= self.get_implied_options()
        shown = (f"{name}={getattr(self, name)!r}" for name in implied if getattr(self, name) != implied[name])
        return f"{type(self).__name__}({', '.join(shown)})"

    def _get_options(self) -> Options:
        return {name: getattr(self, name) for name in type(self).model_fields}

    @property
    def _has_residual_post_op(self) -> bool:
        return any(RESIDUAL in post_op.tensor_names for post_op in self.post_ops)

    @classmethod
    def _require_options(cls, options: Options, names: Collection[str]) -> None:
        for name in _get_required_options(cls):
            if name in names and name not in options:
                raise TypeError(f"{cls.__name__} needs {name}=")

    def _check_post_op_types(self) -> None:
        if self.post_ops and not DTYPES[self.out_dtype].is_float:
            raise ValueError(f"post_ops need a float result, got out_dtype {self.out_dtype}")
        if names := [post_op.function for post_op in self.post_ops if not post_op.definition.is_float_to_float]:
            raise ValueError(f"post_ops of {type(self).__name__} must map floats to floats, got {names}")

    def _check_post_ops(self) -> None:
        self._check_post_op_types()
        for post_op in self.post_ops:
            arguments.reject_unknown_names(
                "tensor operand of a post-op", post_op.tensor_names, self.post_op_tensor_names
            )
        for post_op in self.all_post_ops:
            for name, value in zip(post_op.definition.parameters, post_op.values, strict=True):
                if isinstance(value, tuple) and len(value) != self.out_channels:
                    subject = post_op.function if post_op in self.post_ops else "activation"
                    raise ValueError(
                        f"{subject} needs {self.out_channels} {name}s, one for each channel, got {len(value)}"
                    )

    def _check_operand_specs(self, given: Options) -> None:
        """Create the operands, which validates their specs, and compare them with each TensorSpec in `given`."""
        specs = self.operands
        for name, shape_option in self.shape_options.items():
            spec, expected = given.get(name), specs.get(shape_option.operand)
            if isinstance(spec, TensorSpec) and expected and spec.dtype != expected.dtype:
                raise ValueError(f"the TensorSpec given as {name} must have dtype {expected.dtype}, got {spec.dtype}")


@cache
def _get_option_defaults(layer_type: type[Layer]) -> Options:
    """Return the default of each option, or None if it has none. The operator's own options come first."""
    fields = sorted(layer_type.model_fields.items(), key=lambda item: item[0] in Layer.model_fields)
    return {
        name: None if field.is_required() else field.get_default(call_default_factory=True) for name, field in fields
    }


@cache
def _get_required_options(layer_type: type[Layer]) -> tuple[str, ...]:
    return tuple(name for name, field in layer_type.model_fields.items() if field.is_required())
