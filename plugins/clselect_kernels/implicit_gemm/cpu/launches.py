"""The launches, buffers and constants of the CPU core. See kernel.cl."""

from dataclasses import replace
from pathlib import Path

import clselect as cs

from ...common.keys import has_short_epilogue
from ...common.vectors import get_accumulator_dtype
from ..defines import get_problem_defines
from ..dispatch import create_dispatch_data, get_kernel_args, get_packed_group_map, pack_b, pack_subfilters
from ..problem import Problem
from ..transforms import stage_a
from ..zero_points import prepare_zero_points
from .tiling import MAX_TRANSPOSED_BLOCK_ROWS, BAccess, CpuConfig, count_row_blocks, get_k_block_words, get_vector_lanes

_DIRECTORY = Path(__file__).parent
_MAX_CACHED_B_BYTES = 512 << 10


def create_cpu_dispatch_data(
    problem: Problem, device: cs.DeviceInfo, config: CpuConfig, b_access: BAccess
) -> cs.DispatchData:
    """Return the dispatch data of `config`, with `b` read as `b_access` specifies."""
    lanes = get_vector_lanes(problem, device)
    tile_columns = config.tile_vectors * lanes
    word_channels, a_dtype, b_dtype = _get_word_format(problem, device)
    upcast_a = _should_upcast_in_kernel(problem, config, lanes)
    if upcast_a:
        a_dtype = problem.a.dtype

    panel_defines: cs.Defines = {}
    if config.copy_input and _can_pack_row_panels(problem):
        problem, panel_defines = _pack_row_panels(problem, device, config.tile_rows)
    elif config.copy_input or not _is_a_in_word_format(problem, a_dtype, word_channels):
        problem = stage_a(problem, device, word_channels, a_dtype)

    is_planar = problem.a.strides[-1] != 1 and not panel_defines and device.lanes < 16
    word_count = problem.channel_count // word_channels
    k_block_words = get_k_block_words(problem, word_count, tile_columns, b_access, is_planar)
    if upcast_a:
        k_block_words = cs.round_up(k_block_words, lanes)

    packing_launches, buffers, defines = prepare_zero_points(problem, device)
    if b_access is BAccess.PACKED:
        split: dict[int, int | tuple[int, ...]] = {0: tile_columns, 2: (k_block_words, word_channels)}
        if problem.phases:
            packing = pack_subfilters(problem, device, tile_columns, k_block_words, word_channels, b_dtype)
        else:
            packing = pack_b(problem, device, (0, 3, 2, 4, 1, 5), split, b_dtype)
        packing_launch, buffers["packed"] = packing
        packing_launches.append(packing_launch)
        defines["B_GROUP_MAP"] = get_packed_group_map(problem, buffers["packed"].size)
    # VNNI multiplies unsigned by signed bytes.
    flip_b_sign = word_channels == 4 and problem.a.dtype == problem.b.dtype
    if flip_b_sign:
        packing_launches.append(_create_sign_flip_launch(buffers["packed"], device))

    column_tiles = cs.ceil_div(problem.column_count, tile_columns)
    row_blocks = count_row_blocks(problem, device, config.tile_rows, column_tiles, b_access)
    width_axis = problem.axes[2]
    defines |= {
        "TILE_ROWS": config.tile_rows,
        "TILE_VECTORS": config.tile_vectors,
        "LANES": lanes,
        "WORD_CHANNELS": word_channels,
        "A_WINDOW_PITCH": width_axis.stride * problem.a.strides[-2] if width_axis.output_size > 1 else 0,
        "UPCAST_A": upcast_a,
        "FLIP_B_SIGN": flip_b_sign,
        "K_BLOCK_WORDS": k_block_words,
        "ROW_BLOCKS": row_blocks,
        "PACKED_B": b_access is BAccess.PACKED,
        "PREFETCH_B": b_access is not BAccess.IN_PLACE and _should_prefetch_b(problem, device),
        "TRANSPOSE_B": b_access is BAccess.TRANSPOSED,
        "B_TYPE": cs.DTYPES[b_dtype].storage_type,
        "UNROLL_EPILOGUE": has_short_epilogue(problem.layer) and not problem.stores_along_rows,
        "STORE_ALONG_ROWS": problem.stores_along_rows and problem.segment_rows >= lanes,
        # The outer loop runs over the larger operand, which is then read from memory only once.
        "COLUMNS_OUTER": problem.b.nbytes > max(problem.a.nbytes, _MAX_CACHED_B_BYTES),
    }
    b_name = "packed" if b_access is BAccess.PACKED else problem.b_name
    launch = cs.launch_items(
        problem.group_count * row_blocks * column_tiles,
        device,
        source=_DIRECTORY / "kernel.cl",
        entry="implicit_gemm_cpu",
        args=get_kernel_args(problem, b_name, "corrections", "padding"),
        defines=get_problem_defines(problem) | panel_defines | defines,
    )
    return create_dispatch_data(problem, [launch], packing_launches, buffers)


