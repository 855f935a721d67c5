"""Regenerates every generated page. Run `python -m docs.generate` in the repository root."""

from pathlib import Path

from docs.api_reference import render_api_reference
from docs.catalogue import render_catalogue
from docs.onnx_nodes import render_onnx_nodes
from docs.scalar_functions import render_scalar_functions

DOCS_DIRECTORY = Path(__file__).parent
PAGE_RENDERERS = {
    "api-reference.md": render_api_reference,
    "catalogue.md": render_catalogue,
    "onnx-nodes.md": render_onnx_nodes,
    "scalar-functions.md": render_scalar_functions,
}


def write_pages() -> None:
    """Overwrite each generated page with its current text."""
    for file_name, render_page in PAGE_RENDERERS.items():
        (DOCS_DIRECTORY / file_name).write_text(render_page(), encoding="utf-8")


if __name__ == "__main__":
    write_pages()
