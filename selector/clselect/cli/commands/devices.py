"""`clselect devices`."""

from pathlib import Path

import click

from clselect.cli.options import device_option, json_option
from clselect.cli.output import print_json, print_text
from clselect.core.text import render_table
from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.devices import device_info, devices, profiles
from clselect_runtime.escaping import escape_control_characters

_HEADINGS = ("", "name", "kind", "platform", "units", "GiB", "features")


@click.command("devices")
@click.option("--profiles", "lists_profiles", is_flag=True, help="List the shipped profiles instead.")
@click.option(
    "--save", "profile_path", type=click.Path(path_type=Path), help="Write the profile of --device, or of the default."
)
@device_option
@json_option
def command(lists_profiles: bool, profile_path: Path | None, device: str | None, as_json: bool) -> None:
    """List this machine's OpenCL devices, the most capable first."""
    if lists_profiles and device and not profile_path:
        raise ValueError("--device does not apply to --profiles, which lists every shipped profile")
    if lists_profiles:
        devices_by_label = dict(profiles())
    elif profile_path or device:
        devices_by_label = {"": device_info(device)}
    else:
        devices_by_label = _label_present_devices()
    if profile_path:
        device_info(device).save(profile_path)
    if as_json:
        print_json([info.model_dump(mode="json") for info in devices_by_label.values()])
    else:
        print_text(render_table(_HEADINGS, (_format_row(label, info) for label, info in devices_by_label.items())))


def _label_present_devices() -> dict[str, DeviceInfo]:
    default = device_info()
    return {f"{index} (default)" if info == default else str(index): info for index, info in enumerate(devices())}


def _format_row(label: str, info: DeviceInfo) -> tuple[object, ...]:
    return (
        label,
        escape_control_characters(info.name),
        info.kind,
        escape_control_characters(info.platform),
        info.compute_units,
        f"{info.global_memory / 2**30:.1f}",
        " ".join(sorted(info.features)),
    )
