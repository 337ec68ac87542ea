// y = a * x + y, on pairs of halves.
#include <cuda_fp16.h>

__global__ void axpy(float a, const __half2* x, __half2* y, size_t pairs) {
    size_t index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < pairs) y[index] = __hfma2(__float2half2_rn(a), x[index], y[index]);
}
