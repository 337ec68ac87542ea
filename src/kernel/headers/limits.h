// <limits>, as far as kernels use it.
#pragma once
#include <cuda/std/limits>

namespace std {
using ::cuda::std::numeric_limits;
}
