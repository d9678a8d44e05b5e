// The entry point, and the CUDA calls that the library listens to.
// It never breaks the program: after any failure it records the cause and steps aside.

#include <csignal>
#include <thread>
#include <utility>

#include "activity.h"
#include "nvtx.h"
#include "session.h"

namespace {

Session* session = nullptr;  // never freed: callbacks can come after static destructors have run
std::timed_mutex* background = nullptr;
std::atomic<bool> is_exiting{false};
thread_local bool in_our_code = false;

// Runs our code so that its own CUDA calls are passed over, and nothing is thrown into the program.
template <class Action>
void run_guarded(const Action& action) {
  const bool before = std::exchange(in_our_code, true);
  try {
    action();
  } catch (const std::exception& error) {
    static std::atomic<int> reported{0};
    if (reported++ < 10) Event("blind").with("text", error.what()).write();
    records().flush();
  }
  in_our_code = before;
}

template <class Action>
void with_session(const Action& action) {
  if (!session || is_forked_from_cuda()) return;
  const std::lock_guard lock(session->mutex);
  run_guarded(action);
}

void at_exit() {
  if (is_forked_from_cuda() || is_exiting.exchange(true)) return;
  const std::unique_lock idle(*background, std::chrono::seconds(5));
  const std::lock_guard lock(session->mutex);
  run_guarded([] { session->process_ends(); });
}

void keep_looking() {
  sigset_t signals;
  sigfillset(&signals);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);  // they are meant for the program's threads
  for (unsigned turn = 1;; turn++) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    const std::lock_guard busy(*background);
    if (is_exiting) return;
    run_guarded([turn] {
      if (turn % 20 == 0) flush_trace(false);
      const std::lock_guard lock(session->mutex);
      session->look_around();
    });
  }
}

struct Call {
  const CUpti_CallbackData& data;
  bool per_thread;  // the null stream is the thread's own

  template <class Parameters>
  const Parameters& parameters() const {
    return *static_cast<const Parameters*>(data.functionParams);
  }
  bool enters() const { return data.callbackSite == CUPTI_API_ENTER; }
  bool succeeded() const { return !enters() && *static_cast<const CUresult*>(data.functionReturnValue) == 0; }
  CUstream stream(CUstream given) const { return !given && per_thread ? CU_STREAM_PER_THREAD : given; }
};

template <class FindWork>
void launch(const Call& call, CUstream given, LaunchRecord record, const FindWork& find_work) {
  if (!call.enters()) {
    if (!*call.data.correlationData) return;
    const std::lock_guard lock(session->mutex, std::adopt_lock);
    session->launch_ends(call.succeeded());
    return;
  }
  // Handlers run last in, first out, so this one runs while the CUDA runtime and CUPTI are still up.
  [[maybe_unused]] static const int registered = std::atexit(at_exit);
  session->mutex.lock();
  *call.data.correlationData = 1;
  if (!call.data.context || session->is_captured(call.stream(given))) return;  // nothing will run
  record.correlation = call.data.correlationId;
  session->launch_begins(call.data.context, call.stream(given), find_work(), record);
}

template <class Sizes>
void launch_kernel(const Call& call, CUfunction function, const Sizes& sizes) {
  LaunchRecord record{};
  record.grid = {sizes.gridDimX, sizes.gridDimY, sizes.gridDimZ};
  record.block = {sizes.blockDimX, sizes.blockDimY, sizes.blockDimZ};
  launch(call, sizes.hStream, record, [&] { return session->kernels.kernel(function, call.data.symbolName); });
}

void on_launch(const Call& call) {
  const auto& given = call.parameters<cuLaunchCooperativeKernel_params>();  // cuLaunchKernel's begin alike
  launch_kernel(call, given.f, given);
}

void on_extended_launch(const Call& call) {
  const auto& given = call.parameters<cuLaunchKernelEx_params>();
  launch_kernel(call, given.f, given.config ? *given.config : CUlaunchConfig{});
}

void on_graph_launch(const Call& call) {
  const auto& given = call.parameters<cuGraphLaunch_params>();
  launch(call, given.hStream, {}, [&] { return session->kernels.graph(given.hGraph); });
}

void on_old_launch(const Call& call) {
  throw std::runtime_error(std::string("the program launches through ") + call.data.functionName);
}

void on_begin_capture(const Call& call) {
  const std::lock_guard lock(session->mutex);
  CUstream stream = call.stream(call.parameters<CUstream>());
  if (call.enters()) {
    *call.data.correlationData = session->is_captured(stream);
    session->capture_begins(stream);
  } else if (!call.succeeded() && !*call.data.correlationData) {
    session->capture_ends(stream);
  }
}

void on_end_capture(const Call& call) {
  const std::lock_guard lock(session->mutex);
  CUstream stream = call.stream(call.parameters<CUstream>());
  if (!call.enters() && !session->is_captured(stream)) session->capture_ends(stream);
}

