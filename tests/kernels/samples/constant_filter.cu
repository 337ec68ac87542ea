// A filter whose weights lie in constant memory, with a tile in shared memory.
#include <assert.h>

#define RADIUS 2
#define TILE 32

__constant__ float weights[2 * RADIUS + 1];

__global__ void convolve(float* out, const float* in, int count) {
    assert(blockDim.x == TILE);
    __shared__ float tile[TILE + 2 * RADIUS];
    int start = blockIdx.x * TILE;
    for (int i = threadIdx.x; i < TILE + 2 * RADIUS; i += TILE) {
        int source = start + i - RADIUS;
        tile[i] = source >= 0 && source < count ? in[source] : 0;
    }
    __syncthreads();
    float sum = 0;
#pragma unroll
    for (int k = 0; k <= 2 * RADIUS; k++) sum += weights[k] * tile[threadIdx.x + k];
    if (start + threadIdx.x < count) out[start + threadIdx.x] = sum;
}
