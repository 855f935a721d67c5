"""The report of `Network.explain`."""

from collections import Counter
from collections.abc import Iterable
from functools import cache, partial

from pydantic import SerializeAsAny, computed_field

from clselect.core.layer import Layer
from clselect.core.text import format_count, render_table
from clselect.graph.overrides import KernelOverride
from clselect.graph.program import Program, Step
from clselect.graph.rejections import Rejection, group_rejections
from clselect.selection.context import SelectionContext
from clselect.selection.decision import decide_kernel
from clselect.selection.report import Report
from clselect_runtime.errors import format_unknown_name
from clselect_runtime.escaping import escape_control_characters


class Row(Report):
    """One step of a network: a layer or a copy.

    Attributes:
        name: The name of the node.
        op: The layer's operator, or the purpose of the copy.
        kernel: The kernel's name, "copy", or None if no kernel can run the layer.
        output: The logical shape of the first output.
        fused: The nodes that were fused into the layer.
        reorders: The layout changes within the step.
        layer: The layer, or None for a copy.
        seconds: The device time, or None in the report of `explain`.
    """

    name: str
    op: str
    kernel: str | None
    output: tuple[int, ...]
    fused: tuple[str, ...] = ()
    reorders: tuple[str, ...] = ()
    layer: SerializeAsAny[Layer] | None = None
    seconds: float | None = None


class NetworkReport(Report):
    """The steps of a network on a device, and the nodes that cannot run.

    Attributes:
        device: The name of the device.
        rows: The steps in execution order.
        rejections: The nodes that cannot run, by operator and reason. A node that only depends on one is not listed.
    """

    device: str
    rows: tuple[Row, ...]
    rejections: tuple[Rejection, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def unsupported(self) -> tuple[str, ...]:
        """A message for each of `rejections`."""
        return tuple(map(str, self.rejections))

    def __str__(self) -> str:
        table = render_table(("node", "op", "output", "kernel", "fused, and reorders"), map(_format_cells, self.rows))
        return f"{table}\n\n{format_count(len(self.rows), 'step')} on {self.device}{self.describe_rejections()}"

    def describe_rejections(self) -> str:
        """Return the lines that a printed report appends if the network cannot run, or else an empty string."""
        op_counts = Counter(rejection.op for rejection in self.rejections for _ in rejection.nodes)
        if not op_counts:
            return ""
        counts = ", ".join(f"{count} {op}" for op, count in op_counts.items())
        heading = f"The network cannot run. {op_counts.total()} unsupported nodes: {counts}"
        return "\n" + "\n  ".join([heading, *self.unsupported])


def make_rows(steps: Iterable[Step], context: SelectionContext) -> tuple[Row, ...]:
    """Return a row for each step. Equal layers are selected once."""
    describe_selection = cache(partial(_describe_selection, context=context))
    rows = []
    for step in steps:
        name, layer = escape_control_characters(step.name), step.layer
        output = step.operands[step.output_names[0]].spec.logical_shape
        if layer is None:
            row = Row(name=name, op=step.purpose, kernel="copy", output=output)
        else:
            kernel, reorders = describe_selection(layer, step.override)
            row = Row(
                name=name, op=layer.op, kernel=kernel, output=output, fused=step.fused, reorders=reorders, layer=layer
            )
        rows.append(row)
    return tuple(rows)


def get_layer_step(program: Program, node_name: str) -> Step:
    """Return the first step with a layer of the node `node_name`, or raise ValueError if it has none."""
    steps = [step for step in program.steps if step.layer]
    for step in steps:
        if node_name in (step.name, escape_control_characters(step.name)):
            return step
    if rejections := group_rejections(node for node in program.unsupported if node.name == node_name):
        raise ValueError(str(rejections[0]))
    choices = format_unknown_name("node", node_name, {step.name for step in steps})
    raise ValueError(f"node must have a layer of its own, unlike a fused node, a view or a copy: {choices}")


def _describe_selection(
    layer: Layer, override: KernelOverride | None, context: SelectionContext
) -> tuple[str | None, tuple[str, ...]]:
    """Return the name of the winning kernel, and the layout changes that the layer and its schedule make."""
    forced, config = (override.kernel, override.config) if override else (None, None)
    decision = decide_kernel(layer, context, forced, config=config)
    schedule = decision.evaluation.schedule if decision else None
    reorders = list(schedule.reorders) if schedule else []
    layout, out_layout = layer.primary_input.spec.layout, layer.primary_output.spec.layout
    if layout != out_layout:
        reorders.append(f"{layout} to {out_layout}")
    return decision.evaluation.kernel.name if decision else None, tuple(reorders)


def _format_cells(row: Row) -> list[str]:
    cells = [row.name, row.op, "x".join(map(str, row.output)), row.kernel or "none"]
    notes = filter(None, [" + ".join(row.fused), *row.reorders])
    return [*cells, "; ".join(notes)]
