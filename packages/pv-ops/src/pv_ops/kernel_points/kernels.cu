// Kernel point sums. A thread measures the influences that its channels need, so nothing is kept for each neighbour.
// Row m lies at centres[m], and sums over rows[starts[m]] to rows[starts[m + 1]] of pos, where they are within `known`.
// Gradients use the same kernels from the other side: a point sums over its users, with the kernel points mirrored.
#include "common.cuh"

#define LISTS                                                                                                      \
  const float *__restrict__ centres, const float *__restrict__ pos, i64 known, const int *__restrict__ rows,       \
      const i64 *__restrict__ starts, const float *__restrict__ points, i64 size, double extent

INLINE float influence(const float* centre, const float* at, const float* point, float extent) {
  const float square = squared_length(at[0] - centre[0] - point[0], at[1] - centre[1] - point[1],
                                      at[2] - centre[2] - point[2]);
  return square < extent * extent ? fmaxf(1 - sqrtf(square) / extent, 0) : 0;
}

// out (M, K, C). With `scaled`, factor (known, K) scales the influences.
KERNEL sums(i64 outputs, i64 packs, const Scalar* __restrict__ feat, LISTS, const float* __restrict__ factor,
            i64 scaled, Scalar* out) {
  TAKE(row, outputs, c, packs);
  const i64 m = row / size, k = row % size;
  Pack<float> total = {};
  for (i64 slot = starts[m]; slot < starts[m + 1]; slot++) {
    const i64 n = rows[slot];
    float share = within(n, known) ? influence(centres + 3 * m, pos + 3 * n, points + 3 * k, extent) : 0;
    if (share == 0) continue;
    if (scaled) share *= factor[n * size + k];
    const Pack<float> values = load(feat, n * packs + c);
    EACH(i) total.at[i] = fmaf(share, values.at[i], total.at[i]);
  }
  store(out, row * packs + c, total);
}

// out (M, C): the sums over k, with weight (K, C). feat has `step` rows for each of pos: one, or one for each k.
// With `scaled`, factor (M, K) scales the influences.
KERNEL depthwise(i64 outputs, i64 packs, const Scalar* __restrict__ feat, i64 step, LISTS,
                 const float* __restrict__ factor, i64 scaled, const float* __restrict__ weight,
                 const float* __restrict__ bias, double slope, Scalar* out) {
  TAKE(m, outputs, c, packs);
  Pack<float> total = load(bias, c);
  for (i64 slot = starts[m]; slot < starts[m + 1]; slot++) {
    const i64 n = rows[slot];
    for (i64 k = 0; k < size && within(n, known); k++) {
      float share = influence(centres + 3 * m, pos + 3 * n, points + 3 * k, extent);
      if (share == 0) continue;
      if (scaled) share *= factor[m * size + k];
      const Pack<float> values = load(feat, (step > 1 ? n * step + k : n) * packs + c), w = load(weight, k * packs + c);
      EACH(i) total.at[i] = fmaf(share * w.at[i], values.at[i], total.at[i]);
    }
  }
  EACH(i) total.at[i] = total.at[i] > 0 ? total.at[i] : total.at[i] * (float)slope;
  store(out, m * packs + c, total);
}
