// Exact neighbour searches, with a warp for each query.
//
// Points are sorted along a space-filling curve, cloud by cloud. Every 32 of them get a bounding box, every 32 boxes
// another, and so on, so that a warp tests all the children of a box at once.
#include "common.cuh"

constexpr int LANES = 32, LANE_BITS = 5, TOP = 6;  // 32^(TOP + 1) exceeds any number of points
constexpr i64 NEAREST = 0, BALL = 2;               // and 1 for the nearest within a radius

// `bounds` holds the maxima of each cloud's x, y, z, -x, -y and -z.
KERNEL curve(i64 points, i64 one, const float* pos, const i64* offsets, i64 clouds, const float* bounds, i64 bits,
             i64* codes) {
  TAKE(n, points, unused, one);
  i64 code = segment_of(offsets, clouds, n);
  const float* own = bounds + code * 6;
  const float side = fmaxf(fmaxf(own[0] + own[3], own[1] + own[4]), own[2] + own[5]), last = (1 << bits) - 1;
  u32 cell[3];
  for (int axis = 0; axis < 3; axis++) cell[axis] = fminf(fmaxf((pos[n * 3 + axis] + own[3 + axis]) / side * last, 0), last);
  for (int bit = bits - 1; bit >= 0; bit--)
    for (int axis = 0; axis < 3; axis++) code = code << 1 | (cell[axis] >> bit & 1);
  codes[n] = code;
}

// A point, or a corner of a box. The low corner carries the lowest row inside.
struct alignas(16) Corner {
  float x, y, z;
  u32 row;
};

// The points and then the boxes, level after level. Points are their own high corners, which are not stored.
struct Tree {
  Corner *lows, *highs;
  i64 points;

  INLINE i64 size(int level) const { return ((points - 1) >> LANE_BITS * level) + 1; }
  INLINE i64 start(int level) const {
    i64 total = 0;
    for (int below = 0; below < level; below++) total += size(below);
    return total;
  }
  INLINE Corner& low(int level, i64 node) const { return lows[start(level) + node]; }
  INLINE Corner& high(int level, i64 node) const { return level ? highs[start(level) - points + node] : lows[node]; }
};

KERNEL arrange(i64 points, i64 one, const float* pos, const i64* order, Corner* lows) {
  TAKE(n, points, unused, one);
  const float* own = pos + order[n] * 3;
  lows[n] = {own[0], own[1], own[2], (u32)order[n]};
}

KERNEL enclose(i64 boxes, i64 one, Corner* lows, Corner* highs, i64 points, i64 level) {
  TAKE(box, boxes, unused, one);
  const Tree tree = {lows, highs, points};
  Corner low = tree.low(level - 1, box * LANES), high = low;
  for (i64 child = box * LANES; child < smaller((box + 1) * LANES, tree.size(level - 1)); child++) {
    const Corner a = tree.low(level - 1, child), b = tree.high(level - 1, child);
    low = {fminf(low.x, a.x), fminf(low.y, a.y), fminf(low.z, a.z), smaller(low.row, a.row)};
    high = {fmaxf(high.x, b.x), fmaxf(high.y, b.y), fmaxf(high.z, b.z), 0};
  }
  tree.low(level, box) = low;
  tree.high(level, box) = high;
}

// The least `count` keys from `floor` on, in order, one in each lane. A search for more than 32 makes several passes.
struct Best {
  int lane, count;
  u64 floor, own = NO_KEY, worst = NO_KEY;

  // Each lane offers one key.
  INLINE void offer(u64 key) {
    if (key < floor) key = NO_KEY;
    for (u64 least; (least = warp_min(key)) < worst;) {
      const u64 before = __shfl_up_sync(ALL_LANES, own, 1);
      if (own > least) own = lane > 0 && before > least ? before : least;
      worst = __shfl_sync(ALL_LANES, own, count - 1);
      if (key == least) key = NO_KEY;
    }
  }
};

