// The first kernel of a pack. It reads the tokens from the host's memory, and gives each the sum of its rows in the
// three tables, normed. One more block counts the pack, and lists attention's tiles.
#pragma once

#include "stored.cuh"

struct alignas(8) Token {
  u32 id;
  u16 position;
  u8 kind;
  u8 is_pooled;
};

struct Embed {
  const Token* host_tokens;
  const int* host_offsets;
  const Stored* words;
  const Stored* positions;
  const Stored* kinds;
  // Both are null if the norm's weight and bias are left to the rows' readers, as in Note [Deferred norms].
  const float* norm_weight;
  const float* norm_bias;
  Stored* output;
  u8* is_pooled;
  int* offsets;
  Counts* counts;
  Tile* tiles;
  // With the spare ones, which are token 0 and empty texts.
  int rows;
  int slots;
  int width;
  int tile_queries;
  int rows_in_block;
  float epsilon;
};

constexpr int EMBED_WARPS = 8, EMBED_MOST_ROWS = 32;

// Tiles of long texts come first, so that attention does not end with one of them running alone.
INLINE void list_tiles(const Embed& embed) {
  constexpr int CLASSES = 32;
  __shared__ int next_in_class[CLASSES];
  __shared__ int texts;
  const auto class_of = [](int length) { return CLASSES - 1 - min((length - 1) / 16, CLASSES - 1); };

  if (threadIdx.x < CLASSES) {
    next_in_class[threadIdx.x] = 0;
  }
  if (threadIdx.x == 0) {
    texts = 0;
  }
  for (int slot = threadIdx.x; slot <= embed.slots; slot += blockDim.x) {
    embed.offsets[slot] = embed.host_offsets[slot];
  }
  __syncthreads();

  for (int slot = threadIdx.x; slot < embed.slots; slot += blockDim.x) {
    const int length = embed.offsets[slot + 1] - embed.offsets[slot];
    if (length == 0) {
      continue;
    }
    atomicAdd(&texts, 1);
    atomicAdd(&next_in_class[class_of(length)], divide_up(length, embed.tile_queries));
  }
  __syncthreads();

  if (threadIdx.x == 0) {
    int tiles = 0;
#pragma unroll
    for (int index = 0; index < CLASSES; ++index) {
      const int in_class = next_in_class[index];
      next_in_class[index] = tiles;
      tiles += in_class;
    }
    *embed.counts = {embed.offsets[embed.slots], texts, tiles};
  }
  __syncthreads();

  for (int slot = threadIdx.x; slot < texts; slot += blockDim.x) {
    const int start = embed.offsets[slot], length = embed.offsets[slot + 1] - start;
    int place = atomicAdd(&next_in_class[class_of(length)], divide_up(length, embed.tile_queries));
    for (int query = 0; query < length; query += embed.tile_queries) {
      embed.tiles[place++] = {start, length, query};
    }
  }
}

// Copies the block's tokens to shared memory, so that one read across the bus serves it all. It returns their count.
INLINE int fetch_tokens(const Embed& embed, int first_row, Token* tokens) {
  const int rows = min(embed.rows_in_block, embed.rows - first_row);
  if (threadIdx.x < rows) {
    const Token token = embed.host_tokens[first_row + threadIdx.x];
    tokens[threadIdx.x] = token;
    embed.is_pooled[first_row + threadIdx.x] = token.is_pooled;
  }
  __syncthreads();
  return rows;
}

INLINE Eight sum_of_tables(const Embed& embed, Token token, int column) {
  const int count = embed.width - column;
  Eight sum = load_eight(embed.words + u64(token.id) * embed.width + column, count);
  const Eight position = load_eight(embed.positions + token.position * embed.width + column, count);
  const Eight kind = embed.kinds ? load_eight(embed.kinds + token.kind * embed.width + column, count) : Eight{};
#pragma unroll
  for (int index = 0; index < 8; ++index) {
    sum[index] = sum[index] + kind[index] + position[index];
  }
  return sum;
}

// A warp has a row. It reads the tables three times, of which the last two are from the cache.
INLINE void embed_row(const Embed& embed, Token token, int row) {
  float sum = 0.f;
#pragma unroll 2
  for (int column = 8 * lane_index(); column < embed.width; column += 256) {
    const Eight x = sum_of_tables(embed, token, column);
#pragma unroll
    for (int index = 0; index < 8; ++index) {
      sum += x[index];
    }
  }
  const float mean = sum_across<32>(sum) / embed.width;

  float squares = 0.f;
  for (int column = 8 * lane_index(); column < embed.width; column += 256) {
    const Eight x = sum_of_tables(embed, token, column);
#pragma unroll
    for (int index = 0; index < 8; ++index) {
      if (column + index < embed.width) {
        squares += (x[index] - mean) * (x[index] - mean);
      }
    }
  }
  const float scale = rsqrtf(sum_across<32>(squares) / embed.width + embed.epsilon);

  for (int column = 8 * lane_index(); column < embed.width; column += 256) {
    Eight x = sum_of_tables(embed, token, column);
#pragma unroll
    for (int index = 0; index < 8; ++index) {
      x[index] = (x[index] - mean) * scale;
      if (embed.norm_weight && column + index < embed.width) {
        x[index] = x[index] * embed.norm_weight[column + index] + embed.norm_bias[column + index];
      }
    }
    store_eight(embed.output + u64(row) * embed.width + column, x, embed.width - column);
  }
}

#ifndef GENERAL
KERNEL(32 * EMBED_WARPS) embed(const Embed embed) {
  if (blockIdx.x == 0) {
    return list_tiles(embed);
  }

  __shared__ Token tokens[EMBED_MOST_ROWS];
  const int first_row = (blockIdx.x - 1) * embed.rows_in_block, rows = fetch_tokens(embed, first_row, tokens);
  for (int row = threadIdx.x / 32; row < rows; row += EMBED_WARPS) {
    embed_row(embed, tokens[row], first_row + row);
  }
}
#endif
