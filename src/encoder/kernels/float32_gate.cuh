// The gate of a feed-forward in float32. In half precision it is a product's ending.
#pragma once

#include "common.cuh"

// values *= gates
struct ApplyGate {
  const Counts* counts;
  float* values;
  const float* gates;
  int width;
  int padding;
};

// A block has a row.
KERNEL(256) apply_gate(const ApplyGate gate) {
  if (blockIdx.x >= gate.counts->rows) {
    return;
  }
  const u64 start = u64(blockIdx.x) * gate.width;
  for (int column = threadIdx.x; column < gate.width; column += blockDim.x) {
    gate.values[start + column] *= gate.gates[start + column];
  }
}
