// All that lies between one layer's attention and the next one's, in one kernel, for networks 384 wide on Hopper:
//
//   x = norm(x + attended * output^T)
//   x = norm(x + activation(x * up^T) * down^T)
//   the next layer's queries, keys and values
//
// At this width the separate products spend as long on memory as on sums. Here a block keeps 128 whole rows to itself,
// and only the weights pass through it. Two groups of four warps have 64 rows each: the running sums in registers,
// and the next product's left side in shared memory. The feed-forward goes 64 of its columns at a time, which pass
// from one product to the next in registers. Norms' weights and biases are folded as in Note [Deferred norms].
#pragma once

#include "epilogue.cuh"
#include "hopper.cuh"

struct FusedLayer {
  // Boxes of 64 rows.
  TensorMap attended;
  // The same. Unlike other weights its rows are in plain order, so that its sums are in `down`'s.
  TensorMap up;
  // Boxes of 192 rows.
  TensorMap output, down, next_attention;
  const Counts* counts;
  // Read as the residual, and written with the result. Both have mean 0 and variance 1.
  Stored* x;
  // Null in the last layer.
  Stored* next_attention_input;
  const float *output_bias, *output_residual_weight;
  const float* up_bias;
  const float *down_bias, *down_residual_weight;
  const float* next_attention_bias;
  // A multiple of 64, up to 1,536.
  int inner_width;
  float attention_epsilon, output_epsilon;
  Curve activation;
};

namespace fused {

constexpr int WIDTH = 384, BOXES = WIDTH / 64, BOX_BYTES = 64 * 128, ROWS_BYTES = BOXES * BOX_BYTES;
constexpr int STAGES = 5, STAGE_BYTES = 3 * BOX_BYTES, WIDEST_INNER = 1536;

struct Memory {
  u32 start = aligned_shared_memory();

  INLINE u32 rows(int group) const { return start + group * ROWS_BYTES; }
  // These terms are here, since no registers are left with which to wait for global memory.
  INLINE u32 up_bias() const { return rows(2) + STAGES * STAGE_BYTES; }
  INLINE u32 down_bias() const { return up_bias() + 4 * WIDEST_INNER; }
  INLINE u32 down_residual_weight() const { return down_bias() + 4 * WIDTH; }
  INLINE u32 output_residual_weight() const { return down_residual_weight() + 4 * WIDTH; }
  INLINE Barrier terms_filled() const { return {output_residual_weight() + 4 * WIDTH}; }
  INLINE Barrier rows_filled(int group) const { return {terms_filled().address + 8 + 8 * group}; }
  INLINE Ring<STAGES, STAGE_BYTES> ring() const { return {rows(2), rows_filled(2).address}; }
};

INLINE uint4 load_shared(u32 address) {
  uint4 x;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w) : "r"(address));
  return x;
}

INLINE Eight load_shared_terms(u32 address) {
  Eight x;
  asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%8]; ld.shared.v4.f32 {%4, %5, %6, %7}, [%8 + 16];"
               : "=f"(x[0]), "=f"(x[1]), "=f"(x[2]), "=f"(x[3]), "=f"(x[4]), "=f"(x[5]), "=f"(x[6]), "=f"(x[7])
               : "r"(address));
  return x;
}

INLINE void fetch_terms(const FusedLayer& layer, Memory memory) {
  const Barrier filled = memory.terms_filled();
  filled.arrive_and_expect(4 * (layer.inner_width + 3 * WIDTH));
  start_bulk_copy(memory.up_bias(), layer.up_bias, 4 * layer.inner_width, filled);
  start_bulk_copy(memory.down_bias(), layer.down_bias, 4 * WIDTH, filled);
  start_bulk_copy(memory.down_residual_weight(), layer.down_residual_weight, 4 * WIDTH, filled);
  start_bulk_copy(memory.output_residual_weight(), layer.output_residual_weight, 4 * WIDTH, filled);
}

