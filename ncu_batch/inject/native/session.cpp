#include "session.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "activity.h"
#include "nvtx.h"

namespace {

constexpr uint64_t second = 1'000'000'000;
constexpr uint32_t most_seconds_between_ticks = 5;
std::atomic<bool> region_is_expected{false};

// Processes tell each other, and ncu-batch tells them, through files that exist or not:
//   region   some process has a profiler region, so nothing outside one counts
//   open     a server is ready, and its window begins
//   pause    a loop is being timed
//   finish   save for the last time
bool is_signalled(const char* name) { return access((order()->scratch + '/' + name).c_str(), F_OK) == 0; }

// A card with no known data sheet gets its peak from these.
void describe_card(CUdevice device) {
  int multiprocessors = 0, kilohertz = 0;
  DRIVER_TRY(cuDeviceGetAttribute, &multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
  DRIVER_TRY(cuDeviceGetAttribute, &kilohertz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE, device);
  Event("card").with("multiprocessors", multiprocessors).with("clock_mhz", kilohertz / 1000).write();
}

// Labels know autograd's threads by their names.
void name_thread() {
  thread_local bool named = false;
  std::array<char, 16> name{};
  if (std::exchange(named, true) || pthread_getname_np(pthread_self(), name.data(), name.size())) return;
  Event("thread").with("id", thread_id()).with("name", name.data()).write();
}

}  // namespace

void expect_region() {
  region_is_expected = true;
  write_whole_file(order()->scratch + "/region", "");
}

Session::Session(CUpti_SubscriberHandle subscriber) : subscriber_(subscriber) {
  if (window_ == Window::provisional && is_signalled("region")) window_ = Window::closed;
  if (window_ == Window::provisional && is_signalled("pause")) window_ = Window::paused;
  if (is_signalled("open")) open_window();
  publish();
}

std::pair<CUstream, uint32_t> Session::key(CUstream stream) {
  return {stream, stream == CU_STREAM_PER_THREAD ? thread_id() : 0};
}

bool Session::is_captured(CUstream stream) const {
  if (captures_.empty() || !stream || stream == CU_STREAM_LEGACY) return false;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  DRIVER_TRY(cuStreamIsCapturing, stream, &status);  // other streams join a capture through events
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

Session::Context& Session::context(CUcontext handle) {
  const auto [place, is_new] = contexts_.try_emplace(handle);
  if (is_new) {
    const CurrentContext current(handle);
    DRIVER(cuCtxGetDevice, &place->second.device);
    describe_card(place->second.device);
  }
  return place->second;
}

template <class Action>
void Session::guarded(Context& own, const Action& action) {
  try {
    action();
  } catch (const std::exception& error) {
    Event("error").with("text", error.what()).write();
    own.failed = true;
    try {
      if (own.profiler) own.profiler->disable();
    } catch (const std::exception& further) {
      Event("error").with("text", further.what()).write();
    }
    own.profiler.reset();
  }
}

void Session::launch_begins(CUcontext handle, CUstream stream, const Work& work, const LaunchRecord& record) {
  launching_ = nullptr;
  if (window_ == Window::over) return;
  if (status_.saved || !status_.all_launches) {
    // On disk at once: from here on, a sudden end of the process may lose launches.
    status_.saved = 0;
    Event("working").write();
    records().flush();
  }
  Context& own = context(handle);
  own.needs |= work.needs;
  name_thread();
  has_collectives_ |= work.collective;
  status_.kernel = work.kernel;
  status_.other_stream = status_.all_launches && key(stream) != last_stream_;
  // Waiting for the GPU would spoil a capture that is under way.
  if (is_counting() && !own.failed && captures_.empty()) guarded(own, [&] { place_boundary(handle, own, work); });
  if (work.delay) delayed_ = true;
  last_stream_ = key(stream);
  steps_at_last_launch_ = finished_steps();

  launching_ = &own;
  launch_counts_ = is_counting() && (work.graph || !work.collective);
  launch_ = record;
  launch_.issued = now();
  launch_.kernel = work.kernel;
  launch_.graph = work.graph;
  launch_.range = own.profiler ? own.profiler->range() : 0;
  launch_.thread = thread_id();
  launch_.device = static_cast<uint32_t>(own.device);
}

void Session::place_boundary(CUcontext handle, Context& own, const Work& work) {
  const CounterSet wanted = work.needs | order()->preload;
  if (!own.profiler && wanted) own.profiler.emplace(handle, own.device);
  if (!own.profiler) return;
  Profiler& profiler = *own.profiler;
  const bool is_open = profiler.range() != 0;
  if (work.joined && (is_open || order()->isolate)) return;

  const CounterSet needed = wanted & ~profiler.counters() ? profiler.fitting(wanted) : wanted;
  const bool is_covered = (needed & ~profiler.counters()) == 0;
  const bool at_step_end = finished_steps() != steps_at_last_launch_;
  const bool may_wait = !delayed_ && (!has_collectives_ || at_step_end);
  const uint64_t skip = had_region_ == order()->wait_for_region ? order()->skip : 0;  // it was counted in that window
  const bool per_launch = order()->per_launch || (order()->find_steps && window_ == Window::provisional);
  const bool wants_own_value = per_launch && (work.needs || work.unknown) && status_.launches >= skip;
  const bool chosen = is_open && may_wait && (wants_own_value || work.delay || tick_is_due(profiler));
  const bool forced = (needed || (work.delay && profiler.counters())) && (!is_open || !is_covered);
  if (!chosen && !forced) return;

  // Changing the counters costs a hundred boundaries, so the pass is filled with others that the program has needed.
  const CounterSet counters = is_covered ? profiler.counters() : profiler.fitting(own.needs, needed);
  wait_in_boundary([&] { profiler.open_range(++ranges_, counters); });
}

bool Session::tick_is_due(const Profiler& profiler) const {
  const bool inside_step = finished_steps() && finished_steps() == steps_at_last_launch_;
  // A tick empties the GPU's queue, and a whole job would pay for that for hours. So its ticks grow further apart.
  const uint64_t seconds = order()->tally ? std::min(ranges_, most_seconds_between_ticks) : 1;
  return order()->ticks && now() - profiler.opened_at() > (inside_step ? seconds + 1 : seconds) * second;
}

void Session::wait_in_boundary(const std::function<void()>& action) {
  records().flush();
  status_.boundary_since = now();
  records().show(status_);
  auto leave = [this] {
    status_.boundary_time += now() - std::exchange(status_.boundary_since, 0);
    records().show(status_);
  };
  try {
    action();
  } catch (const std::exception&) {
    leave();
    throw;
  }
  leave();
}

void Session::launch_ends(bool succeeded) {
  Context* own = std::exchange(launching_, nullptr);
  if (!own) return;
  if (succeeded) {
    last_launch_ = launch_;
    if (!order()->tally) records().add(launch_);
    if (order()->tally && is_counting()) own->tally.add(launch_);
    status_.all_launches++;
    status_.launches += launch_counts_;
    single_launches_ += launch_.kernel != 0;
    if (launch_.range) own->profiler->count_launch();
  }
  if (order()->isolate && launch_.range && !delayed_) {
    guarded(*own, [&] { wait_in_boundary([&] { own->profiler->close_range(); }); });
  }
}

void Session::save() {
  for (auto& entry : contexts_) entry.second.tally.write();
  if (!captures_.empty()) return;
  for (auto& entry : contexts_) {
    Context& own = entry.second;
    guarded(own, [&] {
      const CurrentContext current(entry.first);
      if (!status_.saved) DRIVER(cuCtxSynchronize, );
      if (own.profiler) own.profiler->decode();
    });
  }
  if (!status_.saved) {
    flush_trace(true);
    records().flush();
    Event("saved").with("launches", status_.all_launches).with("time", now()).write();
    status_.saved = 1;
  }
  publish();
}

void Session::publish() {
  records().flush();
  status_.in_region = window_ == Window::open;
  status_.paused = window_ == Window::paused;
  status_.over = window_ == Window::over;
  records().show(status_);
}

// Another process can count on the GPU only once we have let go of it.
void Session::release() {
  for (auto& entry : contexts_) {
    Context& own = entry.second;
    if (!own.profiler || !own.profiler->is_enabled() || own.profiler->range()) continue;
    guarded(own, [&] {
      const CurrentContext current(entry.first);
      own.profiler->decode();
      own.profiler->disable();
    });
  }
}

void Session::region_opens() {
  if (order()->own_region || region_is_expected) open_window();
}

void Session::open_window() {
  if (window_ == Window::open || window_ == Window::over) return;
  if (is_counting()) save();
  if (!std::exchange(had_region_, true)) status_.launches = 0;
  window_ = Window::open;
  write_whole_file(order()->scratch + "/region", "");
  Event("region").with("opens", true).with("time", now()).write();
  publish();
  // Setting up takes half a second, which would otherwise fall inside the program's first step.
  for (auto& entry : contexts_) {
    Context& own = entry.second;
    if (!own.needs || own.failed || order()->isolate || !captures_.empty()) continue;
    guarded(own, [&] {
      const CurrentContext current(entry.first);
      const bool is_set_up = own.profiler && own.profiler->is_enabled();
      place_boundary(entry.first, own, Work{0, 0, is_set_up ? own.profiler->counters() : own.needs});
    });
  }
}

// A stop without a start only saves. The injected Python uses that before `os._exit`.
void Session::region_closes() {
  if (window_ == Window::open && (order()->own_region || region_is_expected)) {
    window_ = Window::closed;
    Event("region").with("opens", false).with("time", now()).write();
    if (order()->one_region && captures_.empty()) finish();
  }
  if (window_ != Window::over) save();
  records().flush();
  // Letting go stalls the GPU for a moment. From our thread, that could fall inside the timed steps.
  if (region_is_expected && captures_.empty()) release();
}

void Session::context_ends(CUcontext handle) {
  if (!contexts_.count(handle)) return;
  if (window_ != Window::over) save();
  release();
  contexts_.erase(handle);
}

void Session::process_ends() {
  if (window_ == Window::over) return;
  uint32_t enabled = 0;
  CUPTI_TRY(cuptiGetCallbackState, &enabled, subscriber_, CUPTI_CB_DOMAIN_DRIVER_API,
            CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel);
  if (!enabled) Event("blind").with("text", "another tool in the program shut CUPTI down").write();
  captures_.clear();
  save();
  release();
  window_ = Window::over;
}

void Session::finish() {
  if (window_ == Window::over) return;
  save();
  release();
  window_ = Window::over;
  Event("finished").write();
  publish();
}

void Session::step_aside() {
  if (!captures_.empty()) return;
  finish();
  stop_tracing();
  for (auto id : {CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx}) {
    CUPTI_TRY(cuptiEnableCallback, 0, subscriber_, CUPTI_CB_DOMAIN_DRIVER_API, id);
  }
}

// Without a trace this is a guess, from the kinds of kernel that are known to wait.
bool Session::gpu_is_idle() const {
  if (!order()->trace) return !has_collectives_ && !delayed_;
  return traced_launches() >= single_launches_ && last_traced_correlation() >= last_launch_.correlation;
}

void Session::follow_signals() {
  if ((window_ == Window::provisional || window_ == Window::paused) && is_signalled("region")) {
    window_ = Window::closed;
    status_.launches = 0;
    save();
  }
  if (!captures_.empty()) return;
  if (window_ == Window::closed && is_signalled("open")) open_window();
  if (window_ == Window::paused && !is_signalled("pause")) window_ = Window::provisional;
  if (window_ == Window::provisional && !delayed_ && is_signalled("pause")) {
    window_ = Window::paused;
    wait_in_boundary([this] { save(); });
    Event("paused").with("launches", status_.all_launches).write();
  }
  if (is_signalled("finish")) finish();
}

void Session::look_around() {
  if (window_ != Window::over) follow_signals();
  // Saving waits for the GPU, so it is done only when that cannot hold up the program.
  const bool is_quiet = now() - last_launch_.issued > second && captures_.empty();
  if (window_ != Window::over && !status_.saved && is_quiet && gpu_is_idle()) wait_in_boundary([this] { save(); });
  if (!is_counting() && captures_.empty()) release();
  publish();
}
