// The tables of sparse convolutions, from sorted keys as _keys.py lays them out.
#include "common.cuh"

// A thread finds where one line of a window starts, and walks along z, whose keys are consecutive.
KERNEL windows(i64 count, i64 lines, const i64* keys, const int* rows, i64 voxels, const i64* corners,
               const int* places, i64 x_shift, i64 y_shift, i64 size, int* table) {
  TAKE(m, count, line, lines);
  const i64 first = corners[m] + (line / size << x_shift) + (line % size << y_shift);
  i64 at = count_to(keys, voxels, first - 1);
  for (i64 z = 0; z < size; z++)
    table[(places[m] * lines + line) * size + z] = at < voxels && keys[at] == first + z ? rows[at++] : -1;
}

// `back` starts as -1.
KERNEL transpose(i64 outputs, i64 taps, const int* table, i64 rows, int* back) {
  TAKE(m, outputs, tap, taps);
  const int row = table[m * taps + tap];
  if (within(row, rows)) back[row * taps + tap] = m;
}
