// Attention in half precision, for texts that lie end to end.
//
// A block has one head, and takes one tile of 64 queries at a time, 16 for each warp. The text's keys and values pass
// through shared memory 64 at a time, under a running softmax. The last pass covers only as many sixteens as the text
// has left, so a short text wastes little.
//
// The loader stores each 32 columns of the values in the order of Note [Fragments], so the output is in plain order.
#pragma once

#include "attention_arguments.cuh"
#include "mma.cuh"

constexpr float LOG2_E = 1.44269504f;
constexpr int ATTENTION_WARPS = 4, KEYS_IN_PASS = 64;

INLINE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// One pass's keys and values. The rows are padded, so that the way each is read meets no conflict between banks.
template <int WIDTH, int KEYS = KEYS_IN_PASS>
struct KeysAndValues {
  Stored keys[KEYS][WIDTH == 32 ? WIDTH : WIDTH + 32];
  Stored values[KEYS][WIDTH + 8];
};

// A warp's 16 queries, and what it has added up for them.
template <int WIDTH, bool HAS_BIAS>
struct Queries {
  // Where each lane keeps the queries that it has fetched ahead, which no other lane reads.
  using Fetched = uint4[2][WIDTH / 32][32];

  uint4 queries[WIDTH / 16];
  float highest[2] = {NEGATIVE_INFINITY, NEGATIVE_INFINITY};
  float sums[WIDTH / 2] = {};
  // The sum of each row's weights, as the product with a column of ones.
  float totals[4] = {};
  int upper_query;

  // A lane reads eight neighbours of each key, so it takes the same eight of each query.
  static INLINE void start_fetching(Fetched& fetched, const Stored* text, int stride, int first_query, int length) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = first_query + 8 * half + fragment_row();
#pragma unroll
      for (int group = 0; group < WIDTH / 32; ++group) {
        const Stored* from = text + query * stride + 32 * group + fragment_column();
        start_copy(shared_address(&fetched[half][group][lane_index()]), from, query < length);
      }
    }
  }

  INLINE void begin(const Fetched& fetched, int first_query) {
    upper_query = first_query + fragment_row();
#pragma unroll
    for (int group = 0; group < WIDTH / 32; ++group) {
      // Read singly, they land in the registers that the products need.
      const volatile uint4 &upper = fetched[0][group][lane_index()], &lower = fetched[1][group][lane_index()];
      queries[2 * group] = {upper.x, lower.x, upper.y, lower.y};
      queries[2 * group + 1] = {upper.z, lower.z, upper.w, lower.w};
    }
  }

  // Turns scores into weights, and fades what has been added up so far to match them.
  template <int KEYS>
  INLINE void weigh(float (&scores)[KEYS / 2], float scale) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float top = highest[half];
#pragma unroll
      for (int index = 2 * half; index < KEYS / 2; index += 4) {
        top = fmaxf(top, fmaxf(scores[index], scores[index + 1]));
      }
      top = max_across<4>(top);
      const float fade = fast_exp2((highest[half] - top) * scale), shift = -top * scale;
      highest[half] = top;
      totals[2 * half] *= fade;
#pragma unroll
      for (int index = 2 * half; index < WIDTH / 2; index += 4) {
        sums[index] *= fade;
        sums[index + 1] *= fade;
      }
