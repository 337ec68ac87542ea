// The product for a text or two, where all the time goes in waiting for memory.
//
// A block has only 16 rows and 32 columns, and its warps share out the depth, so that many loads are in flight at
// once. Both sides go straight from global memory to registers, the weights while the last kernel is still running.
#pragma once

#include "epilogue.cuh"

constexpr int FEW_ROWS_MOST_WARPS = 12;

using Shares = float4[FEW_ROWS_MOST_WARPS][4][32];

INLINE void multiply_few_rows(const Product& product, Shares& shares, int warps) {
  // Steps of 32 in depth that a warp loads together.
  constexpr int STEPS = 4;
  const int warp = threadIdx.x / 32, depth = product.inputs, first_row = 16 * blockIdx.y,
            first_column = 32 * blockIdx.x;

  const Stored* own_weights = product.weight + u64(first_column + fragment_row()) * depth + fragment_column();
  uint4 weights[STEPS][4];
  const auto load_weights = [&](int start) {
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
#pragma unroll
      for (int eighth = 0; eighth < 4; ++eighth) {
        const auto* from = reinterpret_cast<const uint4*>(own_weights + 8 * eighth * depth + start + 32 * step);
        weights[step][eighth] = start + 32 * step < depth ? __ldg(from) : uint4{};
      }
    }
  };
  const int round = 32 * STEPS * warps;
  int start = 32 * STEPS * warp;
  load_weights(start);
  for (int later = round + 64 * warp; later < depth; later += 64 * warps) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(product.weight + u64(first_column + lane_index()) * depth + later));
  }
  wait_for_earlier_kernels();

  const Stored* upper = product.input + u64(first_row + fragment_row()) * depth + fragment_column();
  const Stored* lower = upper + 8 * depth;
  uint4 inputs[STEPS][2];
  const auto load_inputs = [&](int start) {
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      const int k = start + 32 * step;
      inputs[step][0] = k < depth ? load_packed(upper + k) : uint4{};
      inputs[step][1] = k < depth ? load_packed(lower + k) : uint4{};
    }
  };
  load_inputs(start);

  float sums[16] = {};
  while (true) {
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
#pragma unroll
      for (int eighth = 0; eighth < 4; ++eighth) {
        mma_of_rows(sums + 4 * eighth, inputs[step][0], inputs[step][1], weights[step][eighth]);
      }
    }
    start += round;
    if (start >= depth) {
      break;
    }
    load_weights(start);
    load_inputs(start);
  }

#pragma unroll
  for (int eighth = 0; eighth < 4; ++eighth) {
    const float* own = sums + 4 * eighth;
    shares[warp][eighth][lane_index()] = {own[0], own[1], own[2], own[3]};
  }
  asm volatile("bar.arrive 1, %0;" ::"r"(blockDim.x) : "memory");
}

// One more warp starts the sums meanwhile, and then adds the others' shares.
template <Ending ENDING>
INLINE void finish_few_rows(const Product& product, Shares& shares, int warps) {
  Sums<ENDING, 1, 16, 32> sums(product, 16 * blockIdx.y, 32 * blockIdx.x);
  wait_for_earlier_kernels();
  sums.start();
  asm volatile("bar.sync 1, %0;" ::"r"(blockDim.x) : "memory");
#pragma unroll 4
  for (int other = 0; other < warps; ++other) {
#pragma unroll
    for (int eighth = 0; eighth < 4; ++eighth) {
      const float4 share = shares[other][eighth][lane_index()];
      float* own = sums.values[0] + 4 * eighth;
      own[0] += share.x;
      own[1] += share.y;
      own[2] += share.z;
      own[3] += share.w;
    }
  }
  sums.finish();
}

template <Ending ENDING>
INLINE void product_few_rows(const Product& product) {
  __shared__ Shares shares;
  if (16 * blockIdx.y >= product.counts->rows) {
    return;
  }
  const int warps = blockDim.x / 32 - 1;
  if (threadIdx.x / 32 < warps) {
    multiply_few_rows(product, shares, warps);
  } else {
    finish_few_rows<ENDING>(product, shares, warps);
  }
}

#ifdef GENERAL
KERNEL(32 * (FEW_ROWS_MOST_WARPS + 1)) few_rows_gated(const Product product) {
  product_few_rows<Ending::GATED>(product);
}
#else
KERNEL(32 * (FEW_ROWS_MOST_WARPS + 1)) few_rows_plain(const Product product) {
  product_few_rows<Ending::PLAIN>(product);
}
KERNEL(32 * (FEW_ROWS_MOST_WARPS + 1)) few_rows_activation(const Product product) {
  product_few_rows<Ending::ACTIVATION>(product);
}
KERNEL(32 * (FEW_ROWS_MOST_WARPS + 1)) few_rows_residual(const Product product) {
  product_few_rows<Ending::RESIDUAL>(product);
}
#endif
