// Weighted gather and scatter. An index outside [0, rows) stands for no term.
#include "common.cuh"

KERNEL gather(i64 outputs, i64 packs, const Scalar* __restrict__ feat, const int* __restrict__ index,
              const float* __restrict__ weight, i64 terms, i64 rows, Scalar* out) {
  TAKE(m, outputs, c, packs);
  Pack<float> total = {};
#pragma unroll 4
  for (i64 k = m * terms; k < (m + 1) * terms; k++) {
    if (!within(index[k], rows)) continue;
    const Pack<float> values = load(feat, index[k] * packs + c);
    EACH(i) total.at[i] = fmaf(weight[k], values.at[i], total.at[i]);
  }
  store(out, m * packs + c, total);
}

KERNEL largest(i64 outputs, i64 packs, const Scalar* __restrict__ feat, const int* __restrict__ index, i64 terms,
               i64 rows, Scalar* out, float* slots, i64 with_slots) {
  TAKE(m, outputs, c, packs);
  Pack<float> best = {}, slot = {};
  for (i64 k = 0; k < terms; k++) {
    const int n = index[m * terms + k];
    const Pack<float> values = within(n, rows) ? load(feat, n * packs + c) : Pack<float>{};
    EACH(i) if (k == 0 || values.at[i] > best.at[i] || (isnan(values.at[i]) && !isnan(best.at[i]))) {
      best.at[i] = values.at[i];
      slot.at[i] = k;
    }
  }
  store(out, m * packs + c, best);
  if (with_slots) store(slots, m * packs + c, slot);
}

// Float atomics would make a sum depend on the order of its terms. Integer atomics do not, so the scatter finds each
// sum's largest term, and then adds in a fixed point with 31 bits below it, which is finer than float32's 24.
// `work` holds the sums and then those peaks, and starts as zeros.

INLINE u32* peaks(u64* work, i64 cells) { return (u32*)(work + cells); }

// The power of two that takes terms up to this peak to at most 2^31.
INLINE int scale(u32 peak) { return 157 - (int)(peak >> 23); }

// A sum with a term that is not finite only records which there are. NaN counts as both infinities.
constexpr u64 PLUS_INFINITY = 1, MINUS_INFINITY = 2;

KERNEL scatter_peaks(i64 inputs, i64 channels, const Scalar* __restrict__ feat, const int* __restrict__ index,
                     const float* __restrict__ weight, i64 terms, i64 rows, u64* work) {
  TAKE(m, inputs, c, channels);
  const float value = feat[m * channels + c];
  for (i64 k = m * terms; k < (m + 1) * terms; k++) {
    if (!within(index[k], rows)) continue;
    u32* peak = peaks(work, rows * channels) + index[k] * channels + c;
    const u32 size = __float_as_uint(weight[k] * value) & 0x7fffffff;
    if (size > *peak) atomicMax(peak, size);  // peaks only rise, so a stale one costs no more than an atomic
  }
}

// A thread takes `run` consecutive inputs, and joins those with the same target, which would otherwise queue there.
KERNEL scatter_add(i64 runs, i64 channels, const Scalar* __restrict__ feat, const int* __restrict__ index,
                   const float* __restrict__ weight, i64 terms, i64 rows, u64* work, i64 inputs, i64 run) {
  TAKE(r, runs, c, channels);
  const i64 end = smaller((r + 1) * run, inputs);
  for (i64 k = 0; k < terms; k++) {
    i64 pending = 0;
    for (i64 m = r * run; m < end; m++) {
      const int target = index[m * terms + k];
      if (!within(target, rows)) continue;
      const i64 cell = target * channels + c;
      const u32 peak = peaks(work, rows * channels)[cell];
      const float term = weight[m * terms + k] * (float)feat[m * channels + c];
      if (peak < INFINITE_BITS) pending += llrintf(ldexpf(term, scale(peak)));
      else if (!isfinite(term)) atomicOr(work + cell, (term < 0 ? 0 : PLUS_INFINITY) | (term > 0 ? 0 : MINUS_INFINITY));
      if (pending && (m + 1 == end || index[(m + 1) * terms + k] != target)) {
        atomicAdd(work + cell, (u64)pending);
        pending = 0;
      }
    }
  }
}

KERNEL scatter_finish(i64 rows, i64 channels, u64* work, Scalar* out) {
  TAKE(n, rows, c, channels);
  const i64 cell = n * channels + c;
  const u32 peak = peaks(work, rows * channels)[cell];
  const u64 sum = work[cell];
  const float infinity = __uint_as_float(INFINITE_BITS);
  if (peak < INFINITE_BITS) out[cell] = ldexpf((float)(i64)sum, -scale(peak));
  else out[cell] = (sum & PLUS_INFINITY ? infinity : 0) - (sum & MINUS_INFINITY ? infinity : 0);
}
