// The instructions of Ampere and later: tensor cores for a warp, and copies that run in the background.
//
// Note [Fragments]: a warp holds a slab of 16 rows of sums. A lane has rows `lane / 4` and `lane / 4 + 8`, and in each
// eight columns, the two at `2 * (lane % 4)`. So of 32 columns it has four scattered pairs. The loader stores each 32
// rows of a weight matrix in the order that makes those eight neighbouring columns of the output. A lane then reads
// and writes 16 bytes at a time, straight from its registers.
#pragma once

#include "stored.cuh"

INLINE int fragment_row() { return lane_index() / 4; }

// The first of the lane's eight columns, among 32.
INLINE int fragment_column() { return 8 * (lane_index() % 4); }

// The lane's eight sums in its upper (0) or lower (1) row, from its 16 for 32 columns.
INLINE Eight eight_of(const float* sums, int half) {
  const float* row = sums + 2 * half;
  return {row[0], row[1], row[4], row[5], row[8], row[9], row[12], row[13]};
}

INLINE void set_eight(float* sums, int half, const Eight& eight) {
#pragma unroll
  for (int index = 0; index < 8; ++index) {
    sums[2 * half + index / 2 * 4 + index % 2] = eight[index];
  }
}

// sums[16 x 8] += a[16 x 16] * b[8 x 16]^T
INLINE void mma(float* sums, uint4 a, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32." STORED "." STORED
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// The same over a depth of 32, of which each lane has loaded eight neighbours from each of its rows. The order of the
// terms in a sum does not matter, as long as both sides have the same.
INLINE void mma_of_rows(float* sums, uint4 upper, uint4 lower, uint4 b) {
  mma(sums, {upper.x, lower.x, upper.y, lower.y}, b.x, b.y);
  mma(sums, {upper.z, lower.z, upper.w, lower.w}, b.z, b.w);
}

// The lane's 8 sums for 16 columns, as the left side of another product.
INLINE uint4 as_left_side(const float* sums) {
  return {narrow(sums[0], sums[1]), narrow(sums[2], sums[3]), narrow(sums[4], sums[5]), narrow(sums[6], sums[7])};
}

INLINE u32 shared_address(const void* pointer) { return static_cast<u32>(__cvta_generic_to_shared(pointer)); }

// Four matrices of 8 by 8. Each lane gives the address of one of their 32 rows.
INLINE uint4 load_matrices(u32 address) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(address)
               : "memory");
  return m;
}

INLINE uint4 load_matrices_transposed(u32 address) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(address)
               : "memory");
  return m;
}

// Starts to copy 16 bytes to shared memory, or to zero them.
INLINE void start_copy(u32 to, const Stored* from, bool exists = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(exists ? 16 : 0) : "memory");
}

INLINE void end_group_of_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int GROUPS_LEFT>
INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(GROUPS_LEFT) : "memory");
}

INLINE void wait_for_all_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
