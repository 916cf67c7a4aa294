// Runs a grid of GPU threads as coroutines, and fails a launch that leaves its tensors, misaligns a load or hangs.
//
// Blocks, warps and lanes run last first, and each warp gets as far ahead as barriers let it. That is a legal order
// in which a kernel that counts on the natural one goes wrong.
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "cuda.h"

using u64 = unsigned long long;

extern char __start_shared_memory[], __stop_shared_memory[];
__shared__ __attribute__((used)) char keeps_the_section_alive;

namespace {

struct Barrier {
  unsigned waiting = 0, passed = 0;
};

struct Warp {
  Barrier barrier;
  u64 values[2][32];
};

struct Block {
  Index index;
  Barrier barrier;
  Warp warps[32];
  std::vector<char> shared = std::vector<char>(__stop_shared_memory - __start_shared_memory, 0x55);
};

struct Thread {
  jmp_buf place;
  bool started, done, asleep;
  Barrier* awaited;
  unsigned passed, number;
  Block* block;
  char stack[1 << 15];
};

std::vector<std::unique_ptr<Thread>> pool;
Thread* current;
jmp_buf scheduler;
Index size;
const char* fault;
void (*kernel)(const long long*);
const long long *words, *ranges;
int word_count, range_count;

void yield() {
  if (!_setjmp(current->place)) _longjmp(scheduler, 1);
}

[[noreturn]] void fail(const char* cause) {
  fault = cause;
  _longjmp(scheduler, 1);
}

void wait(Barrier& barrier, unsigned threads) {
  current->awaited = &barrier, current->passed = barrier.passed;
  if (++barrier.waiting == threads) barrier.waiting = 0, barrier.passed++;
  yield();
}

// What each lane of the warp gives.
const u64* exchange(unsigned lanes, u64 value) {
  if (lanes != ~0u) fail("only whole warps are emulated");
  Warp& warp = current->block->warps[current->number / 32];
  u64* values = warp.values[warp.barrier.passed % 2];
  values[current->number % 32] = value;
  wait(warp.barrier, 32);
  return values;
}

void serve() {
  while (true) {
    kernel(words);
    current->done = true;
    yield();
  }
}

void resume(Thread* thread) {
  current = thread, thread->awaited = nullptr;
  if (_setjmp(scheduler)) return;
  if (std::exchange(thread->started, true)) _longjmp(thread->place, 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {thread->stack, 0, sizeof thread->stack};
  makecontext(&context, serve, 0);
  setcontext(&context);
}

bool ready(const Thread& t) { return !t.done && !t.asleep && (!t.awaited || t.awaited->passed != t.passed); }

void advance(Block& block, std::unique_ptr<Thread>* threads, int count) {
  std::memcpy(__start_shared_memory, block.shared.data(), block.shared.size());
  for (int first = (count - 1) / 32 * 32; first >= 0; first -= 32)
    for (bool moved = true; std::exchange(moved, false);)
      for (int n = std::min(first + 32, count) - 1; n >= first && !fault; n--)
        if (ready(*threads[n])) resume(threads[n].get()), moved = true;
  std::memcpy(block.shared.data(), __start_shared_memory, block.shared.size());
}

// Runs these blocks side by side, to their end.
void run(std::vector<Block>& blocks) {
  const int each = size.x * size.y, count = each * blocks.size();
  while ((int)pool.size() < count) pool.emplace_back(new Thread)->started = false;
  for (int n = 0; n < count; n++) {
    Thread& t = *pool[n];
    t.done = t.asleep = false, t.awaited = nullptr, t.number = n % each, t.block = &blocks[n / each];
  }
  const auto any = [&](auto test) { return std::any_of(&pool[0], &pool[0] + count, [&](auto& t) { return test(*t); }); };
  for (int idle = 0; !fault && any([](Thread& t) { return !t.done; });) {
    idle = any(ready) ? 0 : idle + 1;
    if (idle > 10) fault = "threads wait for others that never come";
    for (int n = 0; n < count; n++) pool[n]->asleep = false;
    for (int b = blocks.size() - 1; b >= 0; b--) advance(blocks[b], &pool[b * each], each);
  }
}

void check(const char* at, long bytes) {
  const auto inside = [&](const void* start, const void* end) { return start <= at && at + bytes <= end; };
  if (inside(current->stack, current->stack + sizeof current->stack)) return;
  for (int n = 0; n < range_count; n += 2)
    if (inside((void*)ranges[n], (void*)ranges[n + 1])) return;
  if (!inside(words, words + word_count) && !inside(__start_shared_memory, __stop_shared_memory))
    fail("a thread reached outside the tensors");
}

}  // namespace

Index thread_index() { return {current->number % size.x, current->number / size.x}; }
Index block_index() { return current->block->index; }
Index block_size() { return size; }

void __syncthreads() { wait(current->block->barrier, size.x * size.y); }
void __nanosleep(unsigned) { current->asleep = true, yield(); }
u64 __shfl_sync(unsigned lanes, u64 value, int lane) { return exchange(lanes, value)[lane % 32]; }

u64 __shfl_up_sync(unsigned lanes, u64 value, int lanes_up) {
  const int lane = current->number % 32;
  return exchange(lanes, value)[lane < lanes_up ? lane : lane - lanes_up];
}

unsigned __reduce_min_sync(unsigned lanes, unsigned value) {
  const u64* values = exchange(lanes, value);
  return *std::min_element(values, values + 32);
}

unsigned __ballot_sync(unsigned lanes, bool value) {
  const u64* values = exchange(lanes, value);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; lane++) bits |= values[lane] << lane;
  return bits;
}

// GCC's sanitizers call these for every load and store of the kernels.
#define CHECK(bytes)                                                                  \
  void __asan_load##bytes##_noabort(const char* at) { check(at, bytes); } \
  void __asan_store##bytes##_noabort(const char* at) { check(at, bytes); }

extern "C" {
CHECK(1) CHECK(2) CHECK(4) CHECK(8) CHECK(16)
void __asan_loadN_noabort(const char* at, long bytes) { check(at, bytes); }
void __asan_storeN_noabort(const char* at, long bytes) { check(at, bytes); }
void __ubsan_handle_type_mismatch_v1(void*, void*) { fail("a thread used a misaligned address"); }

// Returns what went wrong, or null. `bounds` has the start and end of each tensor.
const char* launch(void (*function)(const long long*), const long long* arguments, int argument_count,
                   const long long* bounds, int bound_count, const unsigned* shape, bool cooperative) {
  kernel = function, words = arguments, word_count = argument_count, ranges = bounds, range_count = bound_count;
  size = {shape[2], shape[3]}, fault = nullptr;
  std::vector<Block> blocks;
  for (unsigned y = shape[1]; y-- && !fault;)
    for (unsigned x = shape[0]; x-- && !fault;) {
      blocks.emplace_back().index = {x, y};
      if (!cooperative || !(x || y)) run(blocks), blocks.clear();
    }
  if (fault) pool.clear();  // its threads are stuck half way
  return fault;
}
}