// Every form of the call begins with these two arguments.
void on_instantiate(const Call& call) {
  if (!call.succeeded()) return;
  const auto& given = call.parameters<cuGraphInstantiateWithFlags_params>();
  const std::lock_guard lock(session->mutex);
  session->kernels.graph_destroyed(*given.phGraphExec);
  session->kernels.graph_defined(*given.phGraphExec, given.hGraph);
  cuuint64_t flags = 0;
  DRIVER(cuGraphExecGetFlags, *given.phGraphExec, &flags);
  if (flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) Event("device_graph").write();
}

template <class Parameters, void (*change)(const Parameters&)>
void on_graph_change(const Call& call) {
  if (!call.succeeded()) return;
  const std::lock_guard lock(session->mutex);
  change(call.parameters<Parameters>());
}

void update(const cuGraphExecUpdate_v2_params& given) {
  session->kernels.graph_defined(given.hGraphExec, given.hGraph);
}

void set_kernel(const cuGraphExecKernelNodeSetParams_v2_params& given) {
  session->kernels.graph_gains(given.hGraphExec, *given.nodeParams);
}

void set_child(const cuGraphExecChildGraphNodeSetParams_params& given) {
  session->kernels.graph_gains(given.hGraphExec, given.childGraph);
}

void set_node(const cuGraphExecNodeSetParams_params& given) {
  const CUgraphNodeParams& node = *given.nodeParams;
  if (node.type == CU_GRAPH_NODE_TYPE_GRAPH) session->kernels.graph_gains(given.hGraphExec, node.graph.graph);
  if (node.type != CU_GRAPH_NODE_TYPE_KERNEL) return;
  CUDA_KERNEL_NODE_PARAMS kernel{};
  kernel.func = node.kernel.func;
  kernel.kern = node.kernel.kern;
  session->kernels.graph_gains(given.hGraphExec, kernel);
}

void set_enabled(const CUgraphExec& graph) { session->kernels.graph_varies(graph); }

void destroy(const CUgraphExec& graph) { session->kernels.graph_destroyed(graph); }

void on_load_module(const Call& call) {
  if (call.enters()) Kernels::load_call_begins();
  if (call.succeeded()) session->kernels.load_call_ends(*call.parameters<CUmodule*>());
}

// Under lazy loading, a module may be loaded only when one of its functions is asked for.
void on_get_function(const Call& call) {
  if (call.enters()) Kernels::load_call_begins();
  CUmodule module = nullptr;
  if (call.succeeded() && DRIVER_TRY(cuFuncGetModule, &module, *call.parameters<CUfunction*>()) == CUDA_SUCCESS) {
    session->kernels.load_call_ends(module);
  }
}

void on_synchronize(const Call& call) {
  if (!call.enters()) session->host_waited();
}

void on_profiler_start(const Call& call) {
  const std::lock_guard lock(session->mutex);
  if (!call.enters()) session->region_opens();
}

void on_profiler_stop(const Call& call) {
  const std::lock_guard lock(session->mutex);
  if (call.enters()) session->region_closes();
}

struct Handler {
  void (*handle)(const Call&);
  bool per_thread = false;
};

