"""Runs the passes that turn a Graph into a verified Program."""

from collections.abc import Collection
from dataclasses import dataclass

from clselect.graph.ir import Graph
from clselect.graph.overrides import KernelOverride, check_overrides_match
from clselect.graph.passes.activations import recognize_activations
from clselect.graph.passes.concatenation import merge_concatenated_slices
from clselect.graph.passes.folding import fold_scales
from clselect.graph.passes.fusion import fuse_post_ops
from clselect.graph.passes.input_folding import fold_inputs
from clselect.graph.passes.layouts import assign_layouts
from clselect.graph.passes.normalization import recognize_normalizations
from clselect.graph.passes.precision import convert_to_half, set_arithmetic_options
from clselect.graph.passes.quantization import convert_to_integer_layers
from clselect.graph.passes.quantization_motion import hoist_quantization, inline_dequantization, sink_dequantization
from clselect.graph.program import Program
from clselect.graph.verification import verify_program
from clselect.selection.context import SelectionContext


@dataclass(frozen=True)
class NetworkOptions:
    """The options of a network that affect its plan.

    Attributes:
        half_dtype: "float16" or "bfloat16", if float32 values are stored in that type.
        precision: The `precision` of its layers.
        rounding: The rounding of its integer layers.
        overrides: The kernels that are forced on nodes.
    """

    half_dtype: str | None = None
    precision: str = "exact"
    rounding: str = "even"
    overrides: tuple[KernelOverride, ...] = ()


def plan_graph(
    graph: Graph, context: SelectionContext, options: NetworkOptions, half_inputs: Collection[str] = ()
) -> Program:
    """Return the program for `graph`, which is modified. `half_inputs` are float32 inputs that arrive in 16 bits."""
    hoist_quantization(graph)
    sink_dequantization(graph)
    convert_to_integer_layers(graph)
    recognize_normalizations(graph)
    set_arithmetic_options(graph, options.precision, options.rounding)
    if options.half_dtype:
        convert_to_half(graph, context, options.half_dtype, half_inputs)
    recognize_activations(graph)
    fold_inputs(graph)
    fold_scales(graph)
    inline_dequantization(graph)
    check_overrides_match(options.overrides, graph.nodes)
    fuse_post_ops(graph, context, options.overrides)
    merge_concatenated_slices(graph)
    program = assign_layouts(graph, context, options.overrides)
    if not program.unsupported:
        verify_program(program)
    return program
