"""Vector widths and work-group sizes."""

import clselect as cs

MAX_LANES = 16
"""The lane count of OpenCL's widest vector type."""
GPU_LOAD_BYTES = 16
"""The size of a GPU's widest load instruction."""
WORD_BYTES = 4
_MIN_CPU_LANES = 4  # TRANSPOSE of vector.h needs this many.


def get_accumulator_dtype(layer: cs.Layer) -> cs.DType:
    """Return the type in which `layer` accumulates, which is SUM_TYPE in a kernel."""
    if not layer.is_float:
        return cs.DTYPES["int32"]
    return cs.DTYPES["float64" if layer.dtype == "float64" else "float32"]


def get_accumulator_words(layer: cs.Layer) -> int:
    """Return the 32-bit words per accumulator: 2 for float64, and otherwise 1."""
    return get_accumulator_dtype(layer).itemsize // WORD_BYTES


def get_cpu_lanes(layer: cs.Layer, device: cs.DeviceInfo) -> int:
    """Return the accumulators of `layer` in a native vector of a CPU. A 128-bit CPU needs two vectors for float64."""
    return max(device.lanes // get_accumulator_words(layer), _MIN_CPU_LANES)


def get_max_channel_lanes(*specs: cs.TensorSpec) -> int:
    """Return the lane count of the widest vector of channels that stays within a channel block in all `specs`."""
    return min(spec.block if spec.block > 1 else MAX_LANES for spec in specs)


def get_channel_alignment(spec: cs.TensorSpec) -> int:
    """Return the lane count of the widest aligned vector along the channel axis of `spec`."""
    return spec.get_aligned_lanes(-1 if spec.layout == "NHWC" else 1)
