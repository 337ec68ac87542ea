// From the last layer's rows to float32: one row for each text, or each token's own. The last norm is applied here.
#pragma once

#include "deferred_norm.cuh"
#include "stored.cuh"

// As in ../network.rs.
enum Pooling : int { CLS, MAX, MEAN, MEAN_SQRT_LEN, WEIGHTED_MEAN, LAST_TOKEN };

struct Pool {
  const Counts* counts;
  const int* offsets;
  // The tokens that are left out come first in their text.
  const u8* is_pooled;
  const Stored* input;
  const float* norm_weight;
  const float* norm_bias;
  float* output;
  DeferredNorm norm;
  int width;
  int output_stride;
  Pooling pooling;
  int padding;
};

// Eight lanes have 64 columns of each row. The whole warp must call it.
template <int ROWS>
INLINE void load_normed(const Pool& pool, const int (&rows)[ROWS], int column, const Eight& weight, const Eight& bias,
                        Eight (&x)[ROWS]) {
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    x[row] = load_eight(pool.input + u64(rows[row]) * pool.width + column, pool.width - column);
  }
  RowNorm norms[ROWS];
  load_row_norms<8>(pool.norm, rows, norms);
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
#pragma unroll
    for (int index = 0; index < 8; ++index) {
      x[row][index] = norms[row](x[row][index]) * weight[index] + bias[index];
    }
  }
}

INLINE Eight load_norm_terms(const float* terms, int column, int width) {
  Eight eight;
#pragma unroll
  for (int index = 0; index < 8; ++index) {
    eight[index] = column + index < width ? __ldg(terms + column + index) : 0.f;
  }
  return eight;
}

// Unlike fmaxf, the maximum keeps a NaN, by which the host knows of an overflow.
INLINE float combine(Pooling pooling, float so_far, float value) {
  if (pooling != MAX) {
    return so_far + value;
  }
  return value > so_far || value != value ? value : so_far;
}

// A block has 64 columns of one text, and goes through its tokens 64 at a time.
KERNEL(128) pool(const Pool pool) {
  constexpr int TOKENS = 16, AT_ONCE = 4;
  __shared__ float shares[TOKENS][64 + 1];
  if (blockIdx.x >= pool.counts->texts) {
    return;
  }
  const int start = pool.offsets[blockIdx.x], length = pool.offsets[blockIdx.x + 1] - start;
  int first = 0, end = length;
  while (first < length && !pool.is_pooled[start + first]) {
    ++first;
  }
  if (pool.pooling == CLS) {
    if (first == length) {
      first = 0;
    }
    end = first + 1;
  }
  if (pool.pooling == LAST_TOKEN) {
    first = max(first, length - 1);
  }

  const int own_token = threadIdx.x / 8, own_column = 8 * (threadIdx.x % 8), column = 64 * blockIdx.y + own_column;
  const Eight weight = load_norm_terms(pool.norm_weight, column, pool.width);
  const Eight bias = load_norm_terms(pool.norm_bias, column, pool.width);
  const float nothing = pool.pooling == MAX ? NEGATIVE_INFINITY : 0.f;
  wait_for_earlier_kernels();

  Eight pooled;
#pragma unroll
  for (float& value : pooled.values) {
    value = nothing;
  }
  for (int step = first; step < end; step += AT_ONCE * TOKENS) {
    int rows[AT_ONCE];
#pragma unroll
    for (int row = 0; row < AT_ONCE; ++row) {
      rows[row] = start + min(step + row * TOKENS + own_token, end - 1);
    }
    Eight x[AT_ONCE];
    load_normed(pool, rows, column, weight, bias, x);
#pragma unroll
    for (int row = 0; row < AT_ONCE; ++row) {
      const int token = step + row * TOKENS + own_token;
      if (token >= end) {
        break;
      }
      const float factor = pool.pooling == WEIGHTED_MEAN ? token + 1 : 1;
#pragma unroll
      for (int index = 0; index < 8; ++index) {
        pooled[index] = combine(pool.pooling, pooled[index], factor * x[row][index]);
      }
    }
  }
#pragma unroll
  for (int index = 0; index < 8; ++index) {
    shares[own_token][own_column + index] = pooled[index];
  }
  __syncthreads();

  if (threadIdx.x >= 64 || 64 * blockIdx.y + threadIdx.x >= pool.width) {
    return;
  }
  float value = nothing;
#pragma unroll
  for (int token = 0; token < TOKENS; ++token) {
    value = combine(pool.pooling, value, shares[token][threadIdx.x]);
  }
  const float count = end - first;
  if (pool.pooling == MEAN) {
    value /= count;
  }
  if (pool.pooling == MEAN_SQRT_LEN) {
    value /= sqrtf(count);
  }
  if (pool.pooling == WEIGHTED_MEAN) {
    value /= count * (first + end + 1) / 2;
  }
  pool.output[u64(blockIdx.x) * pool.output_stride + 64 * blockIdx.y + threadIdx.x] = first < end ? value : 0.f;
}

// A block has 64 columns of 16 tokens.
KERNEL(128) keep_each_token(const Pool pool) {
  wait_for_earlier_kernels();
  const int rows = pool.counts->rows, row = 16 * blockIdx.x + threadIdx.x / 8;
  const int column = 64 * blockIdx.y + 8 * (threadIdx.x % 8);
  const Eight weight = load_norm_terms(pool.norm_weight, column, pool.width);
  const Eight bias = load_norm_terms(pool.norm_bias, column, pool.width);
  Eight x[1];
  load_normed(pool, {min(row, rows - 1)}, column, weight, bias, x);
#pragma unroll
  for (int index = 0; index < 8; ++index) {
    if (row < rows && column + index < pool.width) {
      pool.output[u64(row) * pool.output_stride + column + index] = x[0][index];
    }
  }
}
