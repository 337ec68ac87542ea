// Attention in half precision, for texts that lie end to end.
//
// A block takes one head of one tile at a time, and each of its warps `SLABS` slabs of 16 queries. The text's keys and
// values pass through shared memory 64 at a time, under a running softmax. The last pass covers only as many sixteens
// as the text has left, so a short text wastes little.
//
// The loader stores each 32 columns of the values in the order of Note [Fragments], so the output is in plain order.
#pragma once

#include "attention_arguments.cuh"
#include "mma.cuh"

constexpr float LOG2_E = 1.44269504f;
constexpr int KEYS_IN_PASS = 64;

INLINE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// One pass's keys and values. The rows are padded, so that the way each is read meets no conflict between banks.
template <int WIDTH>
struct KeysAndValues {
  Stored keys[KEYS_IN_PASS][WIDTH == 32 ? WIDTH : WIDTH + 32];
  Stored values[KEYS_IN_PASS][WIDTH + 8];
};

// A warp's queries, and what it has added up for them.
template <int WIDTH, int SLABS, bool HAS_BIAS>
struct Queries {
  uint4 queries[SLABS][WIDTH / 32][2];
  float highest[SLABS][2];
  float sums[SLABS][WIDTH / 2];
  // The sum of each row's weights, as the product with a column of ones.
  float totals[SLABS][4];
  int upper_query;

  INLINE void begin(const Stored* text, int stride, int first_query, int length) {
    upper_query = first_query + fragment_row();
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Stored* row = text + min(upper_query + 16 * slab + 8 * half, length - 1) * stride + fragment_column();
#pragma unroll
        for (int group = 0; group < WIDTH / 32; ++group) queries[slab][group][half] = load_packed(row + 32 * group);
        highest[slab][half] = NEGATIVE_INFINITY;
      }
#pragma unroll
      for (float& sum : sums[slab]) sum = 0.f;
#pragma unroll
      for (float& total : totals[slab]) total = 0.f;
    }
  }

  // Turns one slab's scores into weights, and fades what it has so far to match them.
  template <int KEYS>
  INLINE void weigh(int slab, float (&scores)[KEYS / 2], float scale) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float top = highest[slab][half];
#pragma unroll
      for (int index = 2 * half; index < KEYS / 2; index += 4) top = fmaxf(top, fmaxf(scores[index], scores[index + 1]));
      top = max_across<4>(top);
      const float fade = fast_exp2((highest[slab][half] - top) * scale), shift = -top * scale;
      highest[slab][half] = top;
      totals[slab][2 * half] *= fade;
#pragma unroll
      for (int index = 2 * half; index < WIDTH / 2; index += 4) {
        sums[slab][index] *= fade;
        sums[slab][index + 1] *= fade;
      }
#pragma unroll
      for (int index = 2 * half; index < KEYS / 2; index += 4) {
        scores[index] = fast_exp2(scores[index] * scale + shift);
        scores[index + 1] = fast_exp2(scores[index + 1] * scale + shift);
      }
    }
  }

  // Takes in the first `KEYS` of a pass. Only the last 16 of them can lie past the text's end.
  template <int KEYS>
  INLINE void attend(const Attention& attention, const KeysAndValues<WIDTH>& pass, int head, int first_key, int length) {
    const int lane = lane_index();
    float scores[SLABS][KEYS / 2] = {};
#pragma unroll
    for (int key = 0; key < KEYS; key += 8) {
#pragma unroll
      for (int group = 0; group < WIDTH / 32; ++group) {
        const uint4 keys = load_packed(&pass.keys[key + fragment_row()][32 * group + fragment_column()]);
#pragma unroll
        for (int slab = 0; slab < SLABS; ++slab) {
          mma_of_rows(scores[slab] + key / 2, queries[slab][group][0], queries[slab][group][1], keys);
        }
      }
    }

#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) {
#pragma unroll
      for (int index = 0; index < KEYS / 2; ++index) {
        const int key = first_key + 2 * (lane % 4) + index / 4 * 8 + index % 2;
        if (HAS_BIAS) {
          const int query = upper_query + 16 * slab + index / 2 % 2 * 8;
          scores[slab][index] = scores[slab][index] * attention.scale + bias_at_distance(attention, head, key - query);
        }
        if (index >= KEYS / 2 - 8 && key >= length) scores[slab][index] = NEGATIVE_INFINITY;
      }
      weigh<KEYS>(slab, scores[slab], HAS_BIAS ? LOG2_E : LOG2_E * attention.scale);
    }

    const u32 ones = narrow(1.f, 1.f);
#pragma unroll
    for (int key = 0; key < KEYS; key += 16) {
      uint4 weights[SLABS];
#pragma unroll
      for (int slab = 0; slab < SLABS; ++slab) {
        weights[slab] = as_left_side(scores[slab] + key / 2);
        mma(totals[slab], weights[slab], ones, ones);
      }
#pragma unroll
      for (int column = 0; column < WIDTH; column += 16) {
        const uint4 values = load_matrices_transposed(shared_address(&pass.values[key + lane % 16][column + lane / 16 * 8]));
#pragma unroll
        for (int slab = 0; slab < SLABS; ++slab) {
          mma(sums[slab] + column / 2, weights[slab], values.x, values.y);
          mma(sums[slab] + column / 2 + 4, weights[slab], values.z, values.w);
        }
      }
    }
  }

  INLINE void store(Stored* text, int stride, int length) const {
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int query = upper_query + 16 * slab + 8 * half;
        if (query >= length) continue;
        const float share = __fdividef(1.f, totals[slab][2 * half]);
#pragma unroll
        for (int group = 0; group < WIDTH / 32; ++group) {
          Eight x = eight_of(sums[slab] + 16 * group, half);
#pragma unroll
          for (int index = 0; index < 8; ++index) x[index] *= share;
          store_packed(text + query * stride + 32 * group + fragment_column(), narrow(x));
        }
      }
    }
  }
};

