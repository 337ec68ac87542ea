// Note [Deferred norms]: in half precision no kernel applies a layer norm by itself. A product that adds the residual
// stores its rows as they are, with each row's sum and sum of squares, and whoever reads a row next applies the norm.
// For a product that is nearly free: the norm's weight, its bias and the subtraction of the mean are folded into the
// product's own weights at loading, which leaves one factor for each row.
#pragma once

#include "common.cuh"

struct DeferredNorm {
  // For each row, the sum and the sum of squares of each of its `parts`.
  const float2* sums;
  // 0 for rows that need no more than the norm's weight and bias.
  int parts;
  float inverse_width;
  float epsilon;
  int padding;
};

// A row's value x becomes x * scale + shift.
struct RowNorm {
  float scale;
  float shift;
  INLINE float operator()(float x) const { return x * scale + shift; }
};

INLINE RowNorm row_norm_from(float sum, float sum_of_squares, float inverse_width, float epsilon) {
  const float mean = sum * inverse_width;
  const float scale = rsqrtf(fmaxf(sum_of_squares * inverse_width - mean * mean, 0.f) + epsilon);
  return {scale, -mean * scale};
}

// One lane's share of a row's sums, where `LANES` neighbours ask for the same row.
template <int LANES>
INLINE float2 load_row_sums(const DeferredNorm& norm, int row) {
  float2 total = {0.f, 0.f};
#pragma unroll 2
  for (int part = lane_index() % LANES; part < norm.parts; part += LANES) {
    const float2 sums = norm.sums[row * norm.parts + part];
    total.x += sums.x;
    total.y += sums.y;
  }
  return total;
}

// The whole warp must call it.
template <int LANES>
INLINE RowNorm row_norm(const DeferredNorm& norm, float2 share) {
  if (norm.parts == 0) return {1.f, 0.f};
  return row_norm_from(sum_across<LANES>(share.x), sum_across<LANES>(share.y), norm.inverse_width, norm.epsilon);
}
