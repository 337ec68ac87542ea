// The product for many rows, on any GPU from Ampere on.
//
// A block has 128 rows and 128 columns, and each of its eight warps 32 by 64. Three stages of shared memory, each 64
// deep, are filled in the background.
#pragma once

#include "epilogue.cuh"

// Where the 16 bytes at `chunk` of a row of 128 lie. Neighbouring rows' chunks then fall in different banks.
INLINE u32 swizzled(int row, int chunk) { return 128 * row + 16 * (chunk ^ (row % 8)); }

template <Ending ENDING>
INLINE void product_ampere(const Product& product) {
  constexpr int SIDE = 128, STAGES = 3, SIDE_BYTES = SIDE * 128;
  extern __shared__ uint4 shared[];
  const int rows = product.counts->rows, first_row = SIDE * blockIdx.y, first_column = SIDE * blockIdx.x;
  if (first_row >= rows) {
    return;
  }
  const int steps = product.inputs / 64;
  const auto stage_of = [&](int step) { return shared_address(shared) + step % STAGES * 2 * SIDE_BYTES; };

  // Past the last column it loads that one's weights again, and those sums are never stored.
  const auto start_stage = [&](int step) {
    if (step < steps) {
#pragma unroll
      for (int pass = 0; pass < SIDE / 32; ++pass) {
        const int line = 32 * pass + threadIdx.x / 8, chunk = threadIdx.x % 8, k = 64 * step + 8 * chunk;
        const u64 row = first_row + line, column = min(first_column + line, product.outputs - 1);
        start_copy(stage_of(step) + swizzled(line, chunk), product.input + row * product.inputs + k);
        start_copy(stage_of(step) + SIDE_BYTES + swizzled(line, chunk), product.weight + column * product.inputs + k);
      }
    }
    end_group_of_copies();
  };
  for (int step = 0; step < STAGES - 1; ++step) {
    start_stage(step);
  }

  const int lane = lane_index(), own_row = 32 * (threadIdx.x / 64), own_column = 64 * (threadIdx.x / 32 % 2);
  const bool has_work = first_row + own_row < rows && first_column + own_column < product.outputs;
  Sums<ENDING, 2, 16, 64> sums(product, first_row + own_row, first_column + own_column);
  if (has_work) {
    sums.start();
  }
  for (int step = 0; step < steps; ++step) {
    wait_for_copies<STAGES - 2>();
    __syncthreads();
    start_stage(step + STAGES - 1);
    if (!has_work) {
      continue;
    }
#pragma unroll
    for (int chunk = 0; chunk < 8; chunk += 2) {
      uint4 inputs[2];
#pragma unroll
      for (int slab = 0; slab < 2; ++slab) {
        inputs[slab] = load_matrices(stage_of(step) + swizzled(own_row + 16 * slab + lane % 16, chunk + lane / 16));
      }
#pragma unroll
      for (int column = 0; column < 64; column += 16) {
        const int line = own_column + column + lane / 16 * 8 + lane % 8;
        const uint4 weights = load_matrices(stage_of(step) + SIDE_BYTES + swizzled(line, chunk + lane / 8 % 2));
#pragma unroll
        for (int slab = 0; slab < 2; ++slab) {
          mma(sums.values[slab] + column / 2, inputs[slab], weights.x, weights.y);
          mma(sums.values[slab] + column / 2 + 4, inputs[slab], weights.z, weights.w);
        }
      }
    }
  }
  if (has_work) {
    sums.finish();
  }
}

#ifdef GENERAL
KERNEL(256) ampere_gated(const Product product) { product_ampere<Ending::GATED>(product); }
#else
KERNEL(256) ampere_plain(const Product product) { product_ampere<Ending::PLAIN>(product); }
KERNEL(256) ampere_activation(const Product product) { product_ampere<Ending::ACTIVATION>(product); }
KERNEL(256) ampere_residual(const Product product) { product_ampere<Ending::RESIDUAL>(product); }
#endif
