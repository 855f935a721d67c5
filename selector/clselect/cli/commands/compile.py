"""`clselect compile`."""

import click

from clselect.cli.options import device_option, json_option
from clselect.cli.output import print_json, print_text
from clselect.cli.targets import ModelCommand, Target
from clselect_runtime.disk_cache import get_cache_directory, require_writable_cache
from clselect_runtime.escaping import escape_control_characters


@click.command("compile", cls=ModelCommand)
@device_option
@json_option
def command(target: Target, device: str | None, as_json: bool) -> None:
    """Build the programs of an .onnx model into the cache.

    A later process with the same cache directory, device, shapes and flags compiles nothing. CLSELECT_CACHE_DIR sets
    the directory.
    """
    if not target.is_model:
        raise ValueError(f"compile needs an .onnx model, got {target.name!r}")
    network = target.load_network(device)
    require_writable_cache()
    network.compile()
    directory = str(get_cache_directory())
    if as_json:
        print_json({"model": target.name, "cache_directory": directory})
    else:
        print_text(escape_control_characters(f"compiled {target.name} into {directory}"))
