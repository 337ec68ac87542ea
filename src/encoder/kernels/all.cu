// One build of the kernels. ci/build-kernels makes one for each stored type and generation of GPU, in built/.

#include "embed.cuh"
#include "float32_rows.cuh"
#include "pool.cuh"

#ifdef FLOAT32
#include "float32_attention.cuh"
#else
#include "attention.cuh"
#include "product_few_rows.cuh"
#if __CUDA_ARCH__ == 900
#include "fused_layer.cuh"
#include "product_hopper.cuh"
#else
#include "product_ampere.cuh"
#endif
#endif