// Keys past the text's end are zeros, and not a neighbour's, whose NaN would spread.
template <int WIDTH, int WARPS>
INLINE void start_pass(KeysAndValues<WIDTH>& pass, const Stored* text, int all_heads, int first_key, int length) {
  constexpr int CHUNKS = WIDTH / 8, KEYS_AT_ONCE = 32 * WARPS / CHUNKS;
  const int column = 8 * (threadIdx.x % CHUNKS);
#pragma unroll
  for (int start = 0; start < KEYS_IN_PASS; start += KEYS_AT_ONCE) {
    if (first_key + start / 16 * 16 >= length) break;
    const int line = start + threadIdx.x / CHUNKS, key = first_key + line;
    const Stored* row = text + min(key, length - 1) * 3 * all_heads + column;
    start_copy(shared_address(&pass.keys[line][column]), row + all_heads, key < length);
    start_copy(shared_address(&pass.values[line][column]), row + 2 * all_heads, key < length);
  }
  end_group_of_copies();
}

template <int WIDTH, int WARPS, int SLABS, bool HAS_BIAS>
INLINE void attend_to_tiles(const Attention& attention) {
  extern __shared__ uint4 shared[];
  auto* passes = reinterpret_cast<KeysAndValues<WIDTH>*>(shared);
  const int all_heads = attention.heads * WIDTH, items = attention.counts->tiles * attention.heads;
  int item = blockIdx.x;
  if (item >= items) return;
  Tile tile = attention.tiles[item / attention.heads];
  const auto text_of = [&](Tile tile, int item) {
    return attention.input + u64(tile.text_start) * 3 * all_heads + item % attention.heads * WIDTH;
  };
  wait_for_earlier_kernels();

  // Each pass starts the copy for the next, which may be the first of the block's next item.
  int current = 0;
  start_pass<WIDTH, WARPS>(passes[current], text_of(tile, item), all_heads, 0, tile.text_length);
  for (; item < items; item += gridDim.x) {
    const int next_item = item + gridDim.x, head = item % attention.heads, length = tile.text_length;
    const Tile next_tile = next_item < items ? attention.tiles[next_item / attention.heads] : Tile{};
    const Stored* text = text_of(tile, item);
    const int first_query = tile.first_query + 16 * SLABS * (threadIdx.x / 32);
    const bool has_queries = first_query < length;
    Queries<WIDTH, SLABS, HAS_BIAS> own;
    if (has_queries) own.begin(text, 3 * all_heads, first_query, length);

    for (int key = 0; key < length; key += KEYS_IN_PASS, current ^= 1) {
      const int keys_left = length - key;
      wait_for_copies<0>();
      __syncthreads();
      if (keys_left > KEYS_IN_PASS) {
        start_pass<WIDTH, WARPS>(passes[current ^ 1], text, all_heads, key + KEYS_IN_PASS, length);
      } else {
        start_pass<WIDTH, WARPS>(passes[current ^ 1], text_of(next_tile, next_item), all_heads, 0, next_tile.text_length);
      }
      if (!has_queries) continue;
      if (keys_left > 48) {
        own.attend<64>(attention, passes[current], head, key, length);
      } else if (keys_left > 32) {
        own.attend<48>(attention, passes[current], head, key, length);
      } else if (keys_left > 16) {
        own.attend<32>(attention, passes[current], head, key, length);
      } else {
        own.attend<16>(attention, passes[current], head, key, length);
      }
    }
    if (has_queries) own.store(attention.output + u64(tile.text_start) * all_heads + head * WIDTH, all_heads, length);
    tile = next_tile;
  }
}

#define ATTENTION(name, WIDTH, WARPS, SLABS, BLOCKS, HAS_BIAS) \
  KERNEL(32 * WARPS, BLOCKS) name(const Attention attention) { attend_to_tiles<WIDTH, WARPS, SLABS, HAS_BIAS>(attention); }

ATTENTION(attention_32, 32, 4, 1, 5, false)
ATTENTION(attention_64, 64, 4, 1, 4, false)
ATTENTION(attention_32_biased, 32, 4, 1, 4, true)
ATTENTION(attention_64_biased, 64, 4, 1, 3, true)
#ifdef TUNE
ATTENTION(attention_32_4_1_6, 32, 4, 1, 6, false)
ATTENTION(attention_32_2_2_8, 32, 2, 2, 8, false)
ATTENTION(attention_32_2_1_10, 32, 2, 1, 10, false)
ATTENTION(attention_32_4_2_3, 32, 4, 2, 3, false)
ATTENTION(attention_32_4_2_4, 32, 4, 2, 4, false)
ATTENTION(attention_64_2_2_4, 64, 2, 2, 4, false)
ATTENTION(attention_64_4_2_2, 64, 4, 2, 2, false)
ATTENTION(attention_64_8_1_2, 64, 8, 1, 2, false)
#endif
