// The product on Hopper.
//
// Each block stays on its multiprocessor, and goes through tiles. One thread copies both sides into a ring of stages,
// each 64 deep. Two groups of four warps take the tiles in turn, so that one finishes its sums while the other
// multiplies.
#pragma once

#include "epilogue.cuh"
#include "hopper.cuh"

struct HopperProduct {
  // Their boxes have a tile's rows, and its columns.
  TensorMap input, weight;
  Product product;
};

template <Ending ENDING, int ROWS, int COLUMNS, int STAGES>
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
    tiles = divide_up(product.counts->rows, ROWS) * across;
    steps = product.inputs / 64;
  }

  INLINE int first_row(int tile) const { return tile / across * ROWS; }
  INLINE int first_column(int tile) const { return tile % across * COLUMNS; }

  INLINE void copy_weights(int tile, int step, u32 use) const {
    ring.begin_filling(use);
    start_box_copy(ring.stage(use) + INPUT_BYTES, arguments.weight, first_column(tile), 64 * step, ring.filled(use));
  }

  INLINE void copy() const {
    // The first weights can come while the last kernel is still running.
    const int early = min(steps, STAGES);
    prefetch(arguments.input);
    for (int step = 0; step < early; ++step) {
      copy_weights(blockIdx.x, step, step);
    }
    wait_for_earlier_kernels();

    u32 use = 0;
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      for (int step = 0; step < steps; ++step, ++use) {
        if (use >= early) {
          copy_weights(tile, step, use);
        }
        start_box_copy(ring.stage(use), arguments.input, first_row(tile), 64 * step, ring.filled(use));
      }
    }
  }

  INLINE void multiply(int group, int warp_in_group) const {
    wait_for_earlier_kernels();
    for (int turn = group; blockIdx.x + turn * gridDim.x < tiles; turn += 2) {
      const int tile = blockIdx.x + turn * gridDim.x;
      Sums<ENDING, SLABS, 64, COLUMNS> sums(product, first_row(tile) + 16 * warp_in_group, first_column(tile));
      sums.start();
#pragma unroll
      for (auto& slab : sums.values) {
        pin(slab);
      }

      if (turn > 0) {
        wait_for_turn(group);
      }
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
            wgmma(sums.values[slab], boxes.operand(64 * slab, part), boxes.operand(ROWS, part), true);
          }
        }
        end_group_of_products();
        wait_for_products<1>();
        if (step > 0) {
          ring.release(use - 1);
        }
      }
      if (tile + gridDim.x < tiles) {
        pass_turn_from(group);
      }
      wait_for_products<0>();
      ring.release(use - 1);
#pragma unroll
      for (auto& slab : sums.values) {
        pin(slab);
      }
      sums.finish();
    }
  }

  INLINE void run() const {
    if (blockIdx.x >= tiles) {
      return;
    }
    if (threadIdx.x == 0) {
      ring.init(4);
    }
    __syncthreads();
    const int warp = warp_index();
    if (warp >= 8) {
      if (IS_LARGE) {
        shrink_registers<40>();
      }
      if (warp == 8 && is_elected()) {
        copy();
      }
    } else {
      if (IS_LARGE) {
        grow_registers<232>();
      }
      multiply(warp / 4, warp % 4);
    }
  }
};

#define TILED_PRODUCT(name, ENDING, ROWS, COLUMNS, STAGES, THREADS, BLOCKS)       \
  KERNEL(THREADS, BLOCKS) name(const __grid_constant__ HopperProduct arguments) { \
    TiledProduct<Ending::ENDING, ROWS, COLUMNS, STAGES>(arguments).run();         \
  }
#ifdef GENERAL
#define TILED_PRODUCTS(name, ...) TILED_PRODUCT(name##_gated, GATED, __VA_ARGS__)
#else
#define TILED_PRODUCTS(name, ...)                           \
  TILED_PRODUCT(name##_plain, PLAIN, __VA_ARGS__)           \
  TILED_PRODUCT(name##_activation, ACTIVATION, __VA_ARGS__) \
  TILED_PRODUCT(name##_residual, RESIDUAL, __VA_ARGS__)
#endif

// The tile's rows and columns and the stages, then a block's threads, and how many blocks share a multiprocessor.
TILED_PRODUCTS(hopper_64x64, 64, 64, 6, 288, 2)
TILED_PRODUCTS(hopper_64x128, 64, 128, 8, 384, 1)
TILED_PRODUCTS(hopper_128x128, 128, 128, 6, 384, 1)
TILED_PRODUCTS(hopper_128x192, 128, 192, 5, 384, 1)
