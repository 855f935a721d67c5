"""The manual: its snippets, links and generated pages."""

import re

import pytest

import clselect as cs
from docs.api_reference import load_exports
from docs.generate import DOCS_DIRECTORY, PAGE_RENDERERS
from helpers import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted(DOCS_DIRECTORY.glob("*.md"))]
SNIPPET_PAGES = [page for page in PAGES if "```python" in page.read_text()]


def list_anchors(page):
    """Return the anchors that GitHub creates for the headings of `page`."""
    anchors = set()
    for heading in re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE):
        anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        anchors.add(f"{anchor}-1" if anchor in anchors else anchor)
    return anchors


@pytest.mark.parametrize("page", SNIPPET_PAGES, ids=lambda page: page.name)
def test_page_snippets_run_in_order(page, tmp_path):
    snippets = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert not run_python("\n".join(snippets), CLSELECT_CACHE_DIR=tmp_path).stderr


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_page_links_resolve_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("file_name", PAGE_RENDERERS)
def test_generated_page_is_current(file_name):
    is_current = (DOCS_DIRECTORY / file_name).read_text(encoding="utf-8") == PAGE_RENDERERS[file_name]()
    assert is_current, "run python -m docs.generate"


def test_exported_names_have_docstrings():
    assert [name for name, definition in load_exports().items() if not definition.docstring] == []


def test_builtin_layer_options_have_descriptions():
    layer_types = [value for value in vars(cs).values() if isinstance(value, type) and issubclass(value, cs.Layer)]
    undescribed = [
        (layer_type.__name__, name)
        for layer_type in layer_types
        for name, field in layer_type.model_fields.items()
        if not field.description and name != "op"
    ]
    assert undescribed == []


def test_kernels_page_describes_every_builtin_kernel():
    actual = set(re.findall(r"`(\w+\.\w+)`", (DOCS_DIRECTORY / "kernels.md").read_text()))
    assert actual == {kernel.name for kernel in cs.kernels() if kernel.package == "clselect"}
