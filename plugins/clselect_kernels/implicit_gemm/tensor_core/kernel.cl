// Implicit GEMM on tensor cores, as a persistent, warp-specialized kernel. problem.h describes the operands.
//
// One producer warpgroup (producer.h) fills a STAGES-deep pipeline in local memory (pipeline.h). CONSUMER_WARPGROUPS
// warpgroups run the main loop (mma.h or wgmma.h) and the epilogue (store.h), so the loads of the next output tile
// overlap the stores of this one.
//
// Tiling. A work-group computes every WORK_GROUPS-th output tile. Each consumer warp computes 16 * MMA_TILES rows by
// all TILE_COLUMNS columns of it. layout.h gives the tiling of the reduction, the layout of B, and more constants.
//
//   USE_WGMMA                whether the main loop uses wgmma; otherwise it uses mma.sync
//   WORK_GROUPS              the number of work-groups, at most one per multiprocessor
//   CONSUMER_WARPGROUPS      the number of consumer warpgroups
//   MMA_TILES                the tiles of 16 rows per consumer warp
//   REALLOCATE_REGISTERS     whether the producer transfers registers to the consumers
//   SPLIT_COUNT              the split-K factor
//   K_TILES_PER_SPLIT        the K tiles per split
//   STAGES                   the B tiles in the pipeline
//   A_STAGES                 the A tiles in the pipeline
//   A_TILE_ROWS              the rows of an A tile in local memory
//   K_TILES_PER_A_TILE       the K tiles that read one A tile: with HALO the taps of a plane, otherwise 1
//   LOCAL_ALIGNMENT          the alignment of local memory in bytes; with A_FROM_LOCAL, the period of the swizzle
//   RESIDENT_B               whether each stage always has the same B tile, which is then loaded once
//   A_FROM_LOCAL             whether wgmma reads A from local memory; otherwise A passes through registers
//   PLANAR_COPY_BYTES        the bytes per copy if the rows of A are contiguous (NCHW); otherwise 0
//   UNIFORM_ROW_PITCH        whether the windows of all rows are evenly spaced in A
//   GATHER_THROUGH_L1        whether gathered rows are cached in L1
//   PIXEL_COUNT              the input pixels over all images
//   A_PIXEL_MAP              input pixel -> offset in A
//   TWO_LEVEL_ACCUMULATION   whether each K tile accumulates from zero, and is then added with round-to-nearest
//   MULTI_GROUP_BLOCKS       whether a diagonal block of B contains several groups
//   ACCUMULATOR_OPERAND      the asm constraint of an accumulator
//   PTX_OPERAND_TYPES        the PTX types of A and B, such as "u8.s8"
//
// mma.h and wgmma.h each define:
//
//   init_consumer     runs once, before the first output tile
//   multiply_k_tile   accumulates the current stage, and releases it or saves its barrier in `pending_barrier`
//   drain_main_loop   waits for outstanding MMA instructions, and releases `pending_barrier`
#include "pipeline.h"
#include "fragments.h"
#include "producer.h"
#if USE_WGMMA
#include "wgmma.h"
#else
#include "mma.h"
#endif
#include "store.h"

#if SPLIT_COUNT > 1
#define SPLIT_K_ARGS , global uint4 *partial, volatile global int *arrivals
#else
#define SPLIT_K_ARGS
#endif

#if MULTI_GROUP_BLOCKS
#define UNPACKED_WEIGHTS_ARG , INPUT(W, w)
#else
#define UNPACKED_WEIGHTS_ARG
#endif

// ptxas serializes the wgmma instructions, with a warning, if a loop body contains only one K tile.
#define A_TILE_UNROLL (USE_WGMMA && !TWO_LEVEL_ACCUMULATION && !HALO ? 2 : 1)
#if !USE_WGMMA || TWO_LEVEL_ACCUMULATION
#define PLANE_TAP_UNROLL 1
#elif K_TILES_PER_A_TILE <= 9
#define PLANE_TAP_UNROLL K_TILES_PER_A_TILE
#else
#define PLANE_TAP_UNROLL MAX(WINDOW_W, 2)
#endif

