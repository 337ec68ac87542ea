// What the attention kernels are given.
#pragma once

#include "stored.cuh"

struct Attention {
  const Counts* counts;
  const Tile* tiles;
  // A row has all its queries, then its keys, then its values.
  const Stored* input;
  Stored* output;
  // For each head, what is added to a score at each distance from -reach to reach. Null if there is none.
  const float* distance_bias;
  int reach;
  int heads;
  int head_width;
  float scale;
};

struct MaskedAttention {
  Attention attention;
  // Each serves `heads / key_heads` neighbouring heads of queries.
  int key_heads;
  // A query sees this many keys before its own, and this many after.
  int before;
  int after;
  int padding;
};

INLINE float bias_at_distance(const Attention& attention, int head, int distance) {
  const int reach = attention.reach;
  return __ldg(attention.distance_bias + head * (2 * reach + 1) + reach + max(-reach, min(distance, reach)));
}
