// Dropout by a hash of the seed, the row and the channel. For one seed it draws the mask of the Numba kernel.
#include "common.cuh"

// The finaliser of MurmurHash3.
INLINE u32 scramble(u32 word) {
  word = (word ^ word >> 16) * 0x85EBCA6B;
  word = (word ^ word >> 13) * 0xC2B2AE35;
  return word ^ word >> 16;
}

KERNEL drop(i64 rows, i64 packs, const Scalar* feat, const i64* seed, i64 threshold, double scale, Scalar* out) {
  TAKE(n, rows, c, packs);
  const u32 key = scramble(scramble(*seed + n) ^ *seed >> 32);
  Pack<float> values = load(feat, n * packs + c);
  EACH(i) values.at[i] *= scramble(key + (u32)(c * WIDTH + i) * 0x9E3779B9) >= threshold ? (float)scale : 0.0f;
  store(out, n * packs + c, values);
}