#pragma unroll
      for (int index = 2 * half; index < KEYS / 2; index += 4) {
        scores[index] = fast_exp2(scores[index] * scale + shift);
        scores[index + 1] = fast_exp2(scores[index + 1] * scale + shift);
      }
    }
  }

  template <int KEYS, typename Pass>
  INLINE void score(const Pass& pass, float (&scores)[KEYS / 2]) const {
#pragma unroll
    for (int key = 0; key < KEYS; key += 8) {
#pragma unroll
      for (int group = 0; group < WIDTH / 32; ++group) {
        const uint4 keys = load_packed(&pass.keys[key + fragment_row()][32 * group + fragment_column()]);
        mma(scores + key / 2, queries[2 * group], keys.x, keys.y);
        mma(scores + key / 2, queries[2 * group + 1], keys.z, keys.w);
      }
    }
  }

  template <int KEYS, typename Pass>
  INLINE void add_values(const Pass& pass, const float (&scores)[KEYS / 2], int lane) {
    const u32 ones = narrow(1.f, 1.f);
#pragma unroll
    for (int key = 0; key < KEYS; key += 16) {
      const uint4 weights = as_left_side(scores + key / 2);
      mma(totals, weights, ones, ones);
#pragma unroll
      for (int column = 0; column < WIDTH; column += 16) {
        const uint4 values =
            load_matrices_transposed(shared_address(&pass.values[key + lane % 16][column + lane / 16 * 8]));
        mma(sums + column / 2, weights, values.x, values.y);
        mma(sums + column / 2 + 4, weights, values.z, values.w);
      }
    }
  }

  // Takes in the first `KEYS` of a pass. Only the last 16 of them can lie past the text's end.
  template <int KEYS>
  INLINE void attend(const Attention& attention, const KeysAndValues<WIDTH>& pass, int head, int first_key,
                     int length) {
    const int lane = lane_index();
    float scores[KEYS / 2] = {};
    score<KEYS>(pass, scores);

#pragma unroll
    for (int index = 0; index < KEYS / 2; ++index) {
      const int key = first_key + 2 * (lane % 4) + index / 4 * 8 + index % 2, query = upper_query + index / 2 % 2 * 8;
      if (HAS_BIAS) {
        scores[index] = scores[index] * attention.scale + bias_at_distance(attention, head, key - query);
      }
      if (index >= KEYS / 2 - 8 && key >= length) {
        scores[index] = NEGATIVE_INFINITY;
      }
    }
    weigh<KEYS>(scores, HAS_BIAS ? LOG2_E : LOG2_E * attention.scale);
    add_values<KEYS>(pass, scores, lane);
  }

  INLINE void store(Stored* text, int stride, int length) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = upper_query + 8 * half;
      if (query >= length) {
        continue;
      }
      const float share = fast_reciprocal(totals[2 * half]);
#pragma unroll
      for (int group = 0; group < WIDTH / 32; ++group) {
        Eight x = eight_of(sums + 16 * group, half);
#pragma unroll
        for (int index = 0; index < 8; ++index) {
          x[index] *= share;
        }
        store_packed(text + query * stride + 32 * group + fragment_column(), narrow(x));
      }
    }
  }
};

// One thread's part in copying a head's keys and values to shared memory.
template <int WIDTH>
struct Fetcher {
  static constexpr int CHUNKS = WIDTH / 8, KEYS_AT_ONCE = 32 * ATTENTION_WARPS / CHUNKS;
  using Pass = KeysAndValues<WIDTH>;
  const Stored* keys;
  u32 to_keys, to_values;
  int all_heads, line;

  INLINE Fetcher(const Stored* queries, int all_heads, Pass* passes)
      : all_heads(all_heads), line(threadIdx.x / CHUNKS) {
    const int column = 8 * (threadIdx.x % CHUNKS);
    keys = queries + line * 3 * all_heads + all_heads + column;
    to_keys = shared_address(&passes->keys[line][column]);
    to_values = shared_address(&passes->values[line][column]);
  }

  // Keys past the text's end are zeros, and not a neighbour's, whose NaN would spread.
  INLINE void start(int pass, int first_row, int keys_left) const {
    const Stored* from = keys + u64(first_row) * u32(3 * all_heads);
#pragma unroll
    for (int key = 0; key < KEYS_IN_PASS; key += KEYS_AT_ONCE, from += KEYS_AT_ONCE * 3 * all_heads) {
      if (key / 16 * 16 >= keys_left) {
        break;
      }
      const bool exists = key + line < keys_left;
      start_copy(to_keys + pass * sizeof(Pass) + key * sizeof(Pass::keys[0]), from, exists);
      start_copy(to_values + pass * sizeof(Pass) + key * sizeof(Pass::values[0]), from + all_heads, exists);
    }
  }
};

