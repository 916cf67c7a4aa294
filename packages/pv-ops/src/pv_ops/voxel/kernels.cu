// Voxel geometry. There are at most 2^29 voxels, so keys fit in 32 bits. A key beyond the grids names no voxel.
#include "common.cuh"

KERNEL centre(i64 points, i64 axes, const float* pos, const int* offsets, i64 clouds, const float* mean, float* out) {
  TAKE(n, points, axis, axes);
  const i64 cloud = segment_of(offsets, clouds, n);
  out[n * axes + axis] = pos[n * axes + axis] - (within(cloud, clouds) ? mean[cloud * axes + axis] : 0);
}

KERNEL fit(i64 points, i64 axes, float* centred, const int* offsets, i64 clouds, const float* radii) {
  TAKE(n, points, axis, axes);
  const i64 cloud = segment_of(offsets, clouds, n);
  const float radius = within(cloud, clouds) ? radii[cloud] : 0;
  centred[n * axes + axis] = centred[n * axes + axis] / (radius > 0 ? 2 * radius : 2) + 0.5f;
}

KERNEL locate(i64 points, i64 eight, const float* unit, const i64* batch, i64 r, int* nearest, int* corners,
              float* weights) {
  TAKE(n, points, corner, eight);
  i64 own = batch[n], key = own;
  float weight = 1;
  for (int axis = 0; axis < 3; axis++) {
    const float q = fminf(fmaxf(unit[n * 3 + axis] * r, 0), r - 1), above = q - floorf(q);
    const bool upper = corner >> (2 - axis) & 1;
    own = own * r + (int)rintf(q);
    key = key * r + (int)(upper ? ceilf(q) : floorf(q));
    weight *= upper ? above : 1 - above;
  }
  corners[n * eight + corner] = key;
  weights[n * eight + corner] = weight;
  if (corner == 0) nearest[n] = own;
}

// The voxel under one tap of a cube of `size` centred on a key, or -1 outside its grid.
INLINE int neighbour(int key, int tap, int size, int r, i64 cells) {
  if (!within(key, cells)) return -1;
  const int dx = tap / size / size - size / 2, dy = tap / size % size - size / 2, dz = tap % size - size / 2;
  const bool inside = within(key / r / r % r + dx, r) && within(key / r % r + dy, r) && within(key % r + dz, r);
  return inside ? key + (dx * r + dy) * r + dz : -1;
}

// A thread marks one line of the cube around a key.
KERNEL mark(i64 count, i64 lines, const int* keys, i64 size, i64 r, i64 cells, int* marks) {
  TAKE(m, count, line, lines);
  for (int z = 0; z < size; z++) {
    const int key = neighbour(keys[m], line * size + z, size, r, cells);
    if (key >= 0) marks[key] = 1;
  }
}

// Turns marks into rows, given their running total. Keys beyond the last name no voxel.
KERNEL number(i64 cells, i64 one, const int* totals, i64 room, int* marks, int* keys) {
  TAKE(key, cells, unused, one);
  const int row = marks[key] ? totals[key] - 1 : -1;
  marks[key] = row;
  if (within(row, room)) keys[row] = key;
  if (totals[cells - 1] <= key && key < room) keys[key] = cells;
}

KERNEL kernel_map(i64 count, i64 taps, const int* rows, const int* keys, i64 size, i64 r, i64 cells, int* table) {
  TAKE(m, count, tap, taps);
  const int key = neighbour(keys[m], tap, size, r, cells);
  table[m * taps + tap] = key < 0 ? -1 : rows[key];
}