#define ID(name) CUPTI_DRIVER_TRACE_CBID_##name
#define WITH_PER_THREAD(name, handle) \
  {ID(name), {handle}}, {             \
    ID(name##_ptsz), { handle, true } \
  }
constexpr CUpti_CallbackId cuda_13_context_synchronize = 800;

const std::unordered_map<CUpti_CallbackId, Handler>& driver_handlers() {
  static const auto* const handlers = new std::unordered_map<CUpti_CallbackId, Handler>{
      WITH_PER_THREAD(cuLaunchKernel, on_launch),
      WITH_PER_THREAD(cuLaunchCooperativeKernel, on_launch),
      WITH_PER_THREAD(cuLaunchKernelEx, on_extended_launch),
      WITH_PER_THREAD(cuGraphLaunch, on_graph_launch),
      {ID(cuLaunch), {on_old_launch}},
      {ID(cuLaunchGrid), {on_old_launch}},
      {ID(cuLaunchGridAsync), {on_old_launch}},
      {ID(cuLaunchCooperativeKernelMultiDevice), {on_old_launch}},
      WITH_PER_THREAD(cuStreamBeginCapture, on_begin_capture),
      WITH_PER_THREAD(cuStreamBeginCapture_v2, on_begin_capture),
      WITH_PER_THREAD(cuStreamBeginCaptureToGraph, on_begin_capture),
      WITH_PER_THREAD(cuStreamEndCapture, on_end_capture),
      {ID(cuGraphInstantiate), {on_instantiate}},
      {ID(cuGraphInstantiate_v2), {on_instantiate}},
      {ID(cuGraphInstantiateWithFlags), {on_instantiate}},
      WITH_PER_THREAD(cuGraphInstantiateWithParams, on_instantiate),
      {ID(cuGraphExecUpdate), {on_graph_change<cuGraphExecUpdate_v2_params, update>}},
      {ID(cuGraphExecUpdate_v2), {on_graph_change<cuGraphExecUpdate_v2_params, update>}},
      {ID(cuGraphExecKernelNodeSetParams_v2), {on_graph_change<cuGraphExecKernelNodeSetParams_v2_params, set_kernel>}},
      {ID(cuGraphExecChildGraphNodeSetParams), {on_graph_change<cuGraphExecChildGraphNodeSetParams_params, set_child>}},
      {ID(cuGraphExecNodeSetParams), {on_graph_change<cuGraphExecNodeSetParams_params, set_node>}},
      {ID(cuGraphNodeSetEnabled), {on_graph_change<CUgraphExec, set_enabled>}},
      {ID(cuGraphExecDestroy), {on_graph_change<CUgraphExec, destroy>}},
      {ID(cuModuleLoad), {on_load_module}},
      {ID(cuModuleLoadData), {on_load_module}},
      {ID(cuModuleLoadDataEx), {on_load_module}},
      {ID(cuModuleLoadFatBinary), {on_load_module}},
      {ID(cuLibraryGetModule), {on_load_module}},
      {ID(cuModuleGetFunction), {on_get_function}},
      {ID(cuKernelGetFunction), {on_get_function}},
      {ID(cuCtxSynchronize), {on_synchronize}},
      {cuda_13_context_synchronize, {on_synchronize}},
      {ID(cuEventSynchronize), {on_synchronize}},
      WITH_PER_THREAD(cuStreamSynchronize, on_synchronize),
      {ID(cuProfilerStart), {on_profiler_start}},
      {ID(cuProfilerStop), {on_profiler_stop}},
  };
  return *handlers;
}

void on_resource(CUpti_CallbackId id, const CUpti_ResourceData& resource) {
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) {
    const std::lock_guard lock(session->mutex);
    session->context_ends(resource.context);
    return;
  }
  const auto& module = *static_cast<const CUpti_ModuleResourceData*>(resource.resourceDescriptor);
  if (id == CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING) session->kernels.module_unloaded(module.moduleId);
  if (id == CUPTI_CBID_RESOURCE_MODULE_LOADED) {
    session->kernels.module_loaded(module.moduleId, {module.pCubin, module.cubinSize});
  }
}

void CUPTIAPI on_callback(void* /*user*/, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* details) {
  if (is_forked_from_cuda()) return;
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
    run_guarded([&] { on_resource(id, *static_cast<const CUpti_ResourceData*>(details)); });
    return;
  }
  if (in_our_code) return;
  const auto& data = *static_cast<const CUpti_CallbackData*>(details);
  if (data.callbackSite == CUPTI_API_ENTER) *data.correlationData = 0;
  run_guarded([&] {
    if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) {
      const bool starts = id == CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStart_v4000;
      (starts ? on_profiler_start : on_profiler_stop)({data, false});
    } else {
      const Handler& handler = driver_handlers().at(id);
      handler.handle({data, handler.per_thread});
    }
  });
}

void subscribe() {
  load_libraries();
  uint32_t version = 0;
  CUPTI(cuptiGetVersion, &version);
  Event("start").with("time", now()).with("cupti", version).write();
  CUpti_SubscriberHandle subscriber = nullptr;
  CUPTI(cuptiSubscribe, &subscriber, on_callback, nullptr);
  session = new Session(subscriber);
  background = new std::timed_mutex;
  for (const auto& entry : driver_handlers()) {
    const CUptiResult result = CUPTI_TRY(cuptiEnableCallback, 1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, entry.first);
    if (entry.first != cuda_13_context_synchronize) check(result, "cuptiEnableCallback");
  }
  for (auto id : {CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStart_v4000, CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStop_v4000}) {
    CUPTI(cuptiEnableCallback, 1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API, id);
  }
  for (auto id : {CUPTI_CBID_RESOURCE_MODULE_LOADED, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING,
                  CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING}) {
    CUPTI(cuptiEnableCallback, 1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, id);
  }
  if (order()->trace) start_tracing();
  records().flush();
  std::thread(keep_looking).detach();
}

}  // namespace

// The driver calls this as it starts, and sometimes twice.
extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
  static std::atomic<bool> called{false};
  if (!order() || called.exchange(true)) return 1;
  watch_forks(true);
  run_guarded(subscribe);
  return 1;
}

// inject/library.py calls the rest.

extern "C" __attribute__((visibility("default"))) void ncu_batch_expect_region() {
  if (!order()) return;
  expect_region();
  with_session([] { session->look_around(); });
}

extern "C" __attribute__((visibility("default"))) void ncu_batch_progress(uint64_t* launches, uint64_t* kernels) {
  with_session([=] {
    *launches = session->launches();
    *kernels = session->kernels.known();
  });
}

extern "C" __attribute__((visibility("default"))) void ncu_batch_step_aside() {
  with_session([] { session->step_aside(); });
}
