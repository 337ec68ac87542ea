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

// The norms of several rows, for which `LANES` neighbours ask together. The whole warp must call it.
//
// Behind a queue of tile copies a load can take microseconds, so all of these are in flight at once.
template <int LANES, int ROWS>
INLINE void load_row_norms(const DeferredNorm& norm, const int (&rows)[ROWS], RowNorm (&norms)[ROWS]) {
  constexpr int AT_ONCE = LANES == 4 ? 3 : 2;
  float2 totals[ROWS] = {};
#pragma unroll 1
  for (int first = lane_index() % LANES; first < norm.parts; first += AT_ONCE * LANES) {
#pragma unroll
    for (int index = 0; index < ROWS * AT_ONCE; ++index) {
      const int row = index % ROWS, part = first + index / ROWS * LANES;
      const float2 sums = norm.sums[rows[row] * norm.parts + min(part, norm.parts - 1)];
      totals[row].x += part < norm.parts ? sums.x : 0.f;
      totals[row].y += part < norm.parts ? sums.y : 0.f;
    }
  }
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const float sum = sum_across<LANES>(totals[row].x), squares = sum_across<LANES>(totals[row].y);
    norms[row] = norm.parts == 0 ? RowNorm{1.f, 0.f} : row_norm_from(sum, squares, norm.inverse_width, norm.epsilon);
  }
}
