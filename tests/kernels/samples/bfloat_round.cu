// Rounds floats to bfloat16, and back.
#include <cuda_bf16.h>

extern "C" __global__ void roundTrip(float* values) {
    values[threadIdx.x] = __bfloat162float(__float2bfloat16(values[threadIdx.x]));
}
