// A CUDA driver that prints what it is asked to launch, for testing the calls to it. Its contexts are 100 + device.
#include <cstdio>
#include <cstring>
#include <map>
#include <string>

namespace {

constexpr int OUT_OF_MEMORY = 2, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NOT_FOUND = 500, OUT_OF_RESOURCES = 701;
thread_local long context;

int init(unsigned) { return 0; }
int device(int* handle, int index) { return *handle = index, 0; }
int retain(long* handle, int index) { return *handle = 100 + index, 0; }
int push(long handle) { return context ? INVALID_CONTEXT : (context = handle, 0); }
int pop(long* handle) { return *handle = context, context = 0, 0; }

int load(long* module, const char* image) {
  *module = context;
  return context == 102 ? OUT_OF_MEMORY : std::memcmp(image, "\177ELF", 4) ? INVALID_IMAGE : 0;
}

int function(char** handle, long module, const char* name) {
  *handle = strdup(name);
  return module == context ? 0 : INVALID_CONTEXT;
}

// Prints the first five arguments.
template <bool cooperative>
int launch(char* name, unsigned x, unsigned y, unsigned z, unsigned u, unsigned v, unsigned w, unsigned shared,
           long stream, void** args) {
  if (u * v > 1024) return OUT_OF_RESOURCES;
  const auto whole = [&](int n) { return *(long long*)args[n]; };
  std::printf("%s %d context %ld stream %ld grid %u %u %u block %u %u %u shared %u: %lld %g %lld %lld %g\n", name,
              cooperative, context, stream, x, y, z, u, v, w, shared, whole(0), **(float**)args[1], whole(2), whole(3),
              *(double*)args[4]);
  return std::fflush(stdout);
}

}  // namespace

extern "C" int cuGetProcAddress_v2(const char* name, void** found, int, unsigned long long, void*) {
  static std::map<std::string, void*> known = {
      {"cuInit", (void*)init},
      {"cuDeviceGet", (void*)device},
      {"cuDevicePrimaryCtxRetain", (void*)retain},
      {"cuCtxPushCurrent", (void*)push},
      {"cuCtxPopCurrent", (void*)pop},
      {"cuModuleLoadData", (void*)load},
      {"cuModuleGetFunction", (void*)function},
      {"cuLaunchKernel", (void*)launch<false>},
      {"cuLaunchCooperativeKernel", (void*)launch<true>},
  };
  return (*found = known[name]) ? 0 : NOT_FOUND;
}
