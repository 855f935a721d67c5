"""Generates the OpenCL C code of a list of post-ops. post_ops.h defines what that code refers to."""

from collections import Counter
from collections.abc import Iterator, Sequence
from string import Template
from typing import NamedTuple

from clselect.core.layer import Layer
from clselect.core.post_ops import PostOp, PostOpArgument, infer_value_dtypes
from clselect_runtime.dtypes import DTYPES, DType

_PARAMETER_ROWS = {"lower_bound": "FLOOR", "upper_bound": "CEILING"}


class Parameter(NamedTuple):
    """One parameter of a post-op.

    Attributes:
        name: Its name in the scalar function.
        value: Its number, its numbers for each channel, or the name of its tensor operand.
        row: The name of its row in the epilogue table. It is empty for a tensor.
    """

    name: str
    value: PostOpArgument
    row: str


def assign_rows(post_ops: Sequence[PostOp], dtype: str) -> Iterator[tuple[PostOp, DType, list[Parameter]]]:
    """Yield each post-op with the type of the value that enters it and its parameters. `dtype` enters the first."""
    use_counts: Counter[str] = Counter()
    for post_op, value_dtype in zip(post_ops, infer_value_dtypes(post_ops, dtype), strict=False):
        parameters = []
        for name, value in zip(post_op.definition.parameters, post_op.values, strict=True):
            row = ""
            if not isinstance(value, str):
                row = _PARAMETER_ROWS.get(name, name.upper())
                use_counts[name] += 1
                if use_counts[name] > 1:
                    row = f"{row}_{use_counts[name]}"
            parameters.append(Parameter(name, value, row))
        yield post_op, DTYPES[value_dtype], parameters


def generate_post_op_code(layer: Layer, post_ops: Sequence[PostOp], dtype: str, source: str = "value") -> str:
    """Return the body of a macro with the parameters `lanes` and `value`, which assigns the result to `value`.

    Args:
        layer: The layer whose operands and table the post-ops read.
        post_ops: The post-ops. Each becomes one block of code.
        dtype: The type of the value that enters the first post-op.
        source: The variable that holds that value.
    """
    lines = []
    for index, (post_op, value_type, parameters) in enumerate(assign_rows(post_ops, dtype)):
        function, target = post_op.definition, f"value_{index}"
        result_type = DTYPES[function.result_dtype] if function.result_dtype else value_type
        vector_arguments = f"{value_type.compute_type}, lanes"
        code = Template(function.get_opencl(value_type.name)).substitute(
            type=value_type.compute_type, T=vector_arguments, bits=value_type.bits
        )
        result = _format_cast("v", value_type, result_type) if function.result_dtype else _format_wrap("v", value_type)
        statements = [
            f"const VEC({vector_arguments}) zero = 0, one = 1;",
            f"VEC({vector_arguments}) v = {source};",
            *(_declare_parameter(layer, parameter, value_type) for parameter in parameters),
            *code.strip().splitlines(),
            f"{target} = {result};",
        ]
        is_rounded_by_store = index == len(post_ops) - 1 and result_type.name == layer.out_dtype
        if function.result_dtype and result_type.is_float and result_type.bits < 32 and not is_rounded_by_store:
            statements.append(f"ROUND_TO_STORED({result_type.storage_type}, lanes, {target});")
        lines += [f"VEC({result_type.compute_type}, lanes) {target};", f"{{ {' '.join(statements)} }}"]
        source = target
    return "\n".join(["{", *lines, f"value = {source}; }}"])


def _declare_parameter(layer: Layer, parameter: Parameter, value_type: DType) -> str:
    name, value, row = parameter
    declaration = f"VEC({value_type.compute_type}, lanes) {name}"
    if value == layer.bias_operand or isinstance(value, tuple):
        return f"{declaration}; LOAD_CHANNEL_PARAMETER({name}, {value_type.compute_type}, lanes, ROW_{row or 'BIAS'});"
    if isinstance(value, str):
        operand_type = DTYPES[layer.operands[value].dtype]
        return f"{declaration} = {_format_cast(f'{value}_value', operand_type, value_type)};"
    return f"{declaration} = SCALAR_PARAMETER({value_type.compute_type}, ROW_{row});"


def _format_cast(variable: str, source: DType, target: DType) -> str:
    """Return the expression that converts `variable` from the compute type of `source` to the range of `target`."""
    if target.is_bool:
        # A true comparison is 1 for scalars and -1 for vectors, so only the low bit is kept.
        return f"(CONVERT(int, lanes, {variable} != 0) & 1)"
    if source.is_float and target.is_integer:
        if target.name == "uint32":  # PoCL's convert_uint_sat gives 2^31 for a NaN.
            variable = f"({variable} > 0 ? {variable} : 0)"
        return f"CONVERT({target.compute_type}, lanes, CONVERT_SAT({target.storage_type}, lanes, {variable}))"
    return _format_wrap(f"CONVERT({target.compute_type}, lanes, {variable})", target)


def _format_wrap(expression: str, dtype: DType) -> str:
    """Return the expression that wraps a value of the compute type around to the range of `dtype`."""
    if dtype.is_float or dtype.bits >= 32:
        return expression
    if dtype.kind == "int":
        return f"({expression} << {32 - dtype.bits} >> {32 - dtype.bits})"
    return f"({expression} & {1 if dtype.is_bool else 2**dtype.bits - 1})"
