// The last block to finish adds up the others' results. A counter in device memory says which that is.
__device__ unsigned int finished = 0;

__global__ void sumSquares(volatile int* partial, int* total) {
    partial[blockIdx.x] = blockIdx.x * blockIdx.x;
    __threadfence();
    if (atomicAdd(&finished, 1) == gridDim.x - 1) {
        for (unsigned int block = 0; block < gridDim.x; block++) *total += partial[block];
    }
}
