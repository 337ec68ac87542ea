// The type in which a build of the kernels stores its weights and activations: FLOAT32, FLOAT16 or BFLOAT16.
#pragma once

#include "common.cuh"

// Neighbouring values of a row, which a lane handles together.
struct Eight {
  float values[8];
  INLINE float& operator[](int index) { return values[index]; }
  INLINE float operator[](int index) const { return values[index]; }
};

#ifdef FLOAT32

using Stored = float;

// A row's width can be anything here, so only `count` of the eight may exist.
INLINE Eight load_eight(const float* from, int count) {
  Eight eight;
#pragma unroll
  for (int index = 0; index < 8; ++index) {
    eight[index] = index < count ? from[index] : 0.f;
  }
  return eight;
}

INLINE void store_eight(float* to, const Eight& eight, int count) {
#pragma unroll
  for (int index = 0; index < 8; ++index) {
    if (index < count) {
      to[index] = eight[index];
    }
  }
}

// The same, for what is float32 in every build.
INLINE Eight load_floats(const float* from, int count) { return load_eight(from, count); }

INLINE void store_floats(float* to, const Eight& eight, int count) { store_eight(to, eight, count); }

#else

using Stored = u16;

#ifdef BFLOAT16
#define STORED "bf16"
#else
#define STORED "f16"
#endif

INLINE u32 narrow(float first, float second) {
  u32 pair;
  asm("cvt.rn." STORED "x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
}

INLINE float2 widen(u32 pair) {
#ifdef BFLOAT16
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
#else
  float2 wide;
  asm("{.reg .b16 first, second; mov.b32 {first, second}, %2; cvt.f32.f16 %0, first; cvt.f32.f16 %1, second;}"
      : "=f"(wide.x), "=f"(wide.y)
      : "r"(pair));
  return wide;
#endif
}

INLINE uint4 narrow(const Eight& x) {
  return {narrow(x[0], x[1]), narrow(x[2], x[3]), narrow(x[4], x[5]), narrow(x[6], x[7])};
}

INLINE Eight widen(uint4 packed) {
  const float2 a = widen(packed.x), b = widen(packed.y), c = widen(packed.z), d = widen(packed.w);
  return {a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y};
}

INLINE uint4 load_packed(const Stored* from) { return *reinterpret_cast<const uint4*>(from); }

// Left to itself, the compiler sometimes splits this into four stores, which is several times slower.
INLINE void store_packed(Stored* to, uint4 packed) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(packed.x), "r"(packed.y), "r"(packed.z),
               "r"(packed.w));
}

// Widths are multiples of 64 in half precision, so all eight exist.
INLINE Eight load_eight(const Stored* from, int) { return widen(load_packed(from)); }

INLINE void store_eight(Stored* to, const Eight& eight, int) { store_packed(to, narrow(eight)); }

INLINE Eight load_floats(const float* from, int) {
  const float4 a = reinterpret_cast<const float4*>(from)[0], b = reinterpret_cast<const float4*>(from)[1];
  return {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
}

INLINE void store_floats(float* to, const Eight& x, int) {
  reinterpret_cast<float4*>(to)[0] = {x[0], x[1], x[2], x[3]};
  reinterpret_cast<float4*>(to)[1] = {x[4], x[5], x[6], x[7]};
}

// Eight of a bias's or a norm's weights, which stay in float32.
INLINE Eight load_terms(const float* from) {
  const float4 a = __ldg(reinterpret_cast<const float4*>(from)), b = __ldg(reinterpret_cast<const float4*>(from) + 1);
  return {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
}

#endif
