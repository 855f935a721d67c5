"""The log record of a selection, with the command that replays it."""

import json
import logging
import shlex

from clselect.core.dispatch import Config
from clselect.core.layer import Layer
from clselect.selection.configs import format_config_literal
from clselect.selection.context import SelectionContext
from clselect.selection.decision import Decision
from clselect_runtime.devices import profiles
from clselect_runtime.escaping import escape_control_characters
from clselect_runtime.log import LOGGER


def log_selection(layer: Layer, context: SelectionContext, decision: Decision, node: str | None = None) -> None:
    """Write one INFO record, whose attribute `command` is also the end of its message."""
    if not LOGGER.isEnabledFor(logging.INFO):
        return
    kernel, config = decision.evaluation.kernel.name, decision.evaluation.config
    subject = layer.op if node is None else f"node {node!r}"
    config_text = "" if config is None else f" with config {format_config_literal(config)}"
    summary = escape_control_characters(f"{kernel}{config_text} for {subject}, decided by {decision.decided_by}")
    if decision.decided_by == "forced":
        command = format_explain_command(layer, context, kernel, config)
    else:
        command = format_explain_command(layer, context)
    LOGGER.info("selected %s: %s", summary, command, extra={"command": command})


def format_explain_command(
    layer: Layer, context: SelectionContext, kernel: str | None = None, config: Config = None
) -> str:
    """Return the POSIX shell command that explains `layer` on the device and with the settings of `context`."""
    device = next((name for name, info in profiles().items() if info is context.device), str(context.device))
    words = ["clselect", "explain", _format_layer_json(layer), "--device", device]
    if kernel is not None:
        words += ["--kernel", kernel]
    if config is not None:
        words += ["--config", format_config_literal(config)]
    assignments = [f"{name}={shlex.quote(value)}" for name, value in context.settings.format_variables().items()]
    return escape_control_characters(" ".join([*assignments, shlex.join(words)]))


def _format_layer_json(layer: Layer) -> str:
    """Return the layer as in a layer file, in ASCII, without the options that have their defaults."""
    fields = type(layer).model_fields
    default_names = {name for name, field in fields.items() if name != "op" and getattr(layer, name) == field.default}
    return json.dumps(json.loads(layer.model_dump_json(exclude=default_names)), separators=(",", ":"))
