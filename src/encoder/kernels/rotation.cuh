// Rotary positions. `list_angles` runs once for a pack, and `rotate_heads` in each layer. See `Rotation` in
// ../network.rs.
#pragma once

#include "stored.cuh"

struct ListAngles {
  const Counts* counts;
  const Tile* tiles;
  const float* frequencies;
  // For each row, the cosine of each pair's angle, and then the sines.
  float* angles;
  int pairs;
  int tile_queries;
  float magnitude;
  // The frequencies are lowered for a text that is longer than `trained_length`.
  float stretch_factor;
  int trained_length;
  int padding;
};

// A block has one of attention's tiles, which tells each row's place in its text.
KERNEL(256) list_angles(const ListAngles list) {
  wait_for_earlier_kernels();
  if (blockIdx.x >= list.counts->tiles) {
    return;
  }
  const Tile tile = list.tiles[blockIdx.x];
  const int rows = min(list.tile_queries, tile.text_length - tile.first_query);
  for (int item = threadIdx.x; item < rows * list.pairs; item += blockDim.x) {
    const int position = tile.first_query + item / list.pairs, pair = item % list.pairs;
    float frequency = list.frequencies[pair];
    if (tile.text_length > list.trained_length) {
      const float stretch = list.stretch_factor * tile.text_length / list.trained_length - (list.stretch_factor - 1.f);
      frequency /= powf(stretch, float(pair) / max(list.pairs - 1, 1));
    }
    float sine, cosine;
    sincosf(position * frequency, &sine, &cosine);
    float* own = list.angles + u64(tile.text_start + position) * 2 * list.pairs + pair;
    own[0] = cosine * list.magnitude;
    own[list.pairs] = sine * list.magnitude;
  }
}

struct RotateHeads {
  const Counts* counts;
  // Attention's input, whose queries and keys are changed in place.
  Stored* rows;
  const float* angles;
  // The weights of the RMSNorms that each head has before it is rotated. Both are null if there are none.
  const float* query_weight;
  const float* key_weight;
  float epsilon;
  int heads;
  int key_heads;
  int pairs;
  // How many lanes share a head: a power of two.
  int lanes;
  int padding;
};

// A block has some of one row's heads. A lane has eight values from the first half of a head, and their partners.
KERNEL(256) rotate_heads(const RotateHeads rotate) {
  wait_for_earlier_kernels();
  if (blockIdx.x >= rotate.counts->rows) {
    return;
  }
  const int thread = blockIdx.y * blockDim.x + threadIdx.x, pairs = rotate.pairs;
  const int head = thread / rotate.lanes, column = 8 * (thread % rotate.lanes), count = pairs - column;
  const bool has_work = head < rotate.heads + rotate.key_heads && count > 0;
  Stored* own = rotate.rows + (u64(blockIdx.x) * (rotate.heads + 2 * rotate.key_heads) + head) * 2 * pairs + column;
  Eight first = has_work ? load_eight(own, count) : Eight{};
  Eight second = has_work ? load_eight(own + pairs, count) : Eight{};

  float squares = 0.f;
  if (rotate.query_weight) {
#pragma unroll
    for (int index = 0; index < 8; ++index) {
      squares += first[index] * first[index] + second[index] * second[index];
    }
    for (int distance = rotate.lanes / 2; distance > 0; distance /= 2) {
      squares += __shfl_xor_sync(ALL_LANES, squares, distance);
    }
  }
  if (!has_work) {
    return;
  }
  if (rotate.query_weight) {
    const float* weight = (head < rotate.heads ? rotate.query_weight : rotate.key_weight) + column;
    const Eight first_weight = load_floats(weight, count), second_weight = load_floats(weight + pairs, count);
    const float scale = rsqrtf(squares / (2 * pairs) + rotate.epsilon);
#pragma unroll
    for (int index = 0; index < 8; ++index) {
      first[index] *= scale * first_weight[index];
      second[index] *= scale * second_weight[index];
    }
  }

  const float* angles = rotate.angles + u64(blockIdx.x) * 2 * pairs + column;
  const Eight cosines = load_floats(angles, count), sines = load_floats(angles + pairs, count);
#pragma unroll
  for (int index = 0; index < 8; ++index) {
    const float x = first[index], y = second[index];
    first[index] = x * cosines[index] - y * sines[index];
    second[index] = y * cosines[index] + x * sines[index];
  }
  store_eight(own, first, count);
  store_eight(own + pairs, second, count);
}
