// A softmax in one warp, with the C library's headers, and libcu++ after them.
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <cuda/std/cstdint>
#include <cuda/std/limits>

static_assert(cuda::std::numeric_limits<float>::max() == FLT_MAX && sizeof(int64_t) == 8, "the two agree");

__global__ void softmax(float* values, int32_t count) {
    float value = threadIdx.x < count ? values[threadIdx.x] : -INFINITY;
    float largest = value;
    for (int step = 16; step > 0; step /= 2) largest = fmaxf(largest, __shfl_xor_sync(0xffffffff, largest, step));
    float weight = expf(value - largest), total = weight;
    for (int step = 16; step > 0; step /= 2) total += __shfl_xor_sync(0xffffffff, total, step);
    if (threadIdx.x < count) values[threadIdx.x] = weight / total;
}
