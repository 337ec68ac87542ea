// What every kernel shares. No file here includes a header of the toolkit, so NVRTC alone compiles them.
//
// Each kernel takes one struct, of which ../gpu/arguments.rs has a twin.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

#define INLINE __device__ __forceinline__
#define KERNEL(...) extern "C" __global__ __launch_bounds__(__VA_ARGS__) void

constexpr u32 ALL_LANES = ~0u;
#define NEGATIVE_INFINITY __int_as_float(0xff800000)

// What a pack really holds. A graph serves packs of many sizes, so the kernels read this and skip the spare rows.
struct Counts {
  int rows;
  int texts;
  int tiles;
};

// The queries of one text that a block of the attention kernel takes together.
struct alignas(16) Tile {
  int text_start;
  int text_length;
  int first_query;
  int padding;
};

// Note [Overlapping kernels]: on Hopper, a small pack's next kernel starts while this one runs. Until it has called
// this function it may read only weights, and what was written two kernels or more before it, such as the counts.
INLINE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

INLINE int lane_index() { return threadIdx.x % 32; }

// The same in every lane, as the compiler can see.
INLINE int warp_index() { return __shfl_sync(ALL_LANES, threadIdx.x / 32, 0); }

INLINE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INLINE int divide_up(int count, int divisor) { return (count + divisor - 1) / divisor; }

// The sum over each run of `LANES` lanes. The whole warp must call it.
template <int LANES>
INLINE float sum_across(float value) {
#pragma unroll
  for (int distance = LANES / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(ALL_LANES, value, distance);
  }
  return value;
}

template <int LANES>
INLINE float max_across(float value) {
#pragma unroll
  for (int distance = LANES / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, distance));
  }
  return value;
}
