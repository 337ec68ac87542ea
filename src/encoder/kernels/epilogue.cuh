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

// The bias and the residual's weight for a lane's eight columns.
template <Ending ENDING>
struct ColumnTerms {
  Eight bias, residual_weight;

  INLINE ColumnTerms(const Product& product, int first_column) {
    bias = load_terms(product.bias + first_column + fragment_column());
    if (ENDING == Ending::RESIDUAL) residual_weight = load_terms(product.residual_weight + first_column + fragment_column());
  }
};

// Finishes a warp's slab of 16 rows and `COLUMNS`: `begin` before the sums, so that its reads are hidden behind them,
// then `take_norms`, `store` for each 32 columns, and with a residual `store_sums`.
template <Ending ENDING, int COLUMNS>
struct Slab {
  static constexpr int GROUPS = COLUMNS / 32;
  int upper_row, first_column;
  float2 row_sums[2];
  RowNorm norms[2];
  uint4 residual[GROUPS][2];

  INLINE Stored* place(const Product& product, int half, int group) const {
    return product.output + u64(upper_row + 8 * half) * product.outputs + first_column + 32 * group + fragment_column();
  }

  INLINE void begin(const Product& product, int first_row, int column) {
    upper_row = first_row + fragment_row();
    first_column = column;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (ENDING == Ending::RESIDUAL) {
#pragma unroll
        for (int group = 0; group < GROUPS; ++group) {
          residual[group][half] = load_packed(place(product, half, group));
        }
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) row_sums[half] = load_row_sums<4>(product.norm, upper_row + 8 * half);
  }

  INLINE void take_norms(const Product& product) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      norms[half] = row_norm<4>(product.norm, row_sums[half]);
      row_sums[half] = {0.f, 0.f};
    }
  }

  INLINE void store(const Product& product, int group, const float* sums, const ColumnTerms<ENDING>& terms) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Eight x = eight_of(sums + 16 * group, half);
      if (ENDING == Ending::RESIDUAL) {
        const Eight earlier = widen(residual[group][half]);
#pragma unroll
        for (int index = 0; index < 8; ++index) {
          x[index] += norms[half](earlier[index]) * terms.residual_weight[index] + terms.bias[index];
          row_sums[half].x += x[index];
          row_sums[half].y += x[index] * x[index];
        }
      } else {
#pragma unroll
        for (int index = 0; index < 8; ++index) {
          x[index] = x[index] * norms[half].scale + terms.bias[index];
          if (ENDING == Ending::ACTIVATION) x[index] = product.activation(x[index]);
        }
      }
      store_packed(place(product, half, group), narrow(x));
    }
  }

  INLINE void store_sums(const Product& product) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float2 sums = {sum_across<4>(row_sums[half].x), sum_across<4>(row_sums[half].y)};
      const int part = (upper_row + 8 * half) * (product.outputs / COLUMNS) + first_column / COLUMNS;
      if (lane_index() % 4 == 0) product.new_sums[part] = sums;
    }
  }
};

// Finishes slabs that lie one above the other.
template <Ending ENDING, int COLUMNS, int SLABS>
INLINE void finish_slabs(const Product& product, Slab<ENDING, COLUMNS> (&slabs)[SLABS], const float (&sums)[SLABS][COLUMNS / 2]) {
#pragma unroll
  for (auto& slab : slabs) slab.take_norms(product);
#pragma unroll
  for (int group = 0; group < COLUMNS / 32; ++group) {
    const ColumnTerms<ENDING> terms(product, slabs[0].first_column + 32 * group);
#pragma unroll
    for (int index = 0; index < SLABS; ++index) slabs[index].store(product, group, sums[index], terms);
  }
#pragma unroll
  for (auto& slab : slabs) {
    if (ENDING == Ending::RESIDUAL) slab.store_sums(product);
  }
}
