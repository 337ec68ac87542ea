// What lies between two sublayers of the general layer: the residual, and up to three norms.
//
// The residual stays in float32. Networks that norm only a sublayer's input let a few of its values grow to tens of
// thousands, where half precision would round away what later layers add, or overflow.
#pragma once

#include "stored.cuh"

struct NormTerms {
  // Null if there is no norm.
  const float* weight;
  // Null if it has no bias.
  const float* bias;
  float epsilon;
  // 0 for RMSNorm.
  int subtracts_mean;
};

// residual = sum_norm(residual + output_norm(x)), and then x = next_norm(residual)
struct AddAndNorm {
  const Counts* counts;
  Stored* x;
  float* residual;
  NormTerms output_norm, sum_norm, next_norm;
  int width;
  // 0 before the first sublayer, when there is nothing to add.
  int adds;
};

// The whole block must call it.
INLINE float sum_in_block(float value) {
  __shared__ float shares[32];
  value = sum_across<32>(value);
  if (lane_index() == 0) {
    shares[threadIdx.x / 32] = value;
  }
  __syncthreads();
  value = sum_across<32>(lane_index() < blockDim.x / 32 ? shares[lane_index()] : 0.f);
  __syncthreads();
  return value;
}

// The whole block must call it. Only `count` of the thread's eight exist, and the others are and stay zeros.
INLINE void apply_norm(const NormTerms& norm, Eight& x, int width, int count) {
  if (!norm.weight) {
    return;
  }
  const Eight weight = count > 0 ? load_floats(norm.weight + 8 * threadIdx.x, count) : Eight{};
  const Eight bias = count > 0 && norm.bias ? load_floats(norm.bias + 8 * threadIdx.x, count) : Eight{};
  if (norm.subtracts_mean) {
    float sum = 0.f;
#pragma unroll
    for (int index = 0; index < 8; ++index) {
      sum += x[index];
    }
    const float mean = sum_in_block(sum) / width;
#pragma unroll
    for (int index = 0; index < 8; ++index) {
      x[index] = index < count ? x[index] - mean : 0.f;
    }
  }
  float squares = 0.f;
#pragma unroll
  for (int index = 0; index < 8; ++index) {
    squares += x[index] * x[index];
  }
  const float scale = rsqrtf(sum_in_block(squares) / width + norm.epsilon);
#pragma unroll
  for (int index = 0; index < 8; ++index) {
    x[index] = x[index] * scale * weight[index] + bias[index];
  }
}

// A block has a row, and a thread eight of its values.
KERNEL(1024) add_and_norm(const AddAndNorm step) {
  wait_for_earlier_kernels();
  if (blockIdx.x >= step.counts->rows) {
    return;
  }
  const int column = 8 * threadIdx.x, count = step.width - column;
  const u64 place = u64(blockIdx.x) * step.width + column;

  Eight sum = count > 0 ? load_floats(step.residual + place, count) : Eight{};
  if (step.adds) {
    Eight x = count > 0 ? load_eight(step.x + place, count) : Eight{};
    apply_norm(step.output_norm, x, step.width, count);
#pragma unroll
    for (int index = 0; index < 8; ++index) {
      sum[index] += x[index];
    }
  }
  apply_norm(step.sum_norm, sum, step.width, count);
  if (count > 0) {
    store_floats(step.residual + place, sum, count);
  }
  apply_norm(step.next_norm, sum, step.width, count);
  if (count > 0) {
    store_eight(step.x + place, sum, count);
  }
}
