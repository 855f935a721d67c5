"""Explanation: which kernel a layer gets and why, as data, text and HTML."""

from collections.abc import Sequence
from textwrap import fill, indent
from typing import Literal, Self, TypeAlias

from pydantic import Field, JsonValue, SerializeAsAny

from clselect.core.layer import Layer
from clselect.core.text import escape_html, format_microseconds, get_terminal_width, render_html_table, render_table
from clselect.selection.configs import format_config_literal
from clselect.selection.decision import DecidedBy
from clselect.selection.evaluation import Stage
from clselect.selection.report import Report
from clselect_runtime.escaping import escape_control_characters

_SUB_LAYER_INDENT = "    "
_Table: TypeAlias = tuple[Sequence[str], Sequence[Sequence[object]]]


class Candidate(Report):
    """The status of one kernel in an Explanation.

    Attributes:
        kernel: The kernel's name.
        status: "selected", "outranked" or "rejected".
        priority: Its priority, if `validate` accepted the layer.
        stage: The stage that rejected it: "key", "validate", "dispatch", "build" or "error".
        reason: The reason for the rejection.
        hint: The smallest change to the layer with which it would win.
        seconds: Its best time when the layer was tuned.
    """

    kernel: str
    status: Literal["selected", "outranked", "rejected"]
    priority: float | None = None
    stage: Stage | None = None
    reason: str | None = None
    hint: str | None = None
    seconds: float | None = None


class LaunchSummary(Report):
    """One launch of the winner.

    `constants` holds the kernel's own JIT constants. `source`, if it was requested, also has the selector's.
    """

    kernel: str
    entry: str
    when: Literal["prepare", "call"]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    local_memory: int
    args: tuple[str, ...]
    constants: dict[str, str]
    source: str | None = None


