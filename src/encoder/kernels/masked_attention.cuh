// Attention in half precision for the general layer: with a window or a causal mask, shared key heads, and wide heads.
//
// As in attention.cuh, a block has one head and 64 queries, 16 for each warp. Only the keys that some of those queries
// see pass through shared memory, and a warp skips the passes that none of its own see.
#pragma once

#include "attention.cuh"

template <int WIDTH>
struct MaskedQueries : Queries<WIDTH, false> {
  // With 64, the widest heads would need more registers than there are, and more shared memory than most GPUs have.
  static constexpr int PASS_KEYS = WIDTH == 256 ? 32 : 64;
  using Pass = KeysAndValues<WIDTH, PASS_KEYS>;
  const MaskedAttention& masked;
  int first_query, length;

  // `text` is the head's part of the text's first row.
  INLINE MaskedQueries(const MaskedAttention& masked, const Stored* text, u32 stride, int first_query, int length)
      : masked(masked), first_query(first_query), length(length) {
    // A query may see no key of its first pass, and the difference of two infinities is NaN.
    this->highest[0] = this->highest[1] = -1e30f;
    this->upper_query = first_query + fragment_row();
    const Stored* upper_row = text + u64(min(this->upper_query, length - 1)) * stride + fragment_column();
    const Stored* lower_row = text + u64(min(this->upper_query + 8, length - 1)) * stride + fragment_column();
#pragma unroll
    for (int group = 0; group < WIDTH / 32; ++group) {
      const uint4 upper = load_packed(upper_row + 32 * group), lower = load_packed(lower_row + 32 * group);
      this->queries[2 * group] = {upper.x, lower.x, upper.y, lower.y};
      this->queries[2 * group + 1] = {upper.z, lower.z, upper.w, lower.w};
    }
  }

  // The keys that a query sees are those from the first of these, up to but not including the second.
  INLINE int start_for(int query) const { return query - masked.before; }
  INLINE int end_for(int query) const { return min(length, query + masked.after + 1); }

  template <int KEYS>
  INLINE void attend_to_first(const Pass& pass, int first_key) {
    float scores[KEYS / 2] = {};
    this->template score<KEYS>(pass, scores);
    const bool all_see_all = first_key >= start_for(first_query + 15) && first_key + KEYS <= end_for(first_query);
    if (!all_see_all) {
#pragma unroll
      for (int index = 0; index < KEYS / 2; ++index) {
        const int key = first_key + 2 * (lane_index() % 4) + index / 4 * 8 + index % 2;
        const int query = this->upper_query + index / 2 % 2 * 8;
        if (key < start_for(query) || key >= end_for(query)) {
          scores[index] = NEGATIVE_INFINITY;
        }
      }
    }
    this->template weigh<KEYS>(scores, LOG2_E * masked.attention.scale);
    this->template add_values<KEYS>(pass, scores, lane_index());
  }

  INLINE void attend_to(const Pass& pass, int first_key) {
    const int keys_left = end_for(first_query + 15) - first_key;
    if (first_query >= length || keys_left <= 0 || first_key + PASS_KEYS <= start_for(first_query)) {
      return;
    }
    if (PASS_KEYS > 32 && keys_left > 32) {
      attend_to_first<PASS_KEYS>(pass, first_key);
    } else {
      attend_to_first<32>(pass, first_key);
    }
  }
};

// The block copies a pass together. Keys from `end` on are zeros, and not a neighbour's, whose NaN would spread.
template <int WIDTH, int KEYS>
INLINE void start_pass(KeysAndValues<WIDTH, KEYS>& pass, const Stored* keys, int key_width, u32 stride, int first_key,
                       int end) {
  constexpr int CHUNKS = WIDTH / 8, KEYS_AT_ONCE = 32 * ATTENTION_WARPS / CHUNKS;
  const int column = 8 * (threadIdx.x % CHUNKS);
#pragma unroll
  for (int step = 0; step < KEYS; step += KEYS_AT_ONCE) {
    const int line = step + threadIdx.x / CHUNKS, key = first_key + line;
    const Stored* from = keys + u64(u32(min(key, end - 1))) * stride + column;
    start_copy(shared_address(&pass.keys[line][column]), from, key < end);
    start_copy(shared_address(&pass.values[line][column]), from + key_width, key < end);
  }
}

template <int WIDTH>
INLINE void attend_within_masks(const MaskedAttention& masked) {
  using Own = MaskedQueries<WIDTH>;
  constexpr int TILE_QUERIES = 16 * ATTENTION_WARPS;
  extern __shared__ uint4 shared[];
  auto* passes = reinterpret_cast<typename Own::Pass*>(shared);
  const Attention& attention = masked.attention;
  wait_for_earlier_kernels();
  const int head = blockIdx.x % attention.heads, index = blockIdx.x / attention.heads;
  if (index >= attention.counts->tiles) {
    return;
  }
  const Tile tile = attention.tiles[index];
  const int length = tile.text_length, width = attention.heads * WIDTH, key_width = masked.key_heads * WIDTH;
  const u32 stride = width + 2 * key_width;
  const Stored* text = attention.input + u64(tile.text_start) * stride;
  const Stored* keys = text + width + head / (attention.heads / masked.key_heads) * WIDTH;

  // Under a causal mask a text's last queries have the most work, so its tiles are taken from its end.
  const int first_query = (length - 1) / TILE_QUERIES * TILE_QUERIES - tile.first_query;
  const int start = max(0, first_query - masked.before), end = min(length, first_query + TILE_QUERIES + masked.after);
  start_pass(passes[0], keys, key_width, stride, start, end);

  // A short text leaves some warps idle. Each warp has its own scheduler, so they must not always be the same ones.
  const int own_first_query = first_query + 16 * ((warp_index() + blockIdx.x) % ATTENTION_WARPS);
  Own own(masked, text + head * WIDTH, stride, own_first_query, length);
  for (int key = start, pass = 0; key < end; key += Own::PASS_KEYS, pass ^= 1) {
    wait_for_all_copies();
    __syncthreads();
    if (key + Own::PASS_KEYS < end) {
      start_pass(passes[pass ^ 1], keys, key_width, stride, key + Own::PASS_KEYS, end);
    }
    own.attend_to(passes[pass], key);
  }
  own.store(attention.output + u64(tile.text_start) * width + head * WIDTH, width, length);
}

// The second number is how many blocks share a multiprocessor.
KERNEL(128, 4) masked_attention_32(const MaskedAttention masked) { attend_within_masks<32>(masked); }
KERNEL(128, 4) masked_attention_64(const MaskedAttention masked) { attend_within_masks<64>(masked); }
KERNEL(128, 3) masked_attention_128(const MaskedAttention masked) { attend_within_masks<128>(masked); }
KERNEL(128, 2) masked_attention_256(const MaskedAttention masked) { attend_within_masks<256>(masked); }
