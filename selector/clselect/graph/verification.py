"""Verifies a planned Program before it is built."""

from collections import Counter
from math import prod

from clselect.graph.program import BufferTensor, Program
from clselect_runtime.errors import Error


def verify_program(program: Program) -> None:
    """Check that every step and output reads only buffers to which enough elements were written before.

    Writes to one buffer are disjoint, as the inputs of a concatenation are, so their sizes are summed.

    Raises:
        Error: The program would read uninitialized memory, which is a bug in the planner.
    """
    written = Counter({name: array.size for name, array in program.constants.items()})
    written.update({view.buffer: _count_elements(view) for view in program.inputs.values()})

    def check_read(consumer: str, view: BufferTensor) -> None:
        if (count := _count_elements(view)) > written[view.buffer]:
            raise Error(
                f"internal error: {consumer} reads {count} elements of buffer {view.buffer}, "
                f"but only {written[view.buffer]} were written"
            )

    for step in program.steps:
        for operand, view in step.operands.items():
            if operand not in step.output_names:
                check_read(f"step {step.name!r}", view)
        for operand in step.output_names:
            written[step.operands[operand].buffer] += _count_elements(step.operands[operand])
    for index, view in enumerate(program.outputs):
        check_read(f"output {index}", view)


def _count_elements(view: BufferTensor) -> int:
    """Return the number of distinct elements in `view`, with padding lanes, and counting a broadcast axis once."""
    axes = zip(view.spec.stored_shape, view.spec.strides, strict=True)
    return view.spec.block * prod(size if stride else min(size, 1) for size, stride in axes)
