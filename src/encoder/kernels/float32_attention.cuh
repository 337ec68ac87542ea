// Attention in float32, for heads of any width up to 256.
#pragma once

#include "attention_arguments.cuh"

// A warp takes one query of one head at a time, and goes through the keys that it sees 32 at a time, with a running
// softmax. A lane has a key while scoring, and every 32nd column while adding up the values.
KERNEL(256) attention(const MaskedAttention masked) {
  constexpr int TILE_QUERIES = 8, MOST_COLUMNS = 256 / 32;
  const Attention& attention = masked.attention;
  const int width = attention.heads * attention.head_width, key_width = masked.key_heads * attention.head_width;
  const u64 stride = width + 2 * key_width;

  for (int item = blockIdx.x; item < attention.counts->tiles * attention.heads; item += gridDim.x) {
    const Tile tile = attention.tiles[item / attention.heads];
    const int head = item % attention.heads, query = tile.first_query + threadIdx.x / 32 % TILE_QUERIES;
    if (query >= tile.text_length) {
      continue;
    }
    const float* text = attention.input + tile.text_start * stride;
    const float* own = text + query * stride + head * attention.head_width;
    const float* keys = text + width + head / (attention.heads / masked.key_heads) * attention.head_width;
    const int end = min(tile.text_length, query + masked.after + 1);

    float highest = NEGATIVE_INFINITY, total = 0.f, sums[MOST_COLUMNS] = {};
    for (int first_key = max(0, query - masked.before); first_key < end; first_key += 32) {
      const int key = first_key + lane_index();
      float score = NEGATIVE_INFINITY;
      if (key < end) {
        score = 0.f;
        for (int column = 0; column < attention.head_width; ++column) {
          score += own[column] * keys[key * stride + column];
        }
        score *= attention.scale;
        if (attention.distance_bias) {
          score += bias_at_distance(attention, head, key - query);
        }
      }
      const float new_highest = fmaxf(highest, max_across<32>(score));
      const float fade = expf(highest - new_highest), weight = expf(score - new_highest);
      highest = new_highest;
      total = total * fade + sum_across<32>(weight);
#pragma unroll
      for (float& sum : sums) {
        sum *= fade;
      }

      for (int index = 0; index < min(32, end - first_key); ++index) {
        const float its_weight = __shfl_sync(ALL_LANES, weight, index);
        const float* value = keys + (first_key + index) * stride + key_width;
#pragma unroll
        for (int part = 0; part < MOST_COLUMNS; ++part) {
          if (32 * part >= attention.head_width) {
            break;
          }
          const int column = 32 * part + lane_index();
          if (column < attention.head_width) {
            sums[part] += its_weight * value[column];
          }
        }
      }
    }

    float* output = attention.output + u64(tile.text_start + query) * width + head * attention.head_width;
#pragma unroll
    for (int part = 0; part < MOST_COLUMNS; ++part) {
      const int column = 32 * part + lane_index();
      if (column < attention.head_width) {
        output[column] = sums[part] / total;
      }
    }
  }
}
