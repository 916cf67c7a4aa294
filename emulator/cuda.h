// The part of CUDA C++ that the kernels use, for GCC. threads.cpp runs them.
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static __attribute__((section("shared_memory")))

struct Index {
  unsigned x, y;
};

Index thread_index(), block_index(), block_size();
#define threadIdx thread_index()
#define blockIdx block_index()
#define blockDim block_size()

void __syncthreads(), __nanosleep(unsigned);
inline void __threadfence() {}
unsigned __reduce_min_sync(unsigned lanes, unsigned value), __ballot_sync(unsigned lanes, bool value);
unsigned long long __shfl_sync(unsigned lanes, unsigned long long value, int lane);
unsigned long long __shfl_up_sync(unsigned lanes, unsigned long long value, int lanes_up);

// Threads take turns only at the calls above.
template <class T> void atomicAdd(T* at, T value) { *at += value; }
template <class T> void atomicOr(T* at, T value) { *at |= value; }
template <class T> void atomicMax(T* at, T value) { *at = *at > value ? *at : value; }

#define __float_as_uint(value) __builtin_bit_cast(unsigned, value)
#define __uint_as_float(value) __builtin_bit_cast(float, value)
#define __ffs __builtin_ffs
#define ceilf __builtin_ceilf
#define floorf __builtin_floorf
#define fma __builtin_fma
#define fmaf __builtin_fmaf
#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf
#define isfinite __builtin_isfinite
#define isnan __builtin_isnan
#define ldexpf __builtin_ldexpf
#define llrintf __builtin_llrintf
#define rintf __builtin_rintf
#define sqrtf __builtin_sqrtf
#define rsqrtf(value) (1 / sqrtf(value))

// In place of half.cuh, which is GPU assembly.
#define HALF_CUH

struct Half {
  _Float16 stored;
  Half() = default;
  Half(float value) : stored(value) {}
  operator float() const { return stored; }
};

struct Bfloat {
  unsigned short bits;
  Bfloat() = default;
  Bfloat(float value) {
    const unsigned wide = __float_as_uint(value);
    bits = isnan(value) ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return __uint_as_float((unsigned)bits << 16); }
};

// EXPORT(kernel) defines kernel_run, which takes its arguments as 8-byte words, and kernel_signature, which names them.
template <class... Args, std::size_t... I>
void unpack(void (*kernel)(Args...), const long long* words, std::index_sequence<I...>) {
  kernel(__builtin_bit_cast(Args, words[I])...);
}

template <class... Args>
void unpack(void (*kernel)(Args...), const long long* words) { unpack(kernel, words, std::index_sequence_for<Args...>()); }

template <class Function>
const char* signature(Function*) { return __PRETTY_FUNCTION__; }

#define EXPORT(kernel)                                                         \
  extern "C" void kernel##_run(const long long* words) { unpack(kernel, words); } \
  extern "C" const char* kernel##_signature() { return signature(kernel); }
