// CUPTI's activity API. Records are handed over only at a flush, so a process that ends without one loses them.

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <optional>
#include <set>
#include <utility>

#include "gpu.h"

namespace {

union Record {
  CUpti_ActivityKernel9 kernel;
  CUpti_ActivityMemcpy5 copy;
};

struct Tracer {
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  std::set<CUpti_ActivityKind> kinds;
  bool has_just_stopped = false;  // no kind is enabled any more, and no kernel has run since
  std::deque<Record> records;
  std::optional<uint64_t> held_since;
  size_t dropped = 0;
};

Tracer& tracer() {
  static auto* const the_tracer = new Tracer;
  return *the_tracer;
}

// A forced flush also gives the launches that have not finished, without their times.
std::vector<Record> take_records(bool forced) {
  const std::lock_guard lock(gpu_mutex());
  std::vector<Record> taken;
  for (auto& records = tracer().records; !records.empty(); records.pop_front()) {
    Record& record = records.front();
    const bool is_kernel = record.kernel.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    if (is_kernel && record.kernel.end > tracer().held_since.value_or(gpu_time())) {
      if (!forced) break;
      record.kernel.start = record.kernel.end = 0;
    }
    taken.push_back(record);
  }
  return taken;
}

}  // namespace

bool is_tracing() { return tracer().kinds.count(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) != 0; }

void trace(const Launch& launch) {
  tracer().has_just_stopped = false;
  if (!is_tracing()) return;
  if (setting("DROP_RECORDS")) {
    tracer().dropped++;
    return;
  }
  CUpti_ActivityKernel9& kernel = tracer().records.emplace_back().kernel;
  kernel.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  kernel.name = launch.name;
  kernel.start = launch.start;
  kernel.end = launch.start + launch.duration;
  kernel.contextId = launch.context ? launch.context->id : 0;
  kernel.deviceId = launch.context ? launch.context->device : 0;
  kernel.streamId = launch.stream;
  kernel.correlationId = launch.correlation;
  kernel.graphNodeId = launch.node;
  kernel.gridX = static_cast<int32_t>(launch.grid[0]);
  kernel.blockX = static_cast<int32_t>(launch.block[0]);
  kernel.gridY = kernel.gridZ = kernel.blockY = kernel.blockZ = 1;
}

void trace_copy(CUdevice device) {
  if (tracer().has_just_stopped && std::getenv("CUDA_INJECTION64_PATH")) std::abort();  // a real memset can deadlock
  if (!is_tracing()) return;
  CUpti_ActivityMemcpy5 copy{};
  copy.kind = CUPTI_ACTIVITY_KIND_MEMCPY;
  copy.deviceId = static_cast<uint32_t>(device);
  copy.start = gpu_time();
  copy.end = copy.start + 1000;
  tracer().records.emplace_back().copy = copy;
}

void hold_trace(bool held) { tracer().held_since = held ? std::optional(gpu_time()) : std::nullopt; }

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  FAIL_IF_TOLD();
  tracer().request = request;
  tracer().complete = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  FAIL_IF_TOLD();
  const std::lock_guard lock(gpu_mutex());
  tracer().kinds.insert(kind);
  tracer().has_just_stopped = false;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  uint32_t version = 0;
  cuptiGetVersion(&version);
  if (version < 130'001) std::abort();  // the real one could deadlock
  const std::lock_guard lock(gpu_mutex());
  tracer().kinds.erase(kind);
  tracer().has_just_stopped = tracer().kinds.empty();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
  FAIL_IF_TOLD();
  forbid_in_resource_callback();
  if (!tracer().request) return CUPTI_ERROR_INVALID_OPERATION;
  static auto* const flushing = new std::mutex;
  const std::lock_guard lock(*flushing);
  const std::vector<Record> records = take_records(flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  size_t given = 0;
  do {
    uint8_t* buffer = nullptr;
    size_t size = 0, most_records = 0;
    tracer().request(&buffer, &size, &most_records);
    const size_t count = std::min(records.size() - given, size / sizeof(Record));
    std::copy_n(records.data() + given, count, reinterpret_cast<Record*>(buffer));
    tracer().complete(nullptr, 0, buffer, size, count * sizeof(Record));
    given += count;
  } while (given < records.size());
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid, CUpti_Activity** record) {
  uint8_t* next = *record ? reinterpret_cast<uint8_t*>(*record) + sizeof(Record) : buffer;
  if (next >= buffer + valid) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext /*context*/, uint32_t /*stream*/, size_t* dropped) {
  const std::lock_guard lock(gpu_mutex());
  *dropped = std::exchange(tracer().dropped, 0);
  return CUPTI_SUCCESS;
}
