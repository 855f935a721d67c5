"""`clselect new`."""

import keyword
import re
import sys
from pathlib import Path
from string import Template

import click

from clselect.cli.options import json_option
from clselect.cli.output import print_json, print_text
from clselect_runtime.json_io import PathLike, write_files_atomically

_TEMPLATE_DIRECTORY = Path(__file__).parents[1] / "template"
_PATHS_BY_TEMPLATE = {
    "pyproject.toml.in": "pyproject.toml",
    "README.md.in": "README.md",
    "kernel.py.in": "src/$module/__init__.py",
    "pointwise.cl.in": "src/$module/pointwise.cl",
    "test_kernel.py.in": "tests/test_kernel.py",
}
_NAME_PATTERN = re.compile(r"[A-Za-z](?:[A-Za-z0-9_-]*[A-Za-z0-9])?")


@click.command("new")
@click.argument("name")
@click.option(
    "--into",
    "parent_directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    help="The directory to create the package in.",
)
@json_option
def command(name: str, parent_directory: Path, as_json: bool) -> None:
    """Create an installable plugin package, with a working kernel and a test."""
    module = _get_module_name(name)
    directory = parent_directory / name
    if directory.exists():
        raise ValueError(f"{directory} already exists; choose another NAME or --into")
    _write_package(directory, {"name": name, "module": module})
    kernel_name = f"{module}.pointwise"
    if as_json:
        print_json({"folder": str(directory), "kernel": kernel_name})
    else:
        print_text(f"wrote {directory}. Next:\n  pip install -e {directory.absolute()}\n  clselect check {kernel_name}")


def _get_module_name(name: str) -> str:
    """Return the import name for the package `name`, or raise ValueError if it is invalid or would shadow another."""
    if not _NAME_PATTERN.fullmatch(name):
        raise ValueError(
            "NAME must consist of letters, digits, - and _, start with a letter and end with a letter or a digit, "
            f"got {name!r}"
        )
    module = name.lower().replace("-", "_")
    if keyword.iskeyword(module) or module in {*sys.stdlib_module_names, *sys.modules, "clselect_kernels"}:
        raise ValueError(f"the module name {module!r} is already in use; try {name}-kernels")
    return module


def _write_package(directory: Path, substitutions: dict[str, str]) -> None:
    contents: dict[PathLike, bytes] = {}
    for template_name, relative_path in _PATHS_BY_TEMPLATE.items():
        path = directory / Template(relative_path).substitute(substitutions)
        path.parent.mkdir(parents=True, exist_ok=True)
        template = Template((_TEMPLATE_DIRECTORY / template_name).read_text(encoding="utf-8"))
        contents[path.absolute()] = template.substitute(substitutions).encode()
    write_files_atomically(contents)
