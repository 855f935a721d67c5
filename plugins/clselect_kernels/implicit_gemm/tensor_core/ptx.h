// Wrappers for the PTX instructions that move data and synchronize. Addresses in local memory are 32-bit integers.
#include "clselect/vector.h"

// Comments out an instruction that the OpenCL compiler's target lacks. Retargeting to Launch.ptx_target restores it.
#define SM90A_ONLY "//RETARGETED "

#if USE_WGMMA
#define MBARRIER_WAIT_OPCODE "mbarrier.try_wait"
#else
#define MBARRIER_WAIT_OPCODE "mbarrier.test_wait"
#endif

INLINE void mbarrier_init(uint mbarrier, uint arrival_count) {
  __asm__ volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(mbarrier), "r"(arrival_count) : "memory");
}

INLINE void mbarrier_arrive(uint mbarrier) {
  __asm__ volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(mbarrier) : "memory");
}

// Arrives at `mbarrier` when all earlier cp.async copies of this work-item have completed.
INLINE void mbarrier_arrive_after_copies(uint mbarrier) {
  __asm__ volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(mbarrier) : "memory");
}

// Waits until the phase of `mbarrier` that has `parity` is complete.
INLINE void mbarrier_wait(uint mbarrier, uint parity) {
  __asm__ volatile("{ .reg .pred complete;\n"
                   "retry: " MBARRIER_WAIT_OPCODE ".parity.shared.b64 complete, [%0], %1;\n"
                   "@!complete bra retry;\n"
                   "}" ::"r"(mbarrier), "r"(parity)
                   : "memory");
}

INLINE void sync_warp(void) {
  __asm__ volatile("bar.warp.sync -1;" ::: "memory");
}

INLINE void fence_device(void) {
  __asm__ volatile("fence.acq_rel.gpu;" ::: "memory");
}

// Starts a 16-byte copy to local memory, which reads `source_bytes` and fills the rest with zeros.
INLINE void copy_async_16(uint target, global const void *source, uint source_bytes, bool cache_in_l1) {
  if (cache_in_l1) {
    __asm__ volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(source_bytes)
                     : "memory");
  } else {
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(source_bytes)
                     : "memory");
  }
}

// Starts an 8-byte copy to local memory, which reads `source_bytes` and fills the rest with zeros.
INLINE void copy_async_8(uint target, global const void *source, uint source_bytes) {
  __asm__ volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(target), "l"(source), "r"(source_bytes)
                   : "memory");
}

#if USE_WGMMA
#define WGMMA_FENCE() __asm__ volatile(SM90A_ONLY "wgmma.fence.sync.aligned;\n" ::: "memory")
#define WGMMA_COMMIT() __asm__ volatile(SM90A_ONLY "wgmma.commit_group.sync.aligned;\n" ::: "memory")
#define WGMMA_WAIT(max_in_flight) \
  __asm__ volatile(SM90A_ONLY "wgmma.wait_group.sync.aligned %0;\n" ::"n"(max_in_flight) : "memory")

// Stops the compiler from moving uses of `values` before WGMMA_WAIT. It does not know that wgmma is asynchronous.
#define FENCE_ACCUMULATORS(values)                           \
  UNROLL for (int i_ = 0; i_ < TILE_ACCUMULATORS; i_++) {    \
    __asm__ volatile("" : ACCUMULATOR_OPERAND((values)[i_])); \
  }

// Arrives at `mbarrier`, and starts a bulk copy that its current phase also waits for.
INLINE void copy_async_bulk(uint target, global const void *source, uint bytes, uint mbarrier) {
  __asm__ volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;\n"
                   "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                   ::"r"(target), "l"(source), "r"(bytes), "r"(mbarrier)
                   : "memory");
}
#endif

// Loads four matrices of 8 rows by 16 bytes. Each lane supplies the address of one row, and receives one word of each.
INLINE void ldmatrix_x4(uint *words, uint address) {
  __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(address)
                   : "memory");
}

// Loads two such matrices.
INLINE void ldmatrix_x2(uint *words, uint address) {
  __asm__ volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                   : "=r"(words[0]), "=r"(words[1])
                   : "r"(address)
                   : "memory");
}

// Returns the `value` of `source_lane`.
INLINE int shuffle_from_lane(int value, uint source_lane) {
  __asm__ volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(source_lane));
  return value;
}

// Loads from the L2 cache. The L1 cache may have a stale copy of data that another multiprocessor wrote.
INLINE uint4 load_bypassing_l1(global const uint4 *source) {
  uint x, y, z, w;
  __asm__ volatile("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                   : "l"(source)
                   : "memory");
  return (uint4)(x, y, z, w);
}

// Returns `pointer`, opaque to the optimizer, which would otherwise recompute it for each offset that is added to it.
INLINE global const A_TYPE *make_opaque_pointer(global const A_TYPE *pointer) {
  __asm__("" : "+l"(pointer));
  return pointer;
}
