"""Estimates of a block config's run time. They are relative: only their order within one layer is meaningful."""

from typing import NamedTuple

import clselect as cs

from ..common.vectors import get_accumulator_dtype, get_accumulator_words
from .blocking import BlockConfig, count_blocks, get_row_load_lanes

# CPU costs are in vector instructions per block.
_CPU_LOAD_INSTRUCTIONS = 1.5
_CPU_EPILOGUE_INSTRUCTIONS = 3  # Per accumulator.
_CPU_BLOCK_OVERHEAD_INSTRUCTIONS = 40
_CPU_PREFETCHER_STREAMS = 8  # Input rows that the hardware prefetcher tracks.
_CPU_EXCESS_STREAMS_PER_DOUBLING = 12  # This many further rows double the time.


class _RegisterFile(NamedTuple):
    usable_registers: int
    slowdown_per_spill: float
    """The fraction of the run time that each spilled vector adds."""


# With 16 registers most operands are memory operands already, so one more spill costs less.
_CPU_32_REGISTERS = _RegisterFile(usable_registers=30, slowdown_per_spill=1 / 12)
_CPU_16_REGISTERS = _RegisterFile(usable_registers=16, slowdown_per_spill=1 / 24)

# GPU costs are in instruction issue slots per work-item.
_GPU_MIN_LOAD_SLOTS = 3  # Above this minimum, a load costs one slot per byte between adjacent work-items.
_GPU_ADDRESSING_SLOTS = 2  # Per load.
_GPU_CONVERSION_SLOTS = {1: 3, 2: 1, 4: 0, 8: 0}  # Per input element, by its size in bytes.
_GPU_PACKED_CONVERSION_SLOTS = 0.5  # Per input element that stays in a packed word.
_GPU_FLOAT_EPILOGUE_SLOTS = 4  # Per output element.
_GPU_INTEGER_EPILOGUE_SLOTS = 8
_GPU_BLOCK_OVERHEAD_SLOTS = 60
_GPU_SERIAL_FRACTION = 0.7  # Loads and arithmetic together take at least this fraction of their summed slots.
_GPU_BASE_REGISTERS = 24  # Per work-item, for addresses and indices.
_GPU_SPILL_THRESHOLD_REGISTERS = 160
_GPU_EXCESS_REGISTERS_PER_DOUBLING = 40
_GPU_REGISTERS_PER_COMPUTE_UNIT = 65536
_GPU_WORK_ITEMS_PER_COMPUTE_UNIT = 1536
_GPU_LATENCY_HIDING_WORK_ITEMS = 200  # The occupancy per compute unit at which memory latency doubles the time.
_GPU_TAIL_BYTES_PER_DOUBLING = 4000  # Bytes that a work-item loads.
_GPU_TAIL_LOADS_PER_DOUBLING = 400  # Load instructions that a work-item issues.


class _BlockWorkload(NamedTuple):
    """The work in one block and one window plane, counted in vectors."""

    input_rows: int
    input_columns: int
    outputs: int
    accumulator_registers: int
    operations: int
    weights: int


def estimate_cpu_cost(layer: cs.Windowed, device: cs.DeviceInfo, block: BlockConfig, vectorize_width: bool) -> float:
    """Return the layer's instruction count, with penalties for register spills and for too many memory streams."""
    work = _compute_workload(layer, block)
    register_file = _CPU_32_REGISTERS if device.architecture in ("avx512", "neon") else _CPU_16_REGISTERS
    input_registers = min(work.input_columns, block.width + 2)
    weight_registers = min(work.weights, 3 * block.height)
    live_registers = work.accumulator_registers + input_registers + weight_registers
    spill_count = max(live_registers - register_file.usable_registers, 0)
    spill_penalty = 1 + spill_count * register_file.slowdown_per_spill

    excess_streams = 0
    if layer.layout == "NHWC":
        _, stride_h, _ = cs.pad_to_three_axes(layer.stride, 1)
        excess_streams = max(block.height * stride_h - _CPU_PREFETCHER_STREAMS, 0)
    stream_penalty = 1 + excess_streams / _CPU_EXCESS_STREAMS_PER_DOUBLING

    load_count = work.input_rows * work.input_columns + work.weights
    instructions = (
        work.operations
        + _CPU_LOAD_INSTRUCTIONS * load_count
        + _CPU_EPILOGUE_INSTRUCTIONS * work.outputs
        + _CPU_BLOCK_OVERHEAD_INSTRUCTIONS
    )
    return count_blocks(layer, block, vectorize_width) * instructions * spill_penalty * stream_penalty


