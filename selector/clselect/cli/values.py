"""Parses the text of a flag, according to the type of the layer's field."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin

import click

from clselect.core.layer import Layer
from clselect.core.post_ops import PostOp


class ParsedType(click.ParamType):  # type: ignore[type-arg, unused-ignore]  # It is generic only in newer releases.
    """A parameter type that calls `parse`, and reports its ValueError as a usage error."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def get_value_annotation(layer_type: type[Layer], field_name: str) -> object:
    """Return the annotation of a field, without `| None`."""
    annotation = layer_type.model_fields[field_name].annotation
    if get_origin(annotation) in (Union, UnionType):
        members = [member for member in get_args(annotation) if member is not NoneType]
        if len(members) == 1:
            return members[0]
    return annotation


def get_flag_type(layer_type: type[Layer], field_name: str) -> ParsedType | type:
    """Return the click type for a field that is not a bool. The layer validates the parsed value."""
    annotation = get_value_annotation(layer_type, field_name)
    if isinstance(annotation, type) and annotation in (int, float, str):
        return annotation
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Literal and all(isinstance(member, str) for member in members):
        return ParsedType(f"[{'|'.join(members)}]", str)
    parse: Callable[[str], object]
    if origin not in (tuple, list) or not members:
        name, parse = "value", _parse_scalar_or_list
    elif members[0] is PostOp:
        name, parse = "post_ops", _parse_post_ops
    elif members[0] is int:
        name, parse = "integers", _parse_sizes if _expands_scalars(layer_type, field_name) else parse_shape
    elif get_origin(members[0]) is tuple and get_args(members[0])[:1] == (int,):
        name, parse = "tuples", _parse_pairs if get_args(members[0]) == (int, int) else _parse_shapes
    else:
        name, parse = "values", _split_items if members[0] is str else _parse_list
    return ParsedType(name, partial(_parse_json_or_text, parse))


def parse_shape(text: str) -> list[int]:
    """Return the integers of "1,64,56,56" or "1x64x56x56". An empty text is the shape of a scalar."""
    try:
        return [int(item) for item in _split_items(text.replace("x", ","))]
    except ValueError:
        raise ValueError(f"expected comma-separated integers, such as 1,64,56,56, got {text!r}") from None


def parse_named_shape(text: str) -> tuple[str, list[int]]:
    """Return the name and the shape of "NAME=1,3,224,224"."""
    name, _, shape = text.rpartition("=")
    return name, parse_shape(shape)


def _expands_scalars(layer_type: type[Layer], field_name: str) -> bool:
    """Return whether an override of `parse_options` receives the field, and so may repeat one number for each axis."""
    subclasses = (base for base in layer_type.__mro__ if issubclass(base, Layer) and base is not Layer)
    has_parser = any("parse_options" in vars(base) and field_name in base.model_fields for base in subclasses)
    return has_parser and field_name not in layer_type.shape_options


def _parse_json_or_text(parse_text: Callable[[str], object], text: str) -> object:
    return json.loads(text) if text.lstrip().startswith(("{", "[")) else parse_text(text)


def _split_items(text: str) -> list[str]:
    return text.removesuffix(",").split(",") if text else []


def _parse_sizes(text: str) -> int | list[int]:
    """Return "3" as a number, and "3," or "3,5" as a list."""
    sizes = parse_shape(text)
    return sizes[0] if len(sizes) == 1 and "," not in text else sizes


def _parse_pairs(text: str) -> object:
    """Return a rule's name such as "same", the result of `_parse_sizes`, or "0:1,2" as [[0, 1], 2]."""
    if text.isidentifier():
        return text
    if ":" not in text:
        return _parse_sizes(text)
    return [_parse_sizes(item.replace(":", ",")) for item in _split_items(text)]


def _parse_shapes(text: str) -> list[list[int]]:
    """Return "2x3,3" as [[2, 3], [3]]."""
    return [parse_shape(item) for item in _split_items(text)]


def _parse_post_ops(text: str) -> list[dict[str, object]]:
    """Return "abs,clamp:0:6" as the JSON form of PostOp("abs") and PostOp("clamp", 0, 6)."""
    post_ops: list[dict[str, object]] = []
    for item in _split_items(text):
        function, *values = item.split(":")
        post_ops.append({"function": function, "values": list(map(_parse_scalar, values))})
    return post_ops


def _parse_scalar(text: str) -> object:
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return text


def _parse_list(text: str) -> list[object]:
    return list(map(_parse_scalar, _split_items(text)))


def _parse_scalar_or_list(text: str) -> object:
    return _parse_list(text) if "," in text else _parse_scalar(text)
