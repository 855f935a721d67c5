"""Generates api-reference.md from the docstrings of the exported names and the fields of the layers."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import griffe
from griffe import DocstringSectionKind, ParameterKind

import clselect
import clselect.testing
import clselect_runtime
from docs.tables import format_table

_INTRODUCTION = """# API reference

This page lists every name that `clselect` and `clselect.testing` export. `python -m docs.generate` writes it from the
docstrings. A layer's options are keyword arguments, and an option that is None takes its default."""
_MAX_SIGNATURE_WIDTH = 100
_TABLE_HEADERS = {DocstringSectionKind.parameters: "Parameter", DocstringSectionKind.attributes: "Attribute"}
_VARIADIC_PREFIXES = {ParameterKind.var_positional: "*", ParameterKind.var_keyword: "**"}


@cache
def load_exports() -> dict[str, griffe.Object]:
    """Return the definition of each exported name, by its qualified name."""
    packages = (clselect_runtime, clselect)
    search_paths = [Path(package.__file__).parents[1] for package in packages]
    loader = griffe.GriffeLoader(search_paths=search_paths)
    for package in packages:
        loader.load(package.__name__)
    exports = {}
    for module in (clselect, clselect.testing):
        definition = loader.modules_collection[module.__name__]
        for name in sorted(module.__all__, key=str.lower):
            # `imports` is used because a submodule, such as clselect.reference, may have the name of an export.
            target = loader.modules_collection[definition.imports[name]]
            exports[f"{module.__name__}.{name}"] = target.final_target if target.is_alias else target
    return exports


def render_api_reference() -> str:
    """Return the text of the page."""
    exports = load_exports()
    links = [
        f"[`{name.removeprefix('clselect.')}`](#{name.replace('.', '').lower()}{suffix})"
        for name, suffix in _list_anchor_suffixes(exports)
    ]
    blocks = [_INTRODUCTION, ",\n".join(links)]
    for name, definition in exports.items():
        blocks += [f"## {name}", *_render_export(definition)]
    return "\n\n".join(blocks) + "\n"


def _list_anchor_suffixes(exports: dict[str, griffe.Object]) -> Iterator[tuple[str, str]]:
    """Yield each name and the suffix of its anchor, which separates names that differ only in case."""
    seen = set()
    for name in exports:
        yield name, "-1" if name.lower() in seen else ""
        seen.add(name.lower())


def _render_export(definition: griffe.Object) -> Iterator[str]:
    if isinstance(definition, griffe.Class):
        yield from _render_class(definition)
        return
    if isinstance(definition, griffe.Function):
        yield _format_signature(definition.name, definition)
    yield from _render_docstring(definition)


def _render_class(definition: griffe.Class) -> Iterator[str]:
    runtime_class = getattr(clselect, definition.name, None)
    is_layer = isinstance(runtime_class, type) and issubclass(runtime_class, clselect.Layer)
    if constructor := definition.members.get("__init__"):
        yield _format_signature(definition.name, constructor)
    if bases := [f"`{base}`" for base in definition.bases]:
        yield f"Derives from {', '.join(bases)}."
    yield from _render_docstring(definition)
    if is_layer:
        yield _format_layer_options(runtime_class)
    members = [member for member in definition.members.values() if member.docstring and not member.is_alias]
    members = [member for member in members if not member.name.startswith("_")]
    if properties := [member for member in members if member.is_attribute]:
        yield format_table(
            ("Property", "Description"), [(f"`{each.name}`", each.docstring.value) for each in properties]
        )
    for method in (member for member in members if member.is_function):
        yield f"### {definition.name}.{method.name}"
        yield _format_signature(method.name, method)
        yield from _render_docstring(method)


def _format_layer_options(layer_type: type[clselect.Layer]) -> str:
    """Return a table of every option, the operator's own first. Layer's options come last."""
    fields = sorted(layer_type.model_fields.items(), key=lambda item: item[0] in clselect.Layer.model_fields)
    rows = []
    for name, field in fields:
        default = "" if field.is_required() else f"`{field.get_default(call_default_factory=True)!r}`"
        inherited_field = clselect.Layer.model_fields.get(name, field)
        rows.append((f"`{name}`", default, field.description or inherited_field.description or ""))
    return format_table(("Option", "Default", "Description"), rows)


def _format_signature(name: str, function: griffe.Function) -> str:
    parameters = []
    has_star = False
    for parameter in function.parameters:
        if parameter.name in ("self", "cls"):
            continue
        if parameter.kind is ParameterKind.keyword_only and not has_star:
            parameters.append("*")
        has_star |= parameter.kind in (ParameterKind.keyword_only, ParameterKind.var_positional)
        parameters.append(_format_parameter(parameter))
    returns = f" -> {function.returns}" if function.returns and function.name != "__init__" else ""
    signature = f"{name}({', '.join(parameters)}){returns}"
    if len(signature) > _MAX_SIGNATURE_WIDTH:
        signature = "\n".join([f"{name}(", *(f"    {parameter}," for parameter in parameters), f"){returns}"])
    return f"```text\n{signature}\n```"


def _format_parameter(parameter: griffe.Parameter) -> str:
    text = _VARIADIC_PREFIXES.get(parameter.kind, "") + parameter.name
    if parameter.annotation:
        text += f": {parameter.annotation}"
    if parameter.default is not None and parameter.kind not in _VARIADIC_PREFIXES:
        text += f" = {parameter.default}"
    return text


def _render_docstring(definition: griffe.Object) -> Iterator[str]:
    if not definition.docstring:
        return
    sections = definition.docstring.parse(
        "google", warnings=False, returns_multiple_items=False, returns_named_value=False
    )
    for section in sections:
        if section.kind is DocstringSectionKind.text:
            yield section.value
        elif section.kind in _TABLE_HEADERS:
            rows = [(f"`{item.name}`", item.description) for item in section.value]
            yield format_table((_TABLE_HEADERS[section.kind], "Description"), rows)
        elif section.kind in (DocstringSectionKind.raises, DocstringSectionKind.warns):
            rows = [(f"`{item.annotation}`", item.description) for item in section.value]
            yield format_table((section.kind.value.capitalize(), "Condition"), rows)
        elif section.kind in (DocstringSectionKind.returns, DocstringSectionKind.yields):
            yield f"**{section.kind.value.capitalize()}:** {section.value[0].description}"
        elif section.kind is DocstringSectionKind.admonition:
            yield f"**{section.title}:** {section.value.description}"
        else:
            raise ValueError(f"the docstring of {definition.path} has an unsupported section, {section.kind.value!r}")