def estimate_gpu_cost(layer: cs.Windowed, device: cs.DeviceInfo, block: BlockConfig, keep_packed_words: bool) -> float:
    """Return the layer's issue slots, with penalties for register spills, low occupancy and the tail effect."""
    work = _compute_workload(layer, block)
    x = layer.operands["x"]
    load_lanes = block.lanes if block.lanes > 1 else get_row_load_lanes(layer, block)
    load_count = work.input_rows * cs.ceil_div(work.input_columns * block.lanes + load_lanes - block.lanes, load_lanes)

    # Uncoalesced loads waste most of each cache line that they touch.
    work_item_stride = block.width * layer.stride[-1] * block.lanes if x.layout == "NCHW" else load_lanes
    input_slots = load_count * max(_GPU_MIN_LOAD_SLOTS, work_item_stride * x.itemsize)
    weight_slots = work.weights * max(_GPU_MIN_LOAD_SLOTS, get_accumulator_dtype(layer).itemsize * block.lanes)
    memory_slots = input_slots + weight_slots

    conversion_slots = _GPU_PACKED_CONVERSION_SLOTS if keep_packed_words else _GPU_CONVERSION_SLOTS[x.itemsize]
    epilogue_slots = _GPU_FLOAT_EPILOGUE_SLOTS if layer.is_float else _GPU_INTEGER_EPILOGUE_SLOTS
    input_count = work.input_rows * work.input_columns
    slots_per_lane = work.operations + input_count * conversion_slots + epilogue_slots * work.outputs
    arithmetic_slots = block.lanes * slots_per_lane + _GPU_ADDRESSING_SLOTS * load_count + _GPU_BLOCK_OVERHEAD_SLOTS

    operand_registers: float = work.input_columns + min(work.weights, 2 * layer.window[-1] + 3)
    if keep_packed_words:
        operand_registers /= 2
    registers = (
        block.lanes * get_accumulator_words(layer) * (work.accumulator_registers + operand_registers)
        + _GPU_BASE_REGISTERS
    )
    spill_penalty = 1 + max(registers - _GPU_SPILL_THRESHOLD_REGISTERS, 0) / _GPU_EXCESS_REGISTERS_PER_DOUBLING
    slots = max(memory_slots, arithmetic_slots, _GPU_SERIAL_FRACTION * (memory_slots + arithmetic_slots))
    slots *= spill_penalty

    item_count = count_blocks(layer, block, vectorize_width=False)
    occupancy = min(
        item_count / device.compute_units, _GPU_REGISTERS_PER_COMPUTE_UNIT / registers, _GPU_WORK_ITEMS_PER_COMPUTE_UNIT
    )
    latency_penalty = 1 + _GPU_LATENCY_HIDING_WORK_ITEMS / occupancy
    # Long-running work-items leave the device underutilized during the last wave.
    loaded_bytes = load_count * load_lanes * x.itemsize
    tail_penalty = 1 + loaded_bytes / _GPU_TAIL_BYTES_PER_DOUBLING + load_count / _GPU_TAIL_LOADS_PER_DOUBLING
    return item_count * slots * latency_penalty * tail_penalty


def _compute_workload(layer: cs.Windowed, block: BlockConfig) -> _BlockWorkload:
    _, window_h, window_w = cs.pad_to_three_axes(layer.window, 1)
    _, stride_h, stride_w = cs.pad_to_three_axes(layer.stride, 1)
    has_weights = isinstance(layer, cs.Conv)
    has_indices = "indices" in layer.operands
    input_rows = (block.height - 1) * stride_h + window_h
    outputs = block.height * block.width
    if has_weights or has_indices:
        operations = outputs * window_h * window_w
    else:
        # Pooling without indices is separable: first along the width, then along the height.
        operations = (input_rows * window_w + block.height * window_h) * block.width
    return _BlockWorkload(
        input_rows=input_rows,
        input_columns=(block.width - 1) * stride_w + window_w,
        outputs=outputs,
        accumulator_registers=2 * outputs if has_indices else outputs,
        operations=operations,
        weights=window_h * window_w if has_weights else 0,
    )
