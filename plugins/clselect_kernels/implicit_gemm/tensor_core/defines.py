"""The JIT constants of the tensor-core kernels. layout.h and kernel.cl document each."""

from math import gcd, prod

import clselect as cs

from ..dispatch import get_packed_group_map
from .layout import CHUNK_BYTES, K_BLOCK_BYTES
from .tiling import Tiling

_PTX_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "tf32", "int8": "s8", "uint8": "u8"}


def get_layout_defines(tiling: Tiling, b_matrix_count: int) -> cs.Defines:
    """Return the constants of layout.h, for a packed buffer of `b_matrix_count` matrices."""
    layout = tiling.layout
    problem = layout.problem
    if layout.is_block_diagonal or problem.phases:
        b_group_map = cs.make_index_map([b_matrix_count], [1])
    else:
        b_group_map = get_packed_group_map(problem, b_matrix_count)
    if problem.stores_along_rows:
        segment_columns = 2
    else:
        segment_columns = gcd(CHUNK_BYTES // problem.results["y"].itemsize, tiling.main_loop.block_columns // 4)
    return {
        "B_TYPE": "uchar",
        "B_GROUP_MAP": b_group_map,
        "W_GROUP_MAP": cs.make_index_map(problem.unique_b.shape[:-3], problem.unique_b.strides[:-3]),
        "ELEMENT_BYTES": problem.a.itemsize,
        "USE_3XTF32": layout.uses_3xtf32,
        "HALO": tiling.config.halo,
        "K_BLOCKS": tiling.main_loop.k_blocks_per_tile,
        "K_TILES": tiling.main_loop.k_tile_count,
        "TILE_COLUMNS": tiling.config.tile_columns,
        "DIAGONAL_BLOCKS": layout.diagonal_block_count,
        "STORE_ALONG_ROWS": problem.stores_along_rows,
        "SEGMENT_COLUMNS": segment_columns,
    }


def get_kernel_defines(tiling: Tiling) -> cs.Defines:
    """Return the constants that kernel.cl needs beyond those of problem.h and layout.h."""
    layout = tiling.layout
    problem = layout.problem
    main_loop = tiling.main_loop
    pixel_shape = problem.a.shape[problem.group_rank : -1]
    operand_types = f"{_PTX_TYPES[problem.a.dtype]}.{_PTX_TYPES[problem.b.dtype]}"
    defines: cs.Defines = {
        "USE_WGMMA": tiling.use_wgmma,
        "CONSUMER_WARPGROUPS": tiling.config.consumer_warpgroups,
        "MMA_TILES": tiling.config.mma_tiles_per_warp,
        "STAGES": tiling.pipeline.stage_count,
        "A_STAGES": tiling.pipeline.a_stage_count,
        "A_TILE_ROWS": main_loop.a_tile_rows,
        "K_TILES_PER_A_TILE": main_loop.k_tiles_per_a_tile,
        "SPLIT_COUNT": main_loop.split_count,
        "K_TILES_PER_SPLIT": main_loop.k_tiles_per_split,
        "WORK_GROUPS": tiling.schedule.work_group_count,
        "RESIDENT_B": tiling.pipeline.has_resident_b,
        "TWO_LEVEL_ACCUMULATION": layout.uses_two_level_accumulation,
        "MULTI_GROUP_BLOCKS": layout.has_multi_group_blocks,
        "REALLOCATE_REGISTERS": tiling.reallocates_registers,
        "GATHER_THROUGH_L1": layout.gathers_through_l1,
        "A_FROM_LOCAL": main_loop.a_from_local,
        "LOCAL_ALIGNMENT": tiling.pipeline.alignment,
        "PLANAR_COPY_BYTES": layout.planar_copy_bytes,
        "UNIFORM_ROW_PITCH": problem.has_uniform_row_pitch,
        "PIXEL_COUNT": prod(pixel_shape),
        "A_PIXEL_MAP": cs.make_index_map(pixel_shape, problem.a.strides[problem.group_rank : -1]),
        "ACCUMULATOR_OPERAND": '"+f"' if problem.layer.is_float else '"+r"',
        "PTX_OPERAND_TYPES": f'"{operand_types}"',
    }
    if tiling.use_wgmma:
        defines["WGMMA(d, a, b, scale_d)"] = generate_wgmma_macro(
            main_loop.block_columns, problem.a.dtype, problem.b.dtype, main_loop.a_from_local
        )
    return defines


def get_ptx_type(dtype: str) -> str:
    """Return the PTX type in which tensor cores multiply `dtype`."""
    return _PTX_TYPES[dtype]


def generate_wgmma_macro(
    columns: int, a_dtype: str, b_dtype: str, a_from_local: bool, mn_major: tuple[bool, bool] = (False, False)
) -> str:
    """Return the body of WGMMA. Its operand count depends on the column count, which a C macro cannot express.

    `mn_major` says for A and for B whether a 16-bit operand in local memory is transposed.
    """
    a_type = cs.DTYPES[a_dtype]
    accumulator_count = columns // 2
    types = f"{'f32' if a_type.is_float else 's32'}.{_PTX_TYPES[a_dtype]}.{_PTX_TYPES[b_dtype]}"
    instruction = f"wgmma.mma_async.sync.aligned.m64n{columns}k{K_BLOCK_BYTES // a_type.itemsize}.{types}"

    # The asm operands are numbered in this order: the accumulators, the B descriptor, then A.
    d_operand = _format_register_vector(0, accumulator_count)
    b_operand = f"%{accumulator_count}"
    if a_from_local:
        a_operand = f"%{accumulator_count + 1}"
        a_inputs = '"l"(a)'
    else:
        a_operand = _format_register_vector(accumulator_count + 1, 4)
        a_inputs = ", ".join(f'"r"((a)[{index}])' for index in range(4))

    immediates = ", 1, 1" if a_type.is_float else ""  # imm-scale-a and imm-scale-b
    if a_type.itemsize == 2:  # imm-trans, for each operand in local memory
        immediates += "".join(f", {flag:d}" for flag in (mn_major if a_from_local else mn_major[1:]))
    outputs = ", ".join(f"ACCUMULATOR_OPERAND((d)[{index}])" for index in range(accumulator_count))
    template = f'SM90A_ONLY "{instruction} {d_operand}, {a_operand}, {b_operand}, " scale_d "{immediates};\\n"'
    return f'__asm__ volatile({template} : {outputs} : "l"(b), {a_inputs})'


def _format_register_vector(first_operand: int, count: int) -> str:
    """Return a PTX vector expression of `count` consecutive asm operands, such as "{%4,%5}"."""
    operands = ",".join(f"%{first_operand + index}" for index in range(count))
    return "{" + operands + "}"
