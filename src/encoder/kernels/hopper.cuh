// Hopper's own instructions: the engine that copies tiles, barriers in shared memory, and products for four warps.
#pragma once

#include "mma.cuh"

// The driver's description of a matrix, from which boxes of 64 columns are copied to swizzled rows of 128 bytes.
struct alignas(64) TensorMap {
  char opaque[128];
};

// The start of the block's shared memory, at the alignment that swizzled rows need.
INLINE u32 aligned_shared_memory() {
  extern __shared__ __align__(1024) char aligned[];
  return shared_address(aligned);
}

// True in one lane of the warp, all of which must call it.
INLINE bool is_elected() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

struct Barrier {
  u32 address;

  INLINE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  INLINE void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }

  INLINE void arrive_and_expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  // Waits for the end of the phase with this parity.
  INLINE void wait(u32 parity) const {
    asm volatile(
        "{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again;}" ::"r"(
            address),
        "r"(parity)
        : "memory");
  }
};

// Stages of shared memory that one thread fills and warps drain, in turn. Both sides count their `uses` of it.
template <int STAGES, int STAGE_BYTES>
struct Ring {
  static constexpr int BARRIER_BYTES = 16 * STAGES;
  u32 memory, barriers;

  INLINE u32 stage(u32 use) const { return memory + use % STAGES * STAGE_BYTES; }
  INLINE Barrier filled(u32 use) const { return {barriers + use % STAGES * 16}; }
  INLINE Barrier drained(u32 use) const { return {barriers + use % STAGES * 16 + 8}; }

  // One thread calls this, before the block synchronises.
  INLINE void init(int draining_warps) const {
    for (int use = 0; use < STAGES; ++use) {
      filled(use).init(1);
      drained(use).init(draining_warps);
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  // The copies that follow must add up to a whole stage.
  INLINE void begin_filling(u32 use) const {
    drained(use).wait((use / STAGES + 1) % 2);
    filled(use).arrive_and_expect(STAGE_BYTES);
  }

  INLINE void wait_until_filled(u32 use) const { filled(use).wait(use / STAGES % 2); }

  // Each draining warp calls this.
  INLINE void release(u32 use) const {
    if (lane_index() == 0) {
      drained(use).arrive();
    }
  }
};

INLINE void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

INLINE void start_bulk_copy(u32 to, const void* from, int bytes, Barrier barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier.address)
               : "memory");
}

INLINE void start_box_copy(u32 to, const TensorMap& map, int row, int column, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          to),
      "l"(&map), "r"(column), "r"(row), "r"(barrier.address)
      : "memory");
}

// Two groups of four warps take turns with the tensor cores, so that each does its other work during the other's turn.
INLINE void wait_for_turn(int group) { asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory"); }
INLINE void pass_turn_from(int group) { asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory"); }

// The copying warps give their registers to those that multiply.
template <int REGISTERS>
INLINE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
INLINE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

// Describes boxes of swizzled rows in shared memory to the tensor cores.
struct Boxes {
  u32 start;

  INLINE explicit Boxes(u32 address) : start((address & 0x3ffff) >> 4 | 1 << 16) {}

  // 16 of the 64 columns of the box that begins at this row. `step` is from 0 to 3.
  INLINE u64 operand(int row, int step) const {
    constexpr u64 SWIZZLED_ROWS_OF_128_BYTES = 64ull << 32 | 1ull << 62;
    return SWIZZLED_ROWS_OF_128_BYTES | (start + 8 * row + 2 * step);
  }
};

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void end_group_of_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int GROUPS_LEFT>
INLINE void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(GROUPS_LEFT) : "memory");
}

// Keeps the compiler from moving a use of the sums across the start of their products, or the wait for them.
template <int COUNT>
INLINE void pin(float (&sums)[COUNT]) {
#pragma unroll
  for (int index = 0; index < COUNT; ++index) {
    asm volatile("" : "+f"(sums[index])::"memory");
  }
}

// clang-format off
#define SUMS_8(at) "+f"(sums[at]), "+f"(sums[at + 1]), "+f"(sums[at + 2]), "+f"(sums[at + 3]), \
                   "+f"(sums[at + 4]), "+f"(sums[at + 5]), "+f"(sums[at + 6]), "+f"(sums[at + 7])
#define SUMS_32(at) SUMS_8(at), SUMS_8(at + 8), SUMS_8(at + 16), SUMS_8(at + 24)
#define TEN(tens) "%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4," \
                  "%" #tens "5,%" #tens "6,%" #tens "7,%" #tens "8,%" #tens "9,"
#define NAMES_32 TEN() TEN(1) TEN(2) "%30,%31"
#define NAMES_64 TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) "%60,%61,%62,%63"
#define NAMES_96 TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) "%90,%91,%92,%93,%94,%95"
#define NAMES_128 TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11) \
                  "%120,%121,%122,%123,%124,%125,%126,%127"
#define WGMMA(columns, adds) "{.reg .pred adds; setp.ne.b32 adds, " adds ", 0;" \
                             "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." STORED "." STORED

// sums[64 x N] = a[64 x 16] * b[N x 16]^T, plus what they held if `adds`. Each of the four warps has a slab of 16 rows.
INLINE void wgmma(float (&sums)[32], u64 a, u64 b, int adds) {
  asm volatile(WGMMA(64, "%34") " {" NAMES_32 "}, %32, %33, adds, 1, 1, 0, 0;}"
               : SUMS_32(0) : "l"(a), "l"(b), "r"(adds));
}

INLINE void wgmma(float (&sums)[64], u64 a, u64 b, int adds) {
  asm volatile(WGMMA(128, "%66") " {" NAMES_64 "}, %64, %65, adds, 1, 1, 0, 0;}"
               : SUMS_32(0), SUMS_32(32) : "l"(a), "l"(b), "r"(adds));
}

INLINE void wgmma(float (&sums)[96], u64 a, u64 b, int adds) {
  asm volatile(WGMMA(192, "%98") " {" NAMES_96 "}, %96, %97, adds, 1, 1, 0, 0;}"
               : SUMS_32(0), SUMS_32(32), SUMS_32(64) : "l"(a), "l"(b), "r"(adds));
}

INLINE void wgmma(float (&sums)[128], u64 a, u64 b, int adds) {
  asm volatile(WGMMA(256, "%130") " {" NAMES_128 "}, %128, %129, adds, 1, 1, 0, 0;}"
               : SUMS_32(0), SUMS_32(32), SUMS_32(64), SUMS_32(96) : "l"(a), "l"(b), "r"(adds));
}

// The same, with the left side in registers.
INLINE void wgmma(float (&sums)[96], uint4 a, u64 b, int adds) {
  asm volatile(WGMMA(192, "%101") " {" NAMES_96 "}, {%96, %97, %98, %99}, %100, adds, 1, 1, 0;}"
               : SUMS_32(0), SUMS_32(32), SUMS_32(64) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "r"(adds));
}
// clang-format on
