// The 16-bit floats, as storage only. CUDA's own headers for them are not part of NVRTC.
#ifndef HALF_CUH
#define HALF_CUH

struct Half {
  unsigned short bits;
  Half() = default;
  __device__ Half(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  __device__ operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};

struct Bfloat {
  unsigned short bits;
  Bfloat() = default;
  __device__ Bfloat(float value) { asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  __device__ operator float() const { return __uint_as_float((unsigned)bits << 16); }
};

#endif
