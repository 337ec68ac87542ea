// What the suites of all four languages use for C++ names, variables and grid-wide barriers.
#include <cooperative_groups.h>

__constant__ int amount = 1;
__device__ int calls;

__global__ void put(int* out) { *out = 1; }
__global__ void put(float* out) { *out = 2; }

template <class T> __global__ void width(int* out) { *out = sizeof(T); }

namespace ops {
__global__ void add(int* data) {
    data[blockIdx.x] += amount;
    atomicAdd(&calls, 1);
}
}

// Each block learns how many blocks there are.
__global__ void census(int* out) {
    if (threadIdx.x == 0) atomicAdd(out, 1);
    cooperative_groups::this_grid().sync();
    if (threadIdx.x == 0) out[1 + blockIdx.x] = out[0];
}
