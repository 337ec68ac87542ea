// The product on Hopper.
//
// Each block stays on its multiprocessor, and goes through tiles. One thread copies both sides into a ring of stages,
// each 64 deep. Two groups of four warps take the tiles in turn, so that one finishes its sums while the other
// multiplies. In a cluster of two, the blocks have the same columns, and each fetches half of the weights for both.
#pragma once

#include "epilogue.cuh"
#include "hopper.cuh"

struct HopperProduct {
  // Their boxes have a tile's rows, and a block's share of its columns.
  TensorMap input, weight;
  Product product;
};

template <Ending ENDING, int ROWS, int COLUMNS, int STAGES, int CLUSTER>
struct TiledProduct {
  static constexpr int INPUT_BYTES = 128 * ROWS, STAGE_BYTES = 128 * (ROWS + COLUMNS), SLABS = ROWS / 64;
  // Small tiles need few registers, and two of their blocks share a multiprocessor.
  static constexpr bool IS_LARGE = ROWS * COLUMNS > 64 * 64;

  const HopperProduct& arguments;
  const Product& product;
  Ring<STAGES, STAGE_BYTES> ring;
  int across, tiles, steps;

  INLINE explicit TiledProduct(const HopperProduct& arguments) : arguments(arguments), product(arguments.product) {
    ring = {aligned_shared_memory(), aligned_shared_memory() + STAGES * STAGE_BYTES};
    across = product.outputs / COLUMNS;
    tiles = divide_up(product.counts->rows, CLUSTER * ROWS) * CLUSTER * across;
    steps = product.inputs / 64;
  }

  INLINE int first_row(int tile) const { return (tile / CLUSTER / across * CLUSTER + tile % CLUSTER) * ROWS; }
  INLINE int first_column(int tile) const { return tile / CLUSTER % across * COLUMNS; }

  INLINE void copy_weights(int tile, int step, u32 use) const {
    ring.begin_filling(use);
    const int own = tile % CLUSTER * (COLUMNS / CLUSTER);
    const u32 to = ring.stage(use) + INPUT_BYTES + 128 * own;
    if (CLUSTER == 1) {
      start_box_copy(to, arguments.weight, first_column(tile), 64 * step, ring.filled(use));
    } else {
      start_box_copy_to_pair(to, arguments.weight, first_column(tile) + own, 64 * step, ring.filled(use));
    }
  }

  INLINE void copy() const {
    // The first weights can come while the last kernel is still running.
    const int early = min(steps, STAGES);
    prefetch(arguments.input);
    for (int step = 0; step < early; ++step) copy_weights(blockIdx.x, step, step);
    wait_for_earlier_kernels();

    u32 use = 0;
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      for (int step = 0; step < steps; ++step, ++use) {
        if (use >= early) copy_weights(tile, step, use);
        start_box_copy(ring.stage(use), arguments.input, first_row(tile), 64 * step, ring.filled(use));
      }
    }
  }

  INLINE void release(u32 use) const {
    if (CLUSTER == 1 && lane_index() == 0) ring.drained(use).arrive();
    if (CLUSTER > 1 && lane_index() < CLUSTER) ring.drained(use).arrive_in(lane_index());
  }

  INLINE void multiply(int group, int warp_in_group) const {
    wait_for_earlier_kernels();
    for (int turn = group; blockIdx.x + turn * gridDim.x < tiles; turn += 2) {
      const int tile = blockIdx.x + turn * gridDim.x;
      Slab<ENDING, COLUMNS> slabs[SLABS];
#pragma unroll
      for (int slab = 0; slab < SLABS; ++slab) {
        slabs[slab].begin(product, first_row(tile) + 64 * slab + 16 * warp_in_group, first_column(tile));
      }

      float sums[SLABS][COLUMNS / 2] = {};
#pragma unroll
      for (auto& slab_sums : sums) pin(slab_sums);
      if (turn > 0) wait_for_turn(group);
      u32 use = turn * steps;
#pragma unroll 1
      for (int step = 0; step < steps; ++step, ++use) {
        ring.wait_until_filled(use);
        const Boxes boxes(ring.stage(use));
        begin_products();
#pragma unroll
        for (int part = 0; part < 4; ++part) {
#pragma unroll
          for (int slab = 0; slab < SLABS; ++slab) {
            wgmma(sums[slab], boxes.operand(64 * slab, part), boxes.operand(ROWS, part), true);
          }
        }
        end_group_of_products();
        wait_for_products<1>();
        if (step > 0) release(use - 1);
      }
      if (tile + gridDim.x < tiles) pass_turn_from(group);
      wait_for_products<0>();
      release(use - 1);
#pragma unroll
      for (auto& slab_sums : sums) pin(slab_sums);
      finish_slabs(product, slabs, sums);
    }
  }

  INLINE void run() const {
    if (blockIdx.x >= tiles) return;
    if (threadIdx.x == 0) ring.init(4 * CLUSTER);
    if (CLUSTER == 1) {
      __syncthreads();
    } else {
      synchronize_cluster();
    }
    const int warp = warp_index();
    if (warp >= 8) {
      if (IS_LARGE) shrink_registers<40>();
      if (warp == 8 && is_elected()) copy();
      // The other block may still arrive at this one's barriers.
      if (CLUSTER > 1) synchronize_cluster();
    } else {
      if (IS_LARGE) grow_registers<232>();
      multiply(warp / 4, warp % 4);
      if (CLUSTER > 1) synchronize_cluster();
    }
  }
};

#define TILED_PRODUCT(name, ENDING, ROWS, COLUMNS, STAGES, CLUSTER, ...)           \
  KERNEL(__VA_ARGS__) CLUSTER_OF_##CLUSTER name(const __grid_constant__ HopperProduct arguments) { \
    TiledProduct<Ending::ENDING, ROWS, COLUMNS, STAGES, CLUSTER>(arguments).run(); \
  }
#define CLUSTER_OF_1
#define CLUSTER_OF_2 __cluster_dims__(2, 1, 1)
#define TILED_PRODUCTS(name, ...)                         \
  TILED_PRODUCT(name##_plain, PLAIN, __VA_ARGS__)           \
  TILED_PRODUCT(name##_activation, ACTIVATION, __VA_ARGS__) \
  TILED_PRODUCT(name##_residual, RESIDUAL, __VA_ARGS__)

// The tile's rows and columns, the stages and the cluster, then a block's threads and how many share a multiprocessor.
TILED_PRODUCTS(hopper_64x64, 64, 64, 6, 1, 288, 2)
TILED_PRODUCTS(hopper_64x128, 64, 128, 8, 1, 384, 1)
TILED_PRODUCTS(hopper_128x128, 128, 128, 6, 1, 384, 1)
#ifdef TUNE
TILED_PRODUCTS(hopper_64x192, 64, 192, 6, 1, 384, 1)
TILED_PRODUCTS(hopper_64x256, 64, 256, 5, 1, 384, 1)
TILED_PRODUCTS(hopper_128x128_pair, 128, 128, 6, 2, 384, 1)
TILED_PRODUCTS(hopper_64x256_pair, 64, 256, 5, 2, 384, 1)
#endif
