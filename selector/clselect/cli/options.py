"""The options that several commands share."""

from pathlib import Path

import click

from clselect.cli.forcing import KERNEL_FLAG_SETTINGS

FILE_TYPE = click.Path(dir_okay=False, path_type=Path)

device_option = click.option("--device", help="cpu, gpu or part of a name. For explain, also a profile's name or file.")
kernel_option = click.option("--kernel", "kernels", **KERNEL_FLAG_SETTINGS)
config_option = click.option("--config", help="Force this config, as a report prints it, in quotes.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
