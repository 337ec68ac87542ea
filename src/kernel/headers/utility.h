// <utility>, as far as kernels use it.
#pragma once
#include <cuda/std/utility>

namespace std {
using ::cuda::std::make_pair;
using ::cuda::std::pair;
using ::cuda::std::swap;
}
