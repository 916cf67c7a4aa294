// Furthest point sampling. A team of blocks shares a cloud's points, and agrees on the furthest in each round.
#include "common.cuh"

constexpr int HELD = 8;  // points that a thread keeps in registers; the distances of others live in `spill`

struct Point {
  float x, y, z;
};

// Brings a point's distance to the sample up to date, and returns its key. The least key is the furthest point.
// A point that has been taken has a negative distance.
INLINE u64 update(float& nearest, Point point, u32 row, Point last, u32 last_row) {
  const float squared = squared_length(point.x - last.x, point.y - last.y, point.z - last.z);
  nearest = row == last_row ? -1 : fminf(nearest, squared);
  return nearest < 0 ? NO_KEY : make_key(~__float_as_uint(nearest), row);
}

// Each round has two words of its own in `votes`, which start as zeros: the best key inverted, and the blocks so far.
INLINE u64 team_min(u64 key, u64* vote, i64 team) {
  atomicMax(vote, ~key);
  __threadfence();
  atomicAdd(vote + 1, 1ull);
  while (*(volatile u64*)(vote + 1) < team) __nanosleep(20);
  __threadfence();
  return ~*(volatile u64*)vote;
}

// A cloud's rows of `out` end at ends[cloud].
KERNEL __launch_bounds__(1024) sample(i64 blocks, i64 threads, const float* coordinates, const i64* offsets,
                                      const i64* ends, i64 clouds, i64 team, float* spill, u64* votes, i64* out) {
  __shared__ u64 of_warps[2][32], of_team;  // two sets in turn, so that one barrier in each round is enough
  const Point* pos = (const Point*)coordinates;
  const u32 lane = threadIdx.x % 32, member = blockIdx.x % team * threads + threadIdx.x, members = team * threads;
  int turn = 0;
  for (i64 cloud = blockIdx.x / team; cloud < clouds; cloud += blocks / team) {
    const u32 start = offsets[cloud], end = offsets[cloud + 1], first = start + member;
    const i64 last_slot = ends[cloud] - 1;
    Point held[HELD] = {};
    float nearest[HELD];
#pragma unroll
    for (int i = 0; i < HELD; i++) {
      const u32 row = first + i * members;
      if (row < end) held[i] = pos[row];
      nearest[i] = row < end ? __uint_as_float(INFINITE_BITS) : -1;
    }
    for (u32 row = first + HELD * members; row < end; row += members) spill[row] = __uint_as_float(INFINITE_BITS);

    u32 taken = start;
    for (i64 slot = cloud ? ends[cloud - 1] : 0; slot <= last_slot; slot++, turn ^= 1) {
      if (member == 0) out[slot] = taken;
      const Point last = pos[taken];
      u64 key = NO_KEY;
#pragma unroll
      for (int i = 0; i < HELD; i++) key = smaller(key, update(nearest[i], held[i], first + i * members, last, taken));
      for (u32 row = first + HELD * members; row < end; row += members)
        key = smaller(key, update(spill[row], pos[row], row, last, taken));

      key = warp_min(key);
      if (lane == 0) of_warps[turn][threadIdx.x / 32] = key;
      __syncthreads();
      key = warp_min(lane < threads / 32 ? of_warps[turn][lane] : NO_KEY);
      if (team > 1) {
        if (threadIdx.x == 0) of_team = team_min(key, votes + 2 * slot, team);
        __syncthreads();
        key = of_team;
      }
      taken = (u32)key;
    }
  }
}