INLINE void fetch_rows(const FusedLayer& layer, Memory memory) {
  for (int group = 0; group < 2; ++group) {
    const Barrier filled = memory.rows_filled(group);
    filled.arrive_and_expect(ROWS_BYTES);
    for (int box = 0; box < BOXES; ++box) {
      start_box_copy(memory.rows(group) + box * BOX_BYTES, layer.attended, 128 * blockIdx.x + 64 * group, 64 * box,
                     filled);
    }
  }
}

// Starts to copy half of the weights for a turn, once their stage is free.
INLINE void fetch_weights(const FusedLayer& layer, Memory memory, int turn, int half) {
  constexpr int OUTPUT_TURNS = BOXES, NEXT_ATTENTION_TURNS = 3 * BOXES;
  const int feed_forward_turn = turn - OUTPUT_TURNS, next_attention_turn = feed_forward_turn - layer.inner_width / 32;
  if (next_attention_turn >= (layer.next_attention_input ? NEXT_ATTENTION_TURNS : 0)) {
    return;
  }

  const auto ring = memory.ring();
  const u32 use = 2 * turn + half, to = ring.stage(use);
  const Barrier filled = ring.filled(use);
  const int inner = feed_forward_turn / 2 * 64;
  ring.begin_filling(use);
  if (feed_forward_turn < 0) {
    start_box_copy(to, layer.output, 192 * half, 64 * turn, filled);
  } else if (next_attention_turn >= 0) {
    start_box_copy(to, layer.next_attention, next_attention_turn / 3 * 192, next_attention_turn % 3 * 128 + 64 * half,
                   filled);
  } else if (feed_forward_turn % 2 == 1) {
    start_box_copy(to, layer.down, 192 * half, inner, filled);
  } else {
#pragma unroll
    for (int box = 0; box < 3; ++box) {
      start_box_copy(to + box * BOX_BYTES, layer.up, inner, 192 * half + 64 * box, filled);
    }
  }
}

// Four warps and their 64 rows.
struct Group {
  const FusedLayer& layer;
  Memory memory;
  int warp, group;
  int turn = 0;
  // The left and the right half of the rows.
  float x[2][96];

  INLINE Group(const FusedLayer& layer, int warp) : layer(layer), warp(warp), group(warp / 4) {}

  INLINE int row_in_group(int half) const { return warp % 4 * 16 + fragment_row() + 8 * half; }
  INLINE u64 row(int half) const { return 128 * blockIdx.x + 64 * group + row_in_group(half); }
  INLINE float* sums_at(int column) { return x[column / 192] + column % 192 / 2; }
  INLINE u64 left_side(int box, int step) const { return Boxes(memory.rows(group)).operand(64 * box, step); }

  // Where the lane's eight of 32 columns are in the left side, whose rows are swizzled.
  INLINE u32 left_side_at(int half, int column) const {
    const int chunk = column % 64 / 8 + lane_index() % 4;
    return memory.rows(group) + column / 64 * BOX_BYTES + 128 * row_in_group(half) + 16 * (chunk ^ fragment_row());
  }

