// Weighted batch normalisation with leaky ReLU. A thread sums a chunk of rows, and torch sums the chunks.
#include "common.cuh"

// Three rows of `channels` per chunk: its mass, and its first two moments about row 0, which keeps them small.
KERNEL moments(i64 chunks, i64 packs, const Scalar* __restrict__ feat, const float* __restrict__ mass, i64 rows,
               i64 chunk, double* out) {
  TAKE(j, chunks, c, packs);
  const Pack<float> origin = load(feat, c);
  double total = 0, first[WIDTH] = {}, second[WIDTH] = {};
#pragma unroll 4
  for (i64 n = j * chunk; n < smaller((j + 1) * chunk, rows); n++) {
    const Pack<float> values = load(feat, n * packs + c);
    const double share = mass[n];
    total += share;
    EACH(i) {
      const double offset = (double)values.at[i] - origin.at[i], weighted = share * offset;
      first[i] += weighted;
      second[i] = fma(weighted, offset, second[i]);
    }
  }
  const i64 channels = packs * WIDTH;
  double* own = out + 3 * j * channels + c * WIDTH;
  EACH(i) own[i] = total, own[channels + i] = first[i], own[2 * channels + i] = second[i];
}

KERNEL statistics(i64 channels, i64 one, const Scalar* feat, const double* sums, float* mean, float* var) {
  TAKE(c, channels, unused, one);
  const double offset = sums[channels + c] / sums[c], spread = sums[2 * channels + c] / sums[c] - offset * offset;
  mean[c] = (float)feat[c] + offset;
  var[c] = spread < 0 ? 0 : spread;
}

// What normalises one pack of channels.
struct Affine {
  Pack<float> mean, inverse, scale, bias;

  INLINE Affine(const float* weights, const float* biases, const float* means, const float* vars, float eps, i64 c)
      : mean(load(means, c)), inverse(load(vars, c)), scale(load(weights, c)), bias(load(biases, c)) {
    EACH(i) inverse.at[i] = rsqrtf(inverse.at[i] + eps), scale.at[i] *= inverse.at[i];
  }

  INLINE float apply(float value, int i) const { return fmaf(value - mean.at[i], scale.at[i], bias.at[i]); }
  INLINE float standard(float value, int i) const { return (value - mean.at[i]) * inverse.at[i]; }
};

INLINE float leak(float value, float sign, float slope) { return sign > 0 ? value : value * slope; }

KERNEL normalise(i64 rows, i64 packs, const Scalar* feat, const float* weight, const float* bias, const float* mean,
                 const float* var, double eps, double slope, Scalar* out) {
  TAKE(n, rows, c, packs);
  const Affine affine(weight, bias, mean, var, eps, c);
  Pack<float> values = load(feat, n * packs + c);
  EACH(i) {
    const float y = affine.apply(values.at[i], i);
    values.at[i] = leak(y, y, slope);
  }
  store(out, n * packs + c, values);
}

// Two rows of `channels` per chunk: its parts of the gradients of bias and weight.
KERNEL gradient_sums(i64 chunks, i64 packs, const Scalar* __restrict__ feat, const float* weight, const float* bias,
                     const float* mean, const float* var, double eps, double slope, const Scalar* __restrict__ grad,
                     i64 rows, i64 chunk, float* out) {
  TAKE(j, chunks, c, packs);
  const Affine affine(weight, bias, mean, var, eps, c);
  Pack<float> plain = {}, weighted = {};
#pragma unroll 4
  for (i64 n = j * chunk; n < smaller((j + 1) * chunk, rows); n++) {
    const Pack<float> values = load(feat, n * packs + c), up = load(grad, n * packs + c);
    EACH(i) {
      const float g = leak(up.at[i], affine.apply(values.at[i], i), slope);
      plain.at[i] += g;
      weighted.at[i] = fmaf(g, affine.standard(values.at[i], i), weighted.at[i]);
    }
  }
  store(out, 2 * j * packs + c, plain);
  store(out, (2 * j + 1) * packs + c, weighted);
}

KERNEL gradient(i64 rows, i64 packs, const Scalar* feat, const float* weight, const float* bias, const float* mean,
                const float* var, double eps, double slope, const Scalar* grad, const float* mass, const float* sums,
                Scalar* out) {
  TAKE(n, rows, c, packs);
  const Affine affine(weight, bias, mean, var, eps, c);
  const Pack<float> values = load(feat, n * packs + c), plain = load(sums, c), weighted = load(sums, packs + c);
  Pack<float> up = load(grad, n * packs + c);
  EACH(i) {
    const float through_statistics = fmaf(affine.standard(values.at[i], i), weighted.at[i], plain.at[i]) * mass[n];
    up.at[i] = (leak(up.at[i], affine.apply(values.at[i], i), slope) - through_statistics) * affine.scale.at[i];
  }
  store(out, n * packs + c, up);
}
