// Multiplies complex numbers by one that is passed by value.
#include <cuComplex.h>

__global__ void scale(cuFloatComplex* values, cuFloatComplex factor) {
    values[threadIdx.x] = cuCmulf(values[threadIdx.x], factor);
}
