// Gives a CPU build of torch the NVTX back end that it lacks, and writes each event to the file $EVENTS.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <string>

#include <torch/csrc/profiler/stubs/base.h>

using namespace torch::profiler::impl;

extern "C" void event(const char* kind, const char* text) {
  static int file = open(getenv("EVENTS"), O_WRONLY | O_APPEND | O_CREAT, 0600);
  auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  auto line = std::to_string(getpid()) + "\t" + std::to_string(syscall(SYS_gettid)) + "\t" + std::to_string(now) +
              "\t" + kind + "\t" + text + "\n";
  if (write(file, line.data(), line.size()) < 0) abort();
}

// The type of `record`'s first argument depends on torch's version.
template <class Device, class... Others>
Device first_argument(void (ProfilerStubs::*)(Device, Others...) const);
using Device = decltype(first_argument(&ProfilerStubs::record));

struct Stubs : ProfilerStubs {
  void record(Device, ProfilerVoidEventStub*, int64_t*) const override {}
  float elapsed(const ProfilerVoidEventStub*, const ProfilerVoidEventStub*) const override { return 0; }
  void mark(const char* name) const override { event("mark", name); }
  void rangePush(const char* name) const override { event("push", name); }
  void rangePop() const override { event("pop", ""); }
  bool enabled() const override { return true; }
  void onEachDevice(std::function<void(int)>) const override {}
  void synchronize() const override {}
};

extern "C" void install() { registerCUDAMethods(new Stubs); }
