"""The nodes of a network that cannot run, grouped by operator and reason."""

from collections import defaultdict
from collections.abc import Iterable

from clselect.graph.program import RejectedNode
from clselect.selection.report import Report
from clselect_runtime.escaping import escape_control_characters

_MAX_LISTED_NAMES = 4


class Rejection(Report):
    """The nodes of one operator that cannot run for the same reason.

    Attributes:
        op: The model's name for the operator.
        reason: The reason, which continues a sentence that starts with a node.
        nodes: The names of the nodes.
    """

    op: str
    reason: str
    nodes: tuple[str, ...]

    def __str__(self) -> str:
        first_name, *other_names = map(repr, self.nodes[:_MAX_LISTED_NAMES])
        message = f"{self.op} {first_name} {self.reason}"
        if not other_names:
            return message
        omitted_count = len(self.nodes) - _MAX_LISTED_NAMES
        omitted = f" and {omitted_count} more" if omitted_count > 0 else ""
        return f"{message} (also {', '.join(other_names)}{omitted})"


def group_rejections(nodes: Iterable[RejectedNode]) -> tuple[Rejection, ...]:
    """Return one Rejection for each distinct operator and reason in `nodes`, in order of first occurrence."""
    names_by_cause = defaultdict(list)
    for node in nodes:
        names_by_cause[escape_control_characters(node.op), escape_control_characters(node.reason)].append(node.name)
    return tuple(Rejection(op=op, reason=reason, nodes=tuple(names)) for (op, reason), names in names_by_cause.items())
