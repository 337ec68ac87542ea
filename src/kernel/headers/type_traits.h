// <type_traits>, as far as kernels use it.
#pragma once
#include <cuda/std/type_traits>

namespace std {
using ::cuda::std::conditional;
using ::cuda::std::conditional_t;
using ::cuda::std::decay;
using ::cuda::std::decay_t;
using ::cuda::std::enable_if;
using ::cuda::std::enable_if_t;
using ::cuda::std::false_type;
using ::cuda::std::integral_constant;
using ::cuda::std::is_arithmetic;
using ::cuda::std::is_floating_point;
using ::cuda::std::is_integral;
using ::cuda::std::is_pointer;
using ::cuda::std::is_same;
using ::cuda::std::is_signed;
using ::cuda::std::is_unsigned;
using ::cuda::std::make_signed;
using ::cuda::std::make_unsigned;
using ::cuda::std::remove_const;
using ::cuda::std::remove_cv;
using ::cuda::std::remove_pointer;
using ::cuda::std::remove_reference;
using ::cuda::std::true_type;
#if __cplusplus >= 201703L
using ::cuda::std::is_arithmetic_v;
using ::cuda::std::is_floating_point_v;
using ::cuda::std::is_integral_v;
using ::cuda::std::is_pointer_v;
using ::cuda::std::is_same_v;
using ::cuda::std::is_signed_v;
using ::cuda::std::is_unsigned_v;
#endif
}