// Fills one query's k slots, calling scan(best) for each pass. In a ball, spare slots repeat the first.
template <class Scan>
INLINE void collect(Scan scan, int lane, i64 k, bool ball, i64 spare, i64* index, float* distance) {
  u64 floor = 0;
  for (i64 done = 0; done < k; done += LANES) {
    Best best = {lane, (int)smaller<i64>(k - done, LANES), floor};
    if (floor != NO_KEY) scan(best);
    floor = best.worst == NO_KEY ? NO_KEY : best.worst + 1;
    const u64 first = __shfl_sync(ALL_LANES, best.own, 0);
    if (ball && done == 0 && first != NO_KEY) spare = (u32)first;
    if (lane >= best.count) continue;
    const bool found = best.own != NO_KEY;
    index[done + lane] = found ? (i64)(u32)best.own : spare;
    if (!ball) distance[done + lane] = sqrtf(__uint_as_float(found ? (u32)(best.own >> 32) : INFINITE_BITS));
  }
}

struct Search {
  Tree tree;
  int levels;
  i64 mode, start, end;
  float x, y, z, limit;

  // A point's key, or at most the least key in a box: rounding keeps the order of differences, squares and sums.
  INLINE u64 bound(int level, i64 node) const {
    if (node < start >> LANE_BITS * level || node > (end - 1) >> LANE_BITS * level) return NO_KEY;
    if (level >= levels) return 0;
    const Corner low = tree.low(level, node), high = tree.high(level, node);
    const float squared = squared_length(x - fminf(fmaxf(x, low.x), high.x), y - fminf(fmaxf(y, low.y), high.y),
                                         z - fminf(fmaxf(z, low.z), high.z));
    if (mode != NEAREST && !(squared < limit)) return NO_KEY;
    return make_key(mode == BALL ? 0 : __float_as_uint(squared), low.row);
  }

  // Searches the children of one box, the most promising first.
  template <int LEVEL>
  INLINE void visit(Best& best, i64 parent) const {
    u64 key = bound(LEVEL, parent * LANES + best.lane);
    if constexpr (LEVEL == 0) best.offer(key);
    else
      for (u64 least; (least = warp_min(key)) < best.worst;) {
        const int child = __ffs(__ballot_sync(ALL_LANES, key == least)) - 1;
        if (child == best.lane) key = NO_KEY;
        visit<LEVEL - 1>(best, parent * LANES + child);
      }
  }
};

KERNEL search(i64 queries, i64 lanes, const float* query, const i64* query_offsets, const i64* offsets, i64 clouds,
              i64 k, i64* index, float* distance, Corner* lows, Corner* highs, i64 points, i64 levels, i64 mode,
              double limit) {
  TAKE(m, queries, lane, lanes);
  const i64 cloud = segment_of(query_offsets, clouds, m), start = offsets[cloud], end = offsets[cloud + 1];
  const float* own = query + m * 3;
  const Search walk = {{lows, highs, points}, (int)levels, mode, start, end, own[0], own[1], own[2], (float)limit};
  const auto scan = [&](Best& best) {
    if (start < end) walk.visit<TOP>(best, 0);
  };
  collect(scan, lane, k, mode == BALL, mode == BALL && start < end ? start : -1, index + m * k, distance + m * k);
}

// For more than three axes, where boxes prune little. `columns` is (axes, points).
KERNEL compare_all(i64 queries, i64 lanes, const float* __restrict__ query, const i64* query_offsets,
                   const i64* offsets, i64 clouds, i64 k, i64* index, float* distance,
                   const float* __restrict__ columns, i64 axes, i64 points) {
  TAKE(m, queries, lane, lanes);
  const i64 cloud = segment_of(query_offsets, clouds, m), start = offsets[cloud], end = offsets[cloud + 1];
  const auto scan = [&](Best& best) {
    for (i64 first = start; first < end; first += LANES) {
      const i64 n = smaller(first + lane, end - 1);
      float squared = 0;
#pragma unroll 8
      for (i64 axis = 0; axis < axes; axis++) {
        const float step = query[m * axes + axis] - columns[axis * points + n];
        squared += step * step;
      }
      best.offer(first + lane < end ? make_key(__float_as_uint(squared), n) : NO_KEY);
    }
  };
  collect(scan, lane, k, false, -1, index + m * k, distance + m * k);
}
