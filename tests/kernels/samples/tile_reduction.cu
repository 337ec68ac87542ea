// A sum with cooperative groups: each tile of 32 threads reduces, and its leader adds to the total.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

namespace cg = cooperative_groups;

__global__ void sumTiles(const int* values, int* total, int count) {
    cg::thread_block_tile<32> tile = cg::tiled_partition<32>(cg::this_thread_block());
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    int sum = cg::reduce(tile, index < count ? values[index] : 0, cg::plus<int>());
    if (tile.thread_rank() == 0) atomicAdd(total, sum);
}
