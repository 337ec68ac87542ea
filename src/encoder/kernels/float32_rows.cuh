// Plain kernels on rows of float32. They are the steps after the pooling in every build, and the layers in float32.
#pragma once

#include "common.cuh"

// As in ../network.rs.
enum Activation : int { IDENTITY, GELU, GELU_TANH, RELU, SILU, TANH, SIGMOID };

__device__ __noinline__ float activate(float x, Activation activation) {
  // The host knows of an overflow by its NaN, which tanh or ReLU must not turn into a number.
  if (!isfinite(x)) {
    return x - x;
  }
  switch (activation) {
    case GELU:
      return 0.5f * x * (1.f + erff(x * 0.70710678f));
    case GELU_TANH:
      return 0.5f * x * (1.f + tanhf(0.79788456f * (x + 0.044715f * x * x * x)));
    case RELU:
      return fmaxf(x, 0.f);
    case SILU:
      return x / (1.f + expf(-x));
    case TANH:
      return tanhf(x);
    case SIGMOID:
      return 1.f / (1.f + expf(-x));
    default:
      return x;
  }
}

// output = activation(input * weight^T + bias)
struct Dense {
  const int* rows;
  const float* input;
  const float* weight;
  const float* bias;
  float* output;
  int inputs;
  int outputs;
  Activation activation;
  int padding;
};

// A block has 64 rows and 64 columns, and a thread four of each, 16 apart.
KERNEL(256) dense(const Dense dense) {
  constexpr int SIDE = 64, DEPTH = 32;
  __shared__ float inputs[SIDE][DEPTH + 1], weights[SIDE][DEPTH + 1];
  wait_for_earlier_kernels();
  const int rows = *dense.rows, first_row = blockIdx.x * SIDE, first_column = blockIdx.y * SIDE;
  if (first_row >= rows) {
    return;
  }
  const int own_row = threadIdx.x / 16, own_column = threadIdx.x % 16;

  float sums[4][4] = {};
  for (int start = 0; start < dense.inputs; start += DEPTH) {
    const int k = start + lane_index();
#pragma unroll
    for (int step = 0; step < SIDE / 8; ++step) {
      const int line = 8 * step + threadIdx.x / 32, row = first_row + line, column = first_column + line;
      const bool has_input = k < dense.inputs && row < rows, has_weight = k < dense.inputs && column < dense.outputs;
      inputs[line][lane_index()] = has_input ? dense.input[u64(row) * dense.inputs + k] : 0.f;
      weights[line][lane_index()] = has_weight ? dense.weight[u64(column) * dense.inputs + k] : 0.f;
    }
    __syncthreads();
    if (first_row + own_row < rows) {
#pragma unroll 4
      for (int depth = 0; depth < DEPTH; ++depth) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
#pragma unroll
          for (int j = 0; j < 4; ++j) {
            sums[i][j] += inputs[own_row + 16 * i][depth] * weights[own_column + 16 * j][depth];
          }
        }
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < 4; ++i) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int row = first_row + own_row + 16 * i, column = first_column + own_column + 16 * j;
      if (row >= rows || column >= dense.outputs) {
        continue;
      }
      dense.output[u64(row) * dense.outputs + column] = activate(sums[i][j] + dense.bias[column], dense.activation);
    }
  }
}

// A layer norm, or with no weight, a scaling to length 1. The output may be the input.
struct Norm {
  const int* rows;
  const float* input;
  const float* weight;
  const float* bias;
  float* output;
  int width;
  float epsilon;
};

// A warp has a row.
KERNEL(128) norm_rows(const Norm norm) {
  wait_for_earlier_kernels();
  const int row = blockIdx.x * 4 + threadIdx.x / 32;
  if (row >= *norm.rows) {
    return;
  }
  const float* input = norm.input + u64(row) * norm.width;
  float* output = norm.output + u64(row) * norm.width;

  float mean = 0.f;
  if (norm.weight) {
    for (int column = lane_index(); column < norm.width; column += 32) {
      mean += input[column];
    }
    mean = sum_across<32>(mean) / norm.width;
  }
  float squares = 0.f;
#pragma unroll 12
  for (int column = lane_index(); column < norm.width; column += 32) {
    squares += (input[column] - mean) * (input[column] - mean);
  }
  squares = sum_across<32>(squares);
  const float scale =
      norm.weight ? rsqrtf(squares / norm.width + norm.epsilon) : 1.f / fmaxf(sqrtf(squares), norm.epsilon);

#pragma unroll 4
  for (int column = lane_index(); column < norm.width; column += 32) {
    const float value = (input[column] - mean) * scale;
    output[column] = norm.weight ? value * norm.weight[column] + norm.bias[column] : value;
  }
}
