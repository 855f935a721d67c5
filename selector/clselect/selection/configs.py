"""The forms of a kernel's config: JSON data for reports, JSON text for the tuning store, and a Python literal."""

import ast
import dataclasses
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pprint import pformat

from pydantic import BaseModel, JsonValue

from clselect.core.dispatch import Config


def serialize_config(config: Config) -> JsonValue:
    """Return `config` as JSON data. An object of an unknown type becomes its repr."""
    if dataclasses.is_dataclass(config) and not isinstance(config, type):
        config = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    elif isinstance(config, BaseModel):
        config = dict(config)
    elif hasattr(config, "_asdict"):
        config = config._asdict()
    if isinstance(config, Mapping):
        return {str(name): serialize_config(value) for name, value in config.items()}
    if isinstance(config, list | tuple):
        return [serialize_config(value) for value in config]
    return config if config is None or isinstance(config, bool | int | float | str) else repr(config)


def format_config(config: Config) -> str:
    """Return the canonical JSON text of `config`, which identifies it in the tuning store."""
    return json.dumps(serialize_config(config), sort_keys=True)


def format_config_literal(config: Config, width: int | None = None) -> str:
    """Return the printed form of `config`: a Python literal that `config=` and `--config` accept.

    With `width`, a longer literal is split into lines.
    """
    # The round trip turns enum members into plain values, and Infinity and NaN, which have no literal, into strings.
    data = json.loads(json.dumps(serialize_config(config)), parse_constant=str)
    return repr(data) if width is None else pformat(data, width=width, compact=True, sort_dicts=False)


def find_config(requested: Config, configs: Sequence[Config]) -> Config:
    """Return the item of `configs` that `requested` denotes, or None if there is none.

    `requested` is a config, its JSON data, or the text of that data as a Python literal or as JSON.
    """
    forms = [requested]
    if isinstance(requested, str):
        for parse in (ast.literal_eval, json.loads):
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                forms.append(parse(requested.strip()))
    keys = [_make_comparison_key(config) for config in configs]
    return next((configs[keys.index(key)] for key in map(_make_comparison_key, forms) if key in keys), None)


def _make_comparison_key(config: Config) -> str:
    """Return text that is equal for a config and its printed form, whatever the order of their keys."""
    return json.dumps(json.loads(format_config(config), parse_constant=str))