// Computes this warp's accumulators for `work`, and advances `state` past its K tiles.
INLINE void run_main_loop(Accumulators *accumulators, WorkTile work, PipelineState *state, uint warp, uint lane) {
  uint a_rows[MMA_TILES];  // The row of the A tile whose address this lane supplies to ldmatrix, for tap 0
  uint a_addresses[MMA_TILES];
  uint pending_barrier = 0;
  Window windows[MMA_TILES];
  UNROLL for (int m = 0; m < MMA_TILES; m++) {
    a_rows[m] = warp * WARP_ROWS + get_warp_row(2 * m + lane / 8 % 2, lane % 8);
    if (HALO) {
      const uint row = min(work.row + a_rows[m], ROWS - 1u);
      windows[m] = get_window(work.group, row);
      a_rows[m] = get_origin_pixel(work.group, row) - get_origin_pixel(work.group, work.row);
    }
    UNROLL for (int i = 0; i < TILE_ACCUMULATORS; i++) {
      accumulators->values[m][i] = 0;
    }
#if USE_WGMMA
    FENCE_ACCUMULATORS(accumulators->values[m]);
#endif
    accumulators->row_sums[m][1] = 0;
    accumulators->row_sums[m][0] = 0;
  }

  UNROLL_BY(A_TILE_UNROLL)
  for (uint k_tile = work.first_k_tile; k_tile < work.end_k_tile; k_tile += K_TILES_PER_A_TILE) {
    UNROLL_BY(PLANE_TAP_UNROLL)
    for (uint plane_tap = 0; plane_tap < K_TILES_PER_A_TILE; plane_tap++) {
      const uint tap = k_tile / K_TILES_PER_A_TILE % WINDOW_D * K_TILES_PER_A_TILE + plane_tap;
      const uint tap_pixel_offset = plane_tap / WINDOW_W * DILATION_H * SIZE_W + plane_tap % WINDOW_W * DILATION_W;
      UNROLL for (int m = 0; m < MMA_TILES; m++) {
#if PLANAR_COPY_BYTES
        a_addresses[m] =
            get_planar_a_address(*state, lane % 4 * (4 / ELEMENT_BYTES), warp * WARP_ROWS + lane / 4 * LANE_ROWS);
#elif HALO
        // Mapped padding stays within its own window, and so within the halo: see layout.py.
        const uint padding_shift = PADDING_SHIFT(H, windows[m].h, plane_tap / WINDOW_W) * SIZE_W +
                                   PADDING_SHIFT(W, windows[m].w, plane_tap % WINDOW_W);
        const uint row =
            is_tap_in_bounds(windows[m], tap) ? a_rows[m] + tap_pixel_offset + padding_shift : A_TILE_ROWS - 1;
        a_addresses[m] = get_a_chunk_address(*state, row, lane / 16);
#else
        a_addresses[m] = get_a_chunk_address(*state, a_rows[m], lane / 16);
#endif
      }
      mbarrier_wait(get_full_barrier(*state), state->phase & 1);
      multiply_k_tile(accumulators, a_addresses, *state, warp, lane, &pending_barrier);
      advance_pipeline(state, plane_tap);
    }
  }
  drain_main_loop(accumulators, lane, &pending_barrier);
}

kernel WORK_GROUP(WARP_SIZE * CONSUMER_WARPS + WARPGROUP_SIZE) void implicit_gemm_tensor_core(
    PROBLEM_ARGS, global const int *restrict corrections,
    global const A_TYPE *restrict padding SPLIT_K_ARGS UNPACKED_WEIGHTS_ARG) {
  local uchar pipeline_storage[LOCAL_BYTES] __attribute__((aligned(LOCAL_ALIGNMENT)));
  const uint local_id = get_local_id(0);
  const uint lane = local_id % WARP_SIZE;
  const uint warp = shuffle_from_lane(local_id / WARP_SIZE, 0);  // The shuffle marks the value as warp-uniform.
  PipelineState state = {(uint)(size_t)pipeline_storage, 0, 0, 0};
  a += a_offset;

  // Each warp initializes the barriers of one stage. With wgmma, the bulk copy of B is one more arrival.
  if (warp < STAGES && lane == 0) {
    const PipelineState stage = {state.base, warp, 0, 0};
    mbarrier_init(get_full_barrier(stage), WARPGROUP_SIZE + USE_WGMMA);
    mbarrier_init(get_empty_barrier(stage), CONSUMER_WARPS);
#if USE_WGMMA
    __asm__ volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  // The last warpgroup is the producer.
  if (warp >= CONSUMER_WARPS) {
    if (REALLOCATE_REGISTERS) {
      __asm__ volatile(SM90A_ONLY "setmaxnreg.dec.sync.aligned.u32 56;\n");
    }
    run_producer(state, local_id % WARPGROUP_SIZE, a, b, padding, epilogue, corrections);
    return;
  }

  if (REALLOCATE_REGISTERS) {
    __asm__ volatile(SM90A_ONLY "setmaxnreg.inc.sync.aligned.u32 224;\n");
  }
  init_consumer(warp);
  FOR_EACH_WORK_TILE(index) {
    WorkTile work = get_work_tile(index);
    // Make the column opaque. With one column tile, the compiler would otherwise hoist the per-channel epilogue
    // parameters out of this loop, and spill the accumulators.
    if (TILE_COLUMNS * (INTEGER_SUM ? 2 : 1) > 128 || MMA_TILES > 2) {
      __asm__ volatile("" : "+r"(work.column));
    }
    const uint first_row = work.row + warp * WARP_ROWS;
    Accumulators accumulator_storage;
    Accumulators *accumulators = &accumulator_storage;
#if HAS_ZERO_POINTS
    accumulators->needs_row_sums = *TABLE_ROW(ROW_ANY_W_ZERO);
#endif
    run_main_loop(accumulators, work, &state, warp, lane);
    if (!ROW_IN_BOUNDS(first_row)) {
      continue;
    }

#if HAS_ZERO_POINTS
    apply_zero_points(accumulators, work, lane, epilogue, corrections);
#endif
#if SPLIT_COUNT > 1
    if (!reduce_split_k(accumulators, work, warp, lane, partial, arrivals)) {
      continue;
    }
#endif
#if MULTI_GROUP_BLOCKS
    if (has_nan_accumulator(accumulators)) {
      NO_UNROLL for (uint i = 0; i < MMA_TILES * TILE_ACCUMULATORS; i++) {
        const uint row = OUTPUT_ROW(first_row, i / TILE_ACCUMULATORS, i / 2 % 2);
        const uint column = get_tile_column(i % TILE_ACCUMULATORS / 4 * 8 + lane % 4 * 2 + i % 2);
        if (row < ROWS) {
          STORE_COLUMNS(1, compute_scalar_output(work.group, row, column, a, w + w_offset), work.group, row, column);
        }
      }
    } else {
      STORE_ACCUMULATORS(first_row);
    }
#else
    STORE_ACCUMULATORS(first_row);
#endif
  }
}
