// Two phases with a grid-wide barrier between them: subtracts the mean from each value.
#include <cooperative_groups.h>

namespace cg = cooperative_groups;

extern "C" __global__ void center(float* values, float* total, int count) {
    cg::grid_group grid = cg::this_grid();
    for (int i = grid.thread_rank(); i < count; i += grid.size()) atomicAdd(total, values[i]);
    grid.sync();
    for (int i = grid.thread_rank(); i < count; i += grid.size()) values[i] -= *total / count;
}
