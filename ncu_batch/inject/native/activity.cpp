#include "activity.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <unordered_map>
#include <unordered_set>

#include "api.h"
#include "host_calls.h"
#include "kernels.h"
#include "records.h"

namespace {

constexpr size_t buffer_size = size_t{1} << 19U;
constexpr int64_t clock_tolerance = 1'000'000'000;
constexpr uint32_t first_safe_to_disable = 130'001;  // before 13.0 Update 1, disabling the trace could deadlock
// Memsets stay traced while steps are timed, which costs a launch nothing. With no kind enabled, driver 580 releases a
// lock that it does not hold if a memset comes next, as it does in cuBLAS. The launch after that then never returns.
constexpr CUpti_ActivityKind lasting_kind = CUPTI_ACTIVITY_KIND_MEMSET;
constexpr std::array paused_kinds = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY};

std::atomic<bool> is_enabled{false};
std::atomic<uint64_t> launches{0};
std::atomic<uint32_t> last_correlation{0};
int64_t clock_offset = 0;  // from CUPTI's clock to ours

struct Taking {
  std::mutex mutex;
  std::unordered_map<std::string, uint32_t> name_ids;
};

Taking& taking() {
  static auto* const state = new Taking;
  return *state;
}

// Returns true if the buffer was on loan. One that another profiler has left with CUPTI is not ours to free.
bool set_on_loan(uint8_t* buffer, bool is_on_loan) {
  static auto* const mutex = new std::mutex;
  static auto* const on_loan = new std::unordered_set<uint8_t*>;
  const std::lock_guard lock(*mutex);
  return is_on_loan ? !on_loan->insert(buffer).second : on_loan->erase(buffer) != 0;
}

uint64_t CUPTIAPI time_of_day() {
  return static_cast<uint64_t>(std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count());
}

// torch's profiler leaves CUPTI with a clock that counts cycles. It sets that again for each profile.
void restore_clock() {
  uint64_t time = 0;
  CUPTI(cuptiGetTimestamp, &time);
  if (std::abs(static_cast<int64_t>(time_of_day() - time)) < clock_tolerance) return;
  CUPTI_TRY(cuptiActivityRegisterTimestampCallback, time_of_day);  // if it fails, launches have no times
}

int64_t measure_clock_offset() {
  uint64_t time = 0;
  CUPTI(cuptiGetTimestamp, &time);
  return static_cast<int64_t>(now() - time);
}

uint32_t name_id(const char* name) {
  auto& ids = taking().name_ids;
  const auto [place, is_new] = ids.try_emplace(name, ids.size());
  if (is_new) Event("name").with("id", place->second).with("kernel", name).with("name", demangled(name)).write();
  return place->second;
}

// The fields that are read here have had their places since these versions of the records.
void take(const CUpti_Activity* record, bool same_clock) {
  auto time = [&](uint64_t stamp) { return stamp && same_clock ? stamp + static_cast<uint64_t>(clock_offset) : 0; };
  auto sizes = [](int32_t x, int32_t y, int32_t z) {
    return std::array{static_cast<uint32_t>(x), static_cast<uint32_t>(y), static_cast<uint32_t>(z)};
  };
  if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel9*>(record);
    const char* name = kernel.name ? kernel.name : "";
    if (std::string_view(name) == "WaitNs") return;  // the profiler's own, one for each range
    records().add(TraceRecord{time(kernel.start), time(kernel.end), kernel.graphNodeId, kernel.correlationId,
                              name_id(name), kernel.deviceId, kernel.streamId,
                              sizes(kernel.gridX, kernel.gridY, kernel.gridZ),
                              sizes(kernel.blockX, kernel.blockY, kernel.blockZ), kernel.contextId, 0});
    launches += kernel.graphNodeId == 0;
    last_correlation = std::max(last_correlation.load(), uint32_t{kernel.correlationId});
  } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    const auto& copy = *reinterpret_cast<const CUpti_ActivityMemcpy5*>(record);
    records().add(CopyRecord{time(copy.start), time(copy.end), copy.deviceId, 0});
  } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
    const auto& fill = *reinterpret_cast<const CUpti_ActivityMemset4*>(record);
    records().add(CopyRecord{time(fill.start), time(fill.end), fill.deviceId, 0});
  }
}

void CUPTIAPI give_buffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = static_cast<uint8_t*>(std::malloc(buffer_size));
  *size = *buffer ? buffer_size : 0;
  *most_records = 0;
  set_on_loan(*buffer, true);
}

void CUPTIAPI take_buffer(CUcontext context, uint32_t stream, uint8_t* buffer, size_t /*size*/, size_t valid) {
  try {
    const std::lock_guard lock(taking().mutex);
    // torch's profiler gives CUPTI a clock of its own, in other units.
    const bool same_clock = std::abs(measure_clock_offset() - clock_offset) < clock_tolerance;
    for (CUpti_Activity* record = nullptr; CUPTI_TRY(cuptiActivityGetNextRecord, buffer, valid, &record) == 0;) {
      take(record, same_clock);
    }
    size_t dropped = 0;
    CUPTI(cuptiActivityGetNumDroppedRecords, context, stream, &dropped);
    if (dropped) Event("dropped").write();
  } catch (const std::exception&) {
    Event("dropped").write();
  }
  if (set_on_loan(buffer, false)) std::free(buffer);
}

}  // namespace

void start_tracing() {
  if (order()->is_block) restore_clock();
  std::unique_lock lock(taking().mutex);
  taking().name_ids.clear();
  lock.unlock();
  clock_offset = measure_clock_offset();
  CUPTI(cuptiActivityRegisterCallbacks, give_buffer, take_buffer);
  resume_tracing();
  CUPTI(cuptiActivityEnable, lasting_kind);
}

void stop_tracing() {
  uint32_t version = 0;
  CUPTI(cuptiGetVersion, &version);
  if (!is_enabled) return;
  if (version < first_safe_to_disable) return Event("still_tracing").write();
  is_enabled = false;
  for (auto kind : paused_kinds) CUPTI_TRY(cuptiActivityDisable, kind);
}

// Older releases can deadlock here while other threads launch. torch's profiler takes that risk after every profile.
void end_tracing() {
  if (!is_enabled.exchange(false)) return;
  for (auto kind : paused_kinds) CUPTI_TRY(cuptiActivityDisable, kind);
  CUPTI_TRY(cuptiActivityDisable, lasting_kind);
  CUPTI_TRY(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

void resume_tracing() {
  if (!order()->trace || is_enabled.exchange(true)) return;
  for (auto kind : paused_kinds) CUPTI(cuptiActivityEnable, kind);
}

void flush_trace(bool force) {
  write_host_calls();
  if (is_enabled) CUPTI_TRY(cuptiActivityFlushAll, force ? CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0);
}

uint64_t traced_launches() { return launches; }

uint32_t last_traced_correlation() { return last_correlation; }