// Past the last tile, it gives one with no keys.
INLINE Tile tile_at(const Attention& attention, int index, int tiles) {
  const int4 tile = *reinterpret_cast<const int4*>(attention.tiles + min(index, tiles - 1));
  return {tile.x, index < tiles ? tile.y : 0, tile.z};
}

template <int WIDTH, bool HAS_BIAS>
INLINE void attend_to_tiles(const Attention& attention) {
  using Own = Queries<WIDTH, HAS_BIAS>;
  extern __shared__ uint4 shared[];
  const int head = blockIdx.x, all_heads = attention.heads * WIDTH, tiles = attention.counts->tiles,
            warp = warp_index();
  if (blockIdx.y >= tiles) {
    return;
  }
  auto* passes = reinterpret_cast<KeysAndValues<WIDTH>*>(shared);
  auto& fetched_queries = reinterpret_cast<typename Own::Fetched*>(passes + 2)[warp];
  const Stored* queries = attention.input + head * WIDTH;
  const Fetcher<WIDTH> fetcher(queries, all_heads, passes);

  // A short text leaves some warps idle. Each warp has its own scheduler, so they must not always be the same ones.
  const auto own_first_query = [&](Tile tile) {
    return tile.first_query + 16 * (u32(warp + head + blockIdx.y) % ATTENTION_WARPS);
  };
  const auto fetch_start_of = [&](Tile tile, int pass) {
    const int first_query = own_first_query(tile);
    const Stored* text = queries + u64(tile.text_start) * u32(3 * all_heads);
    if (first_query < tile.text_length) {
      Own::start_fetching(fetched_queries, text, 3 * all_heads, first_query, tile.text_length);
    }
    fetcher.start(pass, tile.text_start, tile.text_length);
  };

  Tile tile = tile_at(attention, blockIdx.y, tiles), next = tile_at(attention, blockIdx.y + gridDim.y, tiles);
  wait_for_earlier_kernels();
  int pass = 0;
  fetch_start_of(tile, pass);
  for (int index = blockIdx.y; index < tiles; index += gridDim.y) {
    const Tile after_next = tile_at(attention, index + 2 * gridDim.y, tiles);
    const int length = tile.text_length, first_query = own_first_query(tile);
    const bool has_queries = first_query < length;
    Own own;
    wait_for_all_copies();
    if (has_queries) {
      own.begin(fetched_queries, first_query);
    }

    // Each pass starts the copy for the next, which may be the first of the next tile.
    for (int key = 0; key < length; key += KEYS_IN_PASS, pass ^= 1) {
      const int keys_left = length - key;
      wait_for_all_copies();
      __syncthreads();
      if (keys_left > KEYS_IN_PASS) {
        fetcher.start(pass ^ 1, tile.text_start + key + KEYS_IN_PASS, keys_left - KEYS_IN_PASS);
      } else {
        fetch_start_of(next, pass ^ 1);
      }
      if (!has_queries) {
        continue;
      }
      if (keys_left > 48) {
        own.attend<64>(attention, passes[pass], head, key, length);
      } else if (keys_left > 32) {
        own.attend<48>(attention, passes[pass], head, key, length);
      } else if (keys_left > 16) {
        own.attend<32>(attention, passes[pass], head, key, length);
      } else {
        own.attend<16>(attention, passes[pass], head, key, length);
      }
    }
    if (has_queries) {
      own.store(attention.output + u64(tile.text_start) * u32(all_heads) + head * WIDTH, all_heads, length);
    }
    tile = next;
    next = after_next;
  }
}

#ifndef GENERAL
// The second number is how many blocks share a multiprocessor.
KERNEL(128, 6) attention_32(const Attention attention) { attend_to_tiles<32, false>(attention); }
KERNEL(128, 4) attention_64(const Attention attention) { attend_to_tiles<64, false>(attention); }
KERNEL(128, 4) attention_32_biased(const Attention attention) { attend_to_tiles<32, true>(attention); }
KERNEL(128, 3) attention_64_biased(const Attention attention) { attend_to_tiles<64, true>(attention); }
#endif
