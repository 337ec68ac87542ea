// The first kernel of a pack, for networks with no table of positions. It is `embed` without the norm, and its rows are
// float32 in every build.
#pragma once

#include "embed.cuh"

struct LookUp {
  // Its positions, its norm and its output are not used.
  Embed embed;
  float* output;
  float word_scale;
  int padding;
};

KERNEL(32 * EMBED_WARPS) look_up(const LookUp look_up) {
  const Embed& embed = look_up.embed;
  if (blockIdx.x == 0) {
    return list_tiles(embed);
  }

  __shared__ Token tokens[EMBED_MOST_ROWS];
  const int first_row = (blockIdx.x - 1) * embed.rows_in_block, rows = fetch_tokens(embed, first_row, tokens);
  for (int row = threadIdx.x / 32; row < rows; row += EMBED_WARPS) {
    const Token token = tokens[row];
    for (int column = 8 * lane_index(); column < embed.width; column += 256) {
      const int count = embed.width - column;
      Eight x = load_eight(embed.words + u64(token.id) * embed.width + column, count);
      const Eight kind = embed.kinds ? load_eight(embed.kinds + token.kind * embed.width + column, count) : Eight{};
#pragma unroll
      for (int index = 0; index < 8; ++index) {
        x[index] = x[index] * look_up.word_scale + kind[index];
      }
      store_floats(look_up.output + u64(first_row + row) * embed.width + column, x, count);
    }
  }
}