  // Waits for this group's turn, and has `multiply` start its products on each of the next two stages.
  //
  // The sums leave no registers for warps that only copy. So while the second group waits for its last products, two
  // of its warps ask for the weights of the turn after next, whose stages have just come free.
  template <typename Multiply>
  INLINE void take_turn(Multiply multiply) {
    const auto ring = memory.ring();
    wait_for_turn(group);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      ring.wait_until_filled(2 * turn + half);
      begin_products();
      multiply(half, Boxes(ring.stage(2 * turn + half)));
      end_group_of_products();
    }
    pass_turn_from(group);
    wait_for_products<1>();
    ring.release(2 * turn);
    if (warp >= 6 && is_elected()) {
      fetch_weights(layer, memory, turn + 2, warp - 6);
    }
    wait_for_products<0>();
    ring.release(2 * turn + 1);
    ++turn;
  }

  INLINE Stored* residual_at(int half, int column) const {
    return layer.x + row(half) * WIDTH + column + fragment_column();
  }

  // Each lane fetches its own part of a box of the residual, in place of attended rows that have been used.
  INLINE void fetch_residual(int box) const {
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      const int half = part % 2, column = 32 * (part / 2);
      start_copy(left_side_at(half, column) + box * BOX_BYTES, residual_at(half, 64 * box + column));
    }
  }

  // Adds the left side, times the weights at this address, to the sums.
  INLINE void add_left_side(u32 weights) {
#pragma unroll
    for (int column = 0; column < WIDTH; column += 32) {
      const Eight factors = load_shared_terms(weights + 4 * (column + fragment_column()));
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Eight residual = widen(load_shared(left_side_at(half, column)));
        Eight own = eight_of(sums_at(column), half);
#pragma unroll
        for (int index = 0; index < 8; ++index) {
          own[index] += residual[index] * factors[index];
        }
        set_eight(sums_at(column), half, own);
      }
    }
  }

  INLINE void start_sums(int column, const Eight& biases) {
    set_eight(sums_at(column), 0, biases);
    set_eight(sums_at(column), 1, biases);
  }

  INLINE void project_attended() {
#pragma unroll
    for (int column = 0; column < WIDTH; column += 32) {
      start_sums(column, load_terms(layer.output_bias + column + fragment_column()));
    }
    pin(x[0]);
    pin(x[1]);
    memory.rows_filled(group).wait(0);
#pragma unroll 1
    for (int box = 0; box < BOXES; ++box) {
      take_turn([&](int half, Boxes weights) {
#pragma unroll
        for (int step = 0; step < 4; ++step) wgmma(x[half], left_side(box, step), weights.operand(0, step), true);
      });
      synchronize();
      fetch_residual(box);
    }
    pin(x[0]);
    pin(x[1]);
    memory.terms_filled().wait(0);
    wait_for_all_copies();
    add_left_side(memory.output_residual_weight());
  }

  // Gives the rows mean 0 and variance 1, and makes them the left side.
  template <bool IS_RESULT>
  INLINE void normalize(float epsilon) {
    RowNorm norms[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float sum[2] = {}, squares[2] = {};
#pragma unroll
      for (int column = 0; column < WIDTH; column += 32) {
        const Eight own = eight_of(sums_at(column), half);
#pragma unroll
        for (int index = 0; index < 8; ++index) {
          sum[index % 2] += own[index];
          squares[index % 2] += own[index] * own[index];
        }
      }
      norms[half] =
          row_norm_from(sum_across<4>(sum[0] + sum[1]), sum_across<4>(squares[0] + squares[1]), 1.f / WIDTH, epsilon);
    }

    synchronize();
#pragma unroll
    for (int column = 0; column < WIDTH; column += 32) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Eight normed = eight_of(sums_at(column), half);
#pragma unroll
        for (int index = 0; index < 8; ++index) {
          normed[index] = norms[half](normed[index]);
        }
        const u32 to = left_side_at(half, column);
        const uint4 packed = narrow(normed);
        asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(packed.x), "r"(packed.y), "r"(packed.z),
                     "r"(packed.w));
        if (IS_RESULT) {
          store_packed(residual_at(half, column), packed);
        }
      }
    }
    // The tensor cores read shared memory by another path than these stores took.
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    synchronize();
  }

  INLINE void synchronize() const { asm volatile("bar.sync %0, 128;" ::"r"(3 + group) : "memory"); }

  INLINE void add_feed_forward() {
#pragma unroll
    for (int column = 0; column < WIDTH; column += 32) {
      start_sums(column, load_shared_terms(memory.down_bias() + 4 * (column + fragment_column())));
    }
    add_left_side(memory.down_residual_weight());
    pin(x[0]);
    pin(x[1]);
#pragma unroll 1
    for (int first = 0; first < layer.inner_width; first += 64) {
      float inner[32];
#pragma unroll
      for (int index = 0; index < 32; index += 4) {
        const u32 bias = memory.up_bias() + 4 * (first + 2 * index + 2 * (lane_index() % 4));
        asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];" : "=f"(inner[index]), "=f"(inner[index + 1]) : "r"(bias));
        inner[index + 2] = inner[index];
        inner[index + 3] = inner[index + 1];
      }
      pin(inner);
      take_turn([&](int half, Boxes weights) {
#pragma unroll
        for (int box = 0; box < 3; ++box) {
#pragma unroll
          for (int step = 0; step < 4; ++step) {
            wgmma(inner, left_side(3 * half + box, step), weights.operand(64 * box, step), true);
          }
        }
      });
      pin(inner);

      uint4 activated[4];
#pragma unroll
      for (int step = 0; step < 4; ++step) {
#pragma unroll
        for (int index = 8 * step; index < 8 * step + 8; ++index) {
          inner[index] = layer.activation(inner[index]);
        }
        activated[step] = as_left_side(inner + 8 * step);
        // Or the compiler would put the work off until the turn has begun.
        asm volatile(""
                     : "+r"(activated[step].x), "+r"(activated[step].y), "+r"(activated[step].z),
                       "+r"(activated[step].w));
      }
      take_turn([&](int half, Boxes weights) {
#pragma unroll
        for (int step = 0; step < 4; ++step) wgmma(x[half], activated[step], weights.operand(0, step), true);
      });
    }
    pin(x[0]);
    pin(x[1]);
  }

  // It goes 192 columns at a time. Their stores are spread over the next three turns, since all at once would stall.
  INLINE void project_for_next_attention() {
    constexpr int PARTS = 192 / 32;
    uint4 finished[PARTS][2];
    const auto store = [&](int first, int part) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        store_packed(layer.next_attention_input + row(half) * 3 * WIDTH + first + 32 * part + fragment_column(),
                     finished[part][half]);
      }
    };
