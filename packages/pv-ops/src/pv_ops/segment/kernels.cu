// Segment reductions, for segments of one row or of millions, in a fixed order and without atomics.
//
// A pyramid holds the results of aligned blocks of `fan` rows, then of `fan` blocks, and so on, level after level.
// A segment is the whole blocks inside it and its ragged ends, so no thread reads more than 2 * fan items of a level.
#include "common.cuh"

struct Sum {
  using Item = double;
  INLINE static Item leaf(float value, i64) { return value; }
  INLINE static Item join(Item a, Item b) { return a + b; }
};

// The greatest key names the first row with the greatest value, where NaN is greatest and the zeros are equal.
struct Max {
  using Item = u64;
  INLINE static Item leaf(float value, i64 row) {
    const u32 bits = value == 0 ? 0 : __float_as_uint(value);
    return make_key(isnan(value) ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31, ~(u32)row);
  }
  INLINE static Item join(Item a, Item b) { return larger(a, b); }
};

// One channel of the rows and of the pyramid.
template <class Reduction>
struct Column {
  using Item = typename Reduction::Item;
  const Scalar* feat;
  Item* pyramid;
  i64 rows, channels, fan;

  // Level 0 is the rows themselves, and is not in the pyramid.
  INLINE Item* items(int level) const {
    i64 before = 0;
    for (i64 size = rows / fan; level > 1; level--, size /= fan) before += size;
    return pyramid + before * channels;
  }

  INLINE Item fold(Item total, int level, i64 low, i64 high) const {
    if (level == 0) {
#pragma unroll 8
      for (i64 n = low; n < high; n++) total = Reduction::join(total, Reduction::leaf(feat[n * channels], n));
    } else {
      const Item* own = items(level);
#pragma unroll 8
      for (i64 n = low; n < high; n++) total = Reduction::join(total, own[n * channels]);
    }
    return total;
  }

  // No segment will ask for a block that crosses a border.
  INLINE void build(const int* offsets, i64 segments, int level, i64 block) const {
    i64 span = 1;
    for (int below = 0; below < level; below++) span *= fan;
    const i64 segment = segment_of(offsets, segments, block * span);
    if (within(segment, segments) && (block + 1) * span <= offsets[segment + 1])
      items(level)[block * channels] = fold(0, level - 1, block * fan, (block + 1) * fan);
  }

  INLINE Item reduce(const int* offsets, i64 segment, int levels) const {
    i64 low = larger<i64>(offsets[segment], 0), high = smaller<i64>(offsets[segment + 1], rows);
    Item total = 0;
    int level = 0;
    for (; level < levels && high - low >= 2 * fan; level++) {
      const i64 first = (low + fan - 1) / fan, last = high / fan;
      total = fold(fold(total, level, low, first * fan), level, last * fan, high);
      low = first, high = last;
    }
    return fold(total, level, low, high);
  }
};

INLINE i64 length(const int* offsets, i64 segment) { return larger<i64>((i64)offsets[segment + 1] - offsets[segment], 1); }

KERNEL build(i64 blocks, i64 channels, const Scalar* feat, const int* offsets, u64* pyramid, i64 rows, i64 fan,
             i64 level, i64 segments, i64 sum) {
  TAKE(block, blocks, c, channels);
  if (sum) Column<Sum>{feat + c, (double*)pyramid + c, rows, channels, fan}.build(offsets, segments, level, block);
  else Column<Max>{feat + c, pyramid + c, rows, channels, fan}.build(offsets, segments, level, block);
}

KERNEL sum(i64 segments, i64 channels, const Scalar* feat, const int* offsets, u64* pyramid, i64 rows, i64 fan,
           i64 levels, i64 mean, Scalar* out) {
  TAKE(b, segments, c, channels);
  const double total = Column<Sum>{feat + c, (double*)pyramid + c, rows, channels, fan}.reduce(offsets, b, levels);
  out[b * channels + c] = (float)(mean ? total / length(offsets, b) : total);
}

KERNEL argmax(i64 segments, i64 channels, const Scalar* feat, const int* offsets, u64* pyramid, i64 rows, i64 fan,
              i64 levels, Scalar* out, int* index) {
  TAKE(b, segments, c, channels);
  const int row = ~(u32)Column<Max>{feat + c, pyramid + c, rows, channels, fan}.reduce(offsets, b, levels);
  index[b * channels + c] = within(row, rows) ? row : -1;
  out[b * channels + c] = within(row, rows) ? feat[row * channels + c] : Scalar(0.0f);
}

KERNEL spread(i64 rows, i64 packs, const Scalar* feat, const int* offsets, i64 segments, i64 mean, Scalar* out) {
  TAKE(n, rows, c, packs);
  const i64 b = segment_of(offsets, segments, n);
  Pack<float> values = {};
  if (within(b, segments)) {
    values = load(feat, b * packs + c);
    if (mean) EACH(i) values.at[i] /= length(offsets, b);
  }
  store(out, n * packs + c, values);
}

KERNEL place(i64 segments, i64 channels, const Scalar* feat, const int* index, i64 rows, Scalar* out) {
  TAKE(b, segments, c, channels);
  const int row = index[b * channels + c];
  if (within(row, rows)) out[row * channels + c] = feat[b * channels + c];
}
