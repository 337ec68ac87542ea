// One build of the kernels. ci/build-kernels makes one for each stored type and generation of GPU, in built/.
//
// In half precision, what only the general layer needs is a build of its own, so that BERT's families never load it.

#ifndef GENERAL
#include "embed.cuh"
#include "float32_rows.cuh"
#include "pool.cuh"
#endif

#if defined(GENERAL) || defined(FLOAT32)
#include "add_and_norm.cuh"
#include "look_up.cuh"
#include "rotation.cuh"
#endif

#ifdef FLOAT32
#include "float32_attention.cuh"
#include "float32_gate.cuh"
#else
#ifdef GENERAL
#include "masked_attention.cuh"
#else
#include "attention.cuh"
#endif
#include "product_few_rows.cuh"
#if __CUDA_ARCH__ == 900
#ifndef GENERAL
#include "fused_layer.cuh"
#endif
#include "product_hopper.cuh"
#else
#include "product_ampere.cuh"
#endif
#endif
