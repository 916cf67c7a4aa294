// What every kernel shares. kernel.py describes the launch, and defines SCALAR and WIDTH.
#include "half.cuh"

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__

using i64 = long long;
using u32 = unsigned;
using u64 = unsigned long long;
using Scalar = SCALAR;

constexpr u32 ALL_LANES = ~0u, INFINITE_BITS = 0x7f800000;
constexpr u64 NO_KEY = ~0ull;

// Names this thread's row and column, and ends the threads beyond the last.
#define TAKE(row, rows, column, columns)                         \
  const i64 row = (i64)blockIdx.x * blockDim.y + threadIdx.y;    \
  const i64 column = (i64)blockIdx.y * blockDim.x + threadIdx.x; \
  if (row >= rows || column >= columns) return

template <class T>
INLINE T smaller(T a, T b) { return a < b ? a : b; }

template <class T>
INLINE T larger(T a, T b) { return a > b ? a : b; }

INLINE bool within(i64 index, i64 size) { return (u64)index < (u64)size; }

// WIDTH channels, moved by one instruction.
template <class T>
struct alignas(sizeof(T) * WIDTH) Pack {
  T at[WIDTH];
};

#define EACH(i) for (int i = 0; i < WIDTH; i++)

template <class T>
INLINE Pack<float> load(const T* from, i64 pack) {
  const Pack<T> stored = ((const Pack<T>*)from)[pack];
  Pack<float> values;
  EACH(i) values.at[i] = stored.at[i];
  return values;
}

template <class T>
INLINE void store(T* to, i64 pack, Pack<float> values) {
  Pack<T> stored;
  EACH(i) stored.at[i] = values.at[i];
  ((Pack<T>*)to)[pack] = stored;
}

// How many of the sorted values are at most `limit`.
template <class T>
INLINE i64 count_to(const T* sorted, i64 size, i64 limit) {
  i64 low = 0, high = size;
  while (low < high) {
    const i64 middle = (low + high) / 2;
    if (sorted[middle] <= limit) low = middle + 1;
    else high = middle;
  }
  return low;
}

// The segment that holds a row: -1 before the first, and `segments` after the last.
template <class T>
INLINE i64 segment_of(const T* offsets, i64 segments, i64 row) { return count_to(offsets, segments + 1, row) - 1; }

// A key orders by its rank, then by its row. Floats that are not negative order as their bits do.
INLINE u64 make_key(u32 rank, u32 row) { return (u64)rank << 32 | row; }

// The least key of the warp. All 32 lanes must call it.
INLINE u64 warp_min(u64 key) {
  const u32 rank = __reduce_min_sync(ALL_LANES, (u32)(key >> 32));
  return make_key(rank, __reduce_min_sync(ALL_LANES, key >> 32 == rank ? (u32)key : ~0u));
}

INLINE float squared_length(float x, float y, float z) { return x * x + y * y + z * z; }
