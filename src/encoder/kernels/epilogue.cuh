// What every product in half precision computes, and how it finishes its sums. See Note [Deferred norms].
//
// A tile that reaches past the pack's last row is done whole. There is room for it, and no row affects another.
#pragma once

#include "deferred_norm.cuh"
#include "mma.cuh"

enum class Ending {
  // output = norm(input) * weight^T + bias
  PLAIN,
  // output = activation(the same)
  ACTIVATION,
  // output = input * weight^T + bias + norm(output) * residual_weight, with the new rows' sums
  RESIDUAL,
  // Of each eight columns of the plain output, activation(the first four) * the last four. So it has half the columns.
  GATED,
};

// x / 2 * (1 + tanh(x * (a + b x^2 + c x^4))). With the right three numbers that is either GELU, SiLU or ReLU.
struct Curve {
  float a, b, c;

  INLINE float operator()(float x) const {
    const float square = fminf(x * x, 36.f);
    float t = x * (a + square * (b + square * c));
    asm("tanh.approx.f32 %0, %0;" : "+f"(t));
    const float half = 0.5f * x;
    return half * t + half;
  }
};

struct Product {
  const Counts* counts;
  const Stored* input;
  // Its rows are in the order of Note [Fragments].
  const Stored* weight;
  const float* bias;
  Stored* output;
  const float* residual_weight;
  float2* new_sums;
  DeferredNorm norm;
  // Both are multiples of 64.
  int inputs;
  int outputs;
  Curve activation;
  int padding;
};

// A warp's sums: `SLABS` slabs of 16 rows, `DISTANCE` rows apart, by `COLUMNS`.
//
// They start from all that is to be added to the product, so that nothing has to be loaded once it is done.
template <Ending ENDING, int SLABS, int DISTANCE, int COLUMNS>
struct Sums {
  static constexpr int GROUPS = COLUMNS / 32, ROWS = 2 * SLABS;
  const Product& product;
  int first_row, first_column;
  float values[SLABS][COLUMNS / 2];
  RowNorm norms[ROWS];

  INLINE Sums(const Product& product, int first_row, int first_column)
      : product(product), first_row(first_row), first_column(first_column) {}

  INLINE int row(int index) const { return first_row + index / 2 * DISTANCE + index % 2 * 8 + fragment_row(); }
  INLINE int column(int group) const { return first_column + 32 * group + fragment_column(); }
  INLINE Stored* place(int index, int group) const {
    return product.output + u64(row(index)) * product.outputs + column(group);
  }

  INLINE void start() {
    uint4 residual[GROUPS][ROWS];
    int rows[ROWS];
#pragma unroll
    for (int index = 0; index < ROWS; ++index) {
      rows[index] = row(index);
#pragma unroll
      for (int group = 0; group < GROUPS; ++group) {
        if (ENDING == Ending::RESIDUAL) {
          residual[group][index] = load_packed(place(index, group));
        }
      }
    }
    Eight biases[GROUPS], weights[GROUPS];
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) {
      biases[group] = load_terms(product.bias + column(group));
      if (ENDING == Ending::RESIDUAL) {
        weights[group] = load_terms(product.residual_weight + column(group));
      }
    }
    load_row_norms<4>(product.norm, rows, norms);

#pragma unroll
    for (int group = 0; group < GROUPS; ++group) {
#pragma unroll
      for (int index = 0; index < ROWS; ++index) {
        Eight x = biases[group];
        if (ENDING == Ending::RESIDUAL) {
          const Eight earlier = widen(residual[group][index]);
#pragma unroll
          for (int at = 0; at < 8; ++at) {
            x[at] += norms[index](earlier[at]) * weights[group][at];
          }
        } else {
          // The finished sum is multiplied by the scale.
          const float deviation = fast_reciprocal(norms[index].scale);
#pragma unroll
          for (int at = 0; at < 8; ++at) {
            x[at] *= deviation;
          }
        }
        set_eight(values[index / 2] + 16 * group, index % 2, x);
      }
    }
  }

  INLINE void store_gated(int index, int group, Eight x) const {
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      x[at] = product.activation(x[at]) * x[4 + at];
    }
    Stored* to = product.output + u64(row(index)) * (product.outputs / 2) + column(group) / 2;
    *reinterpret_cast<uint2*>(to) = {narrow(x[0], x[1]), narrow(x[2], x[3])};
  }

  INLINE void finish() const {
#pragma unroll
    for (int index = 0; index < ROWS; ++index) {
      float sum = 0.f, squares = 0.f;
#pragma unroll
      for (int group = 0; group < GROUPS; ++group) {
        Eight x = eight_of(values[index / 2] + 16 * group, index % 2);
#pragma unroll
        for (int at = 0; at < 8; ++at) {
          sum += x[at];
          squares += x[at] * x[at];
          if (ENDING != Ending::RESIDUAL) {
            x[at] *= norms[index].scale;
          }
          if (ENDING == Ending::ACTIVATION) {
            x[at] = product.activation(x[at]);
          }
        }
        if (ENDING == Ending::GATED) {
          store_gated(index, group, x);
        } else {
          store_packed(place(index, group), narrow(x));
        }
      }
      if (ENDING == Ending::RESIDUAL) {
        const float2 sums = {sum_across<4>(sum), sum_across<4>(squares)};
        if (lane_index() % 4 == 0) {
          product.new_sums[row(index) * (product.outputs / COLUMNS) + first_column / COLUMNS] = sums;
        }
      }
    }
  }
};