def _get_word_format(problem: Problem, device: cs.DeviceInfo) -> tuple[int, str, str]:
    """Return the channels per word, and the dtypes in which the microkernel reads `a` and `b`."""
    if problem.layer.is_float:
        return 1, get_accumulator_dtype(problem.layer).name, problem.b.dtype
    if "vnni" in device.features:
        return 4, problem.a.dtype, problem.b.dtype
    return 2, "int16", "int16"


def _is_a_in_word_format(problem: Problem, dtype: str, word_channels: int) -> bool:
    """Return whether `a` has `dtype` and consists of aligned words of `word_channels` channels."""
    return problem.a.dtype == dtype and (word_channels == 1 or problem.can_vectorize_channels(word_channels))


def _should_upcast_in_kernel(problem: Problem, config: CpuConfig, lanes: int) -> bool:
    """Return whether a 16-bit `a` is converted in the microkernel, because its reuse does not amortize a copy."""
    has_low_reuse = problem.tap_count == 1 and problem.column_count <= 8 * config.tile_vectors * lanes
    has_full_vectors = problem.a.strides[-1] == 1 and problem.channel_count % lanes == 0
    is_16_bit_float = problem.a.is_float and problem.a.itemsize == 2
    return is_16_bit_float and has_low_reuse and has_full_vectors and not config.copy_input


def _should_prefetch_b(problem: Problem, device: cs.DeviceInfo) -> bool:
    """Return whether `b` exceeds the cache and the rows are too few to hide its latency, on a known architecture."""
    exceeds_cache = problem.unique_b.nbytes >= _MAX_CACHED_B_BYTES
    return exceeds_cache and problem.row_count <= MAX_TRANSPOSED_BLOCK_ROWS and bool(device.architecture)


def _create_sign_flip_launch(packed: cs.Buffer, device: cs.DeviceInfo) -> cs.Launch:
    source = _DIRECTORY / "flip_sign_bits.cl"
    word_count = packed.size // 4
    return cs.launch_items(word_count, device, source=source, entry="flip_sign_bits", args=("packed",), defines={})


def _can_pack_row_panels(problem: Problem) -> bool:
    """Return whether `a` is a plain float matrix in each group."""
    return not problem.has_spatial_axes and problem.layer.is_float and problem.has_uniform_row_pitch


def _pack_row_panels(problem: Problem, device: cs.DeviceInfo, tile_rows: int) -> tuple[Problem, cs.Defines]:
    """Return `problem` on a copy of `a` in the accumulator type, with axes (groups, panels, channels, `tile_rows`).

    A strided view cannot describe that layout, so also return the constants that override those of the problem.
    """
    a = problem.a
    dtype = get_accumulator_dtype(problem.layer).name
    row_axis = problem.group_rank
    matrix_shape = (*problem.group_shape, problem.row_count, problem.channel_count)
    matrices = a.strided(matrix_shape, (*a.strides[:row_axis], problem.a_row_map[1], a.strides[-1]))
    order = (*range(row_axis), row_axis, row_axis + 2, row_axis + 1)
    launch, buffer = cs.pack(
        problem.a_name, matrices, "staged", device, split={row_axis: tile_rows}, order=order, dtype=dtype
    )
    staged = replace(
        problem,
        a=replace(a, dtype=dtype),
        a_name="staged",
        staging_launches=(launch,),
        staging_buffers={"staged": buffer},
    )
    panel_count = cs.ceil_div(problem.row_count, tile_rows)
    return staged, {
        "A_GROUP_MAP": cs.make_index_map([problem.group_count], [buffer.size // problem.group_count]),
        "A_ROW_MAP": cs.make_index_map((panel_count, tile_rows), (tile_rows * problem.channel_count, 1)),
        "A_CHANNEL_PITCH": tile_rows,
    }
