"""The digests that tie a tuning result to a layer, a device and a set of kernels."""

import re
from collections.abc import Iterable
from hashlib import sha256

from clselect.core.epilogue import make_epilogue_defines
from clselect.core.layer import Layer
from clselect.selection.evaluation import Evaluation
from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.preprocessor import make_program_source

_LINE_DIRECTIVES = re.compile(r"^#line .*$", re.MULTILINE)  # Their paths differ between installations.
_COVERED_OPTIONS = frozenset(Layer.model_fields) - {"op", "precision"}
"""The common options. The operands and the epilogue's constants cover their effect on kernels."""


def compute_layer_digest(layer: Layer, device: DeviceInfo) -> str:
    """Return a digest of the device, its driver and the layer, apart from numbers that kernels read at run time."""
    table_rows = layer.get_table_rows()
    names = [name for name in type(layer).model_fields if name not in _COVERED_OPTIONS]
    options = {name: getattr(layer, name) for name in names if name.upper() not in table_rows}
    return _compute_digest(
        [device.fingerprint, options, layer.operands, layer.get_jit_constants(), make_epilogue_defines(layer)]
    )


def compute_candidates_digest(evaluations: Iterable[Evaluation], device: DeviceInfo) -> str:
    """Return a digest of the names, dispatch data and sources of dispatched kernels."""
    parts: list[object] = []
    for evaluation in evaluations:
        assert evaluation.schedule is not None
        parts += [evaluation.kernel.name, evaluation.schedule.buffers]
        for launch in evaluation.schedule.get_buildable_launches():
            text = _LINE_DIRECTIVES.sub("", make_program_source(launch, device))
            parts += [launch.entry, launch.args, launch.global_size, launch.local_size, launch.ptx_target, text]
            parts += launch.build_options
            parts += (f"{name}={value.dtype}({value})" for name, value in launch.scalars.items())
    return _compute_digest(parts)


def format_device(device: DeviceInfo) -> str:
    """Return the text that identifies the device and its driver in a stored result."""
    return f"{device}, driver {device.driver}"


def _compute_digest(parts: Iterable[object]) -> str:
    return sha256("\0".join(map(str, parts)).encode()).hexdigest()