class Explanation(Report):
    """The result of `explain`. `str` gives a table, and `model_dump_json` the data.

    Attributes:
        layer: The layer.
        device: The device's name.
        winner: The selected kernel's name, or None if no kernel can run the layer.
        decided_by: "forced", "tuned" or "priority".
        candidates: The valid kernels in rank order, followed by the rejected ones.
        stale_tuning: Why a stored tuning result for this layer does not apply, if there is one.
        config: The winner's config.
        launches: The winner's launches.
        reorders: The layout conversions that the selector adds.
        scratch_bytes: The memory that each call allocates.
        sub_layers: The explanations of the winner's sub-layers.
        forced: The name of the forced kernel, also if it is rejected.
        prints_constants: Whether the text has the JIT constants. `launches` always has them.
    """

    layer: SerializeAsAny[Layer]
    device: str
    winner: str | None
    decided_by: DecidedBy | None
    candidates: tuple[Candidate, ...]
    stale_tuning: str | None = None
    config: JsonValue = None
    launches: tuple[LaunchSummary, ...] = ()
    reorders: tuple[str, ...] = ()
    scratch_bytes: int = 0
    sub_layers: tuple["Explanation", ...] = ()
    forced: str | None = None
    prints_constants: bool = Field(default=False, exclude=True)

    def __str__(self) -> str:
        return self.render_text(get_terminal_width())

    def render_text(self, width: int) -> str:
        """Return the explanation in lines of at most `width` columns. Program text is not wrapped."""
        sections = [self._render_summary(width)]
        sections += (render_table(*table, width) for table in self._make_tables())
        sections += (_wrap_line(line, width) for line in self._list_constant_lines())
        sections += self._list_sources()
        sub_layer_width = max(width - len(_SUB_LAYER_INDENT), 1)
        sections += (indent(each.render_text(sub_layer_width), _SUB_LAYER_INDENT) for each in self.sub_layers)
        return escape_control_characters("\n\n".join(sections), multiline=True)

    def describe_outcome(self) -> str:
        """Return the winner and the rule that chose it, or the reason why there is no winner."""
        if self.winner:
            return f"{self.winner}, decided by {self.decided_by}"
        if self.forced is None:
            return "no kernel can run this layer"
        reason = next(candidate.reason for candidate in self.candidates if candidate.kernel == self.forced)
        return f"the forced kernel {self.forced!r} cannot run this layer: {reason}"

    def with_printed_constants(self) -> Self:
        """Return a copy whose text has the JIT constants."""
        sub_layers = tuple(each.with_printed_constants() for each in self.sub_layers)
        return self.model_copy(update={"prints_constants": True, "sub_layers": sub_layers})

    def _repr_html_(self) -> str:
        config = None if self.config is None else format_config_literal(self.config)
        details = [f"config: {config}"] if config else []
        parts = [f"<p><strong>{escape_html(self.describe_outcome())}</strong></p>"]
        parts.append(f"<p>{'<br>'.join(map(escape_html, [*details, *self._list_details()]))}</p>")
        parts += (render_html_table(*table) for table in self._make_tables())
        parts += (f"<p>{escape_html(line)}</p>" for line in self._list_constant_lines())
        parts += (f"<pre>{escape_html(source)}</pre>" for source in self._list_sources())
        parts += (f"<blockquote>{each._repr_html_()}</blockquote>" for each in self.sub_layers)
        return f"<div>{''.join(parts)}</div>"

    def _render_summary(self, width: int) -> str:
        lines = [_wrap_line(self.describe_outcome(), width)]
        if self.config is not None:
            label = "config: "  # The literal is split only where it stays valid.
            literal = format_config_literal(self.config, max(width - len(label), 1))
            lines.append(label + indent(literal, " " * len(label)).lstrip())
        return "\n".join([*lines, *(_wrap_line(line, width) for line in self._list_details())])

    def _list_details(self) -> list[str]:
        details = {
            "layer": self.layer,
            "device": self.device,
            "stale tuning result": self.stale_tuning,
            "reorders": "; ".join(self.reorders),
            "scratch bytes": self.scratch_bytes,
        }
        return [f"{name}: {value}" for name, value in details.items() if value]

    def _make_tables(self) -> list[_Table]:
        """Return the table of the candidates, and that of the launches if there are any."""
        columns: dict[str, list[str]] = {
            "kernel": [candidate.kernel for candidate in self.candidates],
            "status": [candidate.status for candidate in self.candidates],
            "priority": ["" if each.priority is None else f"{each.priority:.3g}" for each in self.candidates],
            "microseconds": [format_microseconds(candidate.seconds) for candidate in self.candidates],
            "why": [_render_reason(candidate) for candidate in self.candidates],
        }
        if not any(columns["microseconds"]):
            del columns["microseconds"]
        tables: list[_Table] = [(list(columns), list(zip(*columns.values(), strict=True)))]
        if self.launches:
            rows = [
                (launch.entry, launch.when, launch.global_size, launch.local_size or "any", launch.local_memory)
                for launch in self.launches
            ]
            tables.append((("launch", "runs on", "global size", "local size", "local bytes"), rows))
        return tables

    def _list_constant_lines(self) -> list[str]:
        if not self.prints_constants:
            return []
        return [_format_constants(each) for each in self.launches if each.constants and each.kernel == self.winner]

    def _list_sources(self) -> list[str]:
        return [f"// The source of {launch.entry}\n{launch.source}" for launch in self.launches if launch.source]


def _render_reason(candidate: Candidate) -> str:
    lines = []
    if candidate.stage:
        lines.append(f"{candidate.stage}: {candidate.reason}")
    if candidate.hint:
        lines.append(f"hint: {candidate.hint}")
    return "\n".join(lines)


def _format_constants(launch: LaunchSummary) -> str:
    assignments = (f"{name}={value.replace(', ', ',')}" for name, value in launch.constants.items())
    return f"constants of {launch.entry}: {' '.join(assignments)}"


def _wrap_line(line: str, width: int) -> str:
    """Return `line` wrapped with a hanging indent. It is escaped first, because escaping makes it longer."""
    escaped = escape_control_characters(line, multiline=True)
    return fill(escaped, max(width, 4), subsequent_indent="  ", break_on_hyphens=False)