#pragma unroll 1
    for (int first = 0; first < 3 * WIDTH; first += 192) {
      Eight biases[PARTS];
#pragma unroll
      for (int part = 0; part < PARTS; ++part) {
        biases[part] = load_terms(layer.next_attention_bias + first + 32 * part + fragment_column());
      }
#pragma unroll
      for (int box = 0; box < BOXES; box += 2) {
        if (first > 0) {
          store(first - 192, box);
          store(first - 192, box + 1);
        }
        take_turn([&](int half, Boxes weights) {
#pragma unroll
          for (int step = 0; step < 4; ++step)
            wgmma(x[0], left_side(box + half, step), weights.operand(0, step), box | half | step);
        });
      }
      pin(x[0]);
#pragma unroll
      for (int part = 0; part < PARTS; ++part) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          Eight values = eight_of(sums_at(32 * part), half);
#pragma unroll
          for (int index = 0; index < 8; ++index) {
            values[index] += biases[part][index];
          }
          finished[part][half] = narrow(values);
        }
      }
    }
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      store(3 * WIDTH - 192, part);
    }
  }

  INLINE void run() {
    if (group == 1) {
      pass_turn_from(group);
    }
    project_attended();
    normalize<false>(layer.attention_epsilon);
    add_feed_forward();
    normalize<true>(layer.output_epsilon);
    if (layer.next_attention_input) {
      project_for_next_attention();
    }
    // This takes up the turn that the other group passed last.
    if (group == 0) {
      wait_for_turn(group);
    }
  }
};

}  // namespace fused

KERNEL(256, 1) fused_layer(const __grid_constant__ FusedLayer layer) {
  if (128 * blockIdx.x >= layer.counts->rows) {
    return;
  }
  const int warp = warp_index();
  if (warp == 0 && is_elected()) {
    const fused::Memory memory;
    memory.rows_filled(0).init(1);
    memory.rows_filled(1).init(1);
    memory.terms_filled().init(1);
    memory.ring().init(8);
    for (int half = 0; half < 2; ++half) {
      fused::fetch_weights(layer, memory, 0, half);
    }
    wait_for_earlier_kernels();
    fused::fetch_rows(layer, memory);
    for (int half = 0; half < 2; ++half) {
      fused::fetch_weights(layer, memory, 1, half);
    }
    fused::fetch_terms(layer, memory);
  }
  wait_for_earlier_kernels();
  __syncthreads();
  fused::Group(layer, warp).run();
}
