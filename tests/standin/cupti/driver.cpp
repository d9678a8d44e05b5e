// The driver. A stand-in kernel's one argument is a text: its duration, whether it waits, whether it signals, and
// then each counter that it moves, with the amount. PTX always compiles to the bundled tiny_matmul.

#include <dlfcn.h>
#include <elf.h>
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <fstream>
#include <sstream>
#include <utility>

#include "gpu.h"

struct CUmod_st {
  uint32_t id;
  std::string cubin;
  std::once_flag loaded{};
};

struct CUfunc_st {
  CUmodule module;
  std::string name;
  bool is_kernel = false;  // a CUkernel, whose module is loaded only when it is needed
};

struct CUgraphNode_st {
  CUfunction function;
  Launch launch;
};

struct CUgraph_st {
  std::vector<CUgraphNode_st> nodes;
};

struct CUgraphExec_st {
  CUgraph_st graph;
  cuuint64_t flags;
};

namespace {

constexpr uint64_t longest_wait = 120'000'000'000;  // so that no test leaves a process for good
constexpr uint32_t default_stream = 7;

std::atomic<pid_t> initialized_in{0}, primary_in{0};
std::atomic<uint32_t> correlations{0}, modules{0};
CUctx_st primary;
thread_local std::array<CUcontext, 8> context_stack{};
thread_local size_t context_depth = 0;

// Under the mutex.
uint64_t busy_until = 0, waiting_since = 0;
CUstream capturing = nullptr;
CUgraph captured = nullptr;
bool capture_is_spoilt = false;

CUcontext& current_context() { return context_stack.at(context_depth); }

// A child that is forked after cuInit cannot use CUDA.
bool is_initialized() { return initialized_in == getpid(); }

// Under the stand-ins for ncu and nsys, the plain stand-in driver tells them of a call.
template <class Function>
Function* plain(const char* name) {
  const char* path = std::getenv("STANDIN_PLAIN_DRIVER");
  if (!path || !std::getenv("STANDIN_SOCKET")) return nullptr;
  return reinterpret_cast<Function*>(dlsym(dlopen(path, RTLD_LAZY), name));
}

// Runs `body` between the callbacks of its entry and exit. It gets the call's correlation id.
template <class Body>
CUresult api_call(CUpti_CallbackId id, const char* name, const void* parameters, const char* symbol, const Body& body) {
  if (!is_initialized()) return CUDA_ERROR_NOT_INITIALIZED;
  if (!current_context()) return CUDA_ERROR_INVALID_CONTEXT;
  uint64_t kept = 0xBAD;  // CUPTI does not clear it
  CUresult result = CUDA_SUCCESS;
  CUpti_CallbackData data{CUPTI_API_ENTER,   name, parameters, &result,       symbol,
                          current_context(), 1,    &kept,      ++correlations};
  call_back(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  result = body(data.correlationId);
  data.callbackSite = CUPTI_API_EXIT;
  call_back(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  return result;
}
#define API_CALL(name, ...) api_call(CUPTI_DRIVER_TRACE_CBID_##name, #name, __VA_ARGS__)

void tell_of_module(CUpti_CallbackId id, CUmodule module) {
  CUpti_ModuleResourceData details{module->id, module->cubin.size(), module->cubin.data()};
  const CUpti_ResourceData resource{current_context(), {}, &details};
  call_back(CUPTI_CB_DOMAIN_RESOURCE, id, &resource);
}

void load(CUmodule module) {
  std::call_once(module->loaded, tell_of_module, CUPTI_CBID_RESOURCE_MODULE_LOADED, module);
}

// The section headers come last in our cubins.
std::string cubin_of(const void* image) {
  const auto* bytes = static_cast<const char*>(image);
  if (std::strncmp(bytes, ELFMAG, SELFMAG) == 0) {
    Elf64_Ehdr header{};
    std::memcpy(&header, image, sizeof header);
    return {bytes, header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr)};
  }
  const char* path = std::getenv("STANDIN_TINY_MATMUL");
  std::ostringstream compiled;
  compiled << std::ifstream(path ? path : "").rdbuf();
  return compiled.str();
}

Launch describe(CUfunction function, unsigned grid, unsigned block, CUstream stream, void** arguments) {
  Launch launch;
  launch.name = function->name.c_str();
  launch.grid = {grid, 1, 1};
  launch.block = {block, 1, 1};
  launch.stream = stream ? static_cast<uint32_t>(reinterpret_cast<uintptr_t>(stream)) : default_stream;
  if (function->name == "tiny_matmul") {
    const double products = 1.0 * grid * *static_cast<uint32_t*>(arguments[1]);
    launch.duration = 5000;
    launch.counts = {{"sm__ops_path_tensor_op_hmma_src_fp16_dst_fp32.sum", 8192 * products}};
    return launch;
  }
  std::istringstream text(static_cast<const char*>(arguments[0]));
  text >> launch.duration >> launch.waits >> launch.signals;
  for (std::string counter; text >> counter;) text >> launch.counts[counter];
  return launch;
}

// These two need the mutex.
void set_waiting(bool waits) {
  waiting_since = waits ? gpu_time() : 0;
  hold_trace(waits);
}

void run(Launch launch, uint32_t correlation) {
  if (launch.waits || launch.signals) set_waiting(launch.waits);
  launch.correlation = correlation;
  launch.start = std::max(busy_until, gpu_time());
  busy_until = launch.start + launch.duration;
  trace(launch);
  if (Counts* range = current_context()->range) {
    // As on an H200: a traced kernel has more instructions, and is not patched.
    for (const auto& [counter, amount] : launch.counts) {
      if (!is_tracing() || counter.find("sass") == std::string::npos) (*range)[counter] += amount;
    }
    if (is_tracing()) (*range)["smsp__inst_executed.sum"] += 4136;
  }
}

CUresult submit(CUfunction function, CUstream stream, const Launch& launch, uint32_t correlation) {
  if (!launch.grid[0]) return CUDA_ERROR_INVALID_VALUE;
  load(function->module);
  const std::lock_guard lock(gpu_mutex());
  if (captured && stream == capturing) {
    captured->nodes.push_back({function, launch});
    captured->nodes.back().launch.node = captured->nodes.size();
  } else {
    run(launch, correlation);
  }
  return CUDA_SUCCESS;
}

CUresult succeed(uint32_t /*correlation*/) { return CUDA_SUCCESS; }

}  // namespace

CUresult wait_for_gpu() {
  for (;; usleep(200)) {
    const std::lock_guard lock(gpu_mutex());
    capture_is_spoilt |= captured != nullptr;
    if (captured) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (gpu_time() > std::max(busy_until, waiting_since ? waiting_since + longest_wait : 0)) return CUDA_SUCCESS;
  }
}

CUresult cuInit(unsigned /*flags*/) {
  pid_t nobody = 0;
  const char* path = std::getenv("CUDA_INJECTION64_PATH");
  if (initialized_in.compare_exchange_strong(nobody, getpid()) && path) {
    usleep(400'000);  // as the real driver takes, and the guardian needs to see a short-lived process
    auto* initialize = reinterpret_cast<int (*)()>(dlsym(dlopen(path, RTLD_LAZY), "InitializeInjection"));
    for (int time = 0; initialize && time < 2; time++) initialize();  // the real driver has been seen to do that
  }
  return is_initialized() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

// Contexts

CUresult cuDeviceGetCount(int* count) {
  *count = 1;
  return is_initialized() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  if (auto* tell = plain<CUresult()>(__func__)) tell();
  *context = &primary;
  primary_in = getpid();
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice /*device*/, unsigned* /*flags*/, int* active) {
  *active = primary_in == getpid();
  return CUDA_SUCCESS;
}

CUresult cuCtxCreate(CUcontext* context, unsigned /*flags*/, CUdevice /*device*/) {
  return cuCtxPushCurrent(*context = new CUctx_st);
}

CUresult cuCtxDestroy(CUcontext context) {
  const CUpti_ResourceData resource{context, {}, nullptr};
  call_back(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING, &resource);
  if (current_context() == context) context_depth--;
  delete context;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current_context();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current_context() = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  context_depth++;
  return cuCtxSetCurrent(context);
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  *context = current_context();
  context_depth--;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? 132 : 1'980'000;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  *device = 0;
  return current_context() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxSynchronize() {
  return API_CALL(cuCtxSynchronize, nullptr, nullptr, [](uint32_t) { return wait_for_gpu(); });
}

extern "C" CUresult cuProfilerStart() {
  if (auto* tell = plain<CUresult()>(__func__)) return tell();
  return API_CALL(cuProfilerStart, nullptr, nullptr, succeed);
}

extern "C" CUresult cuProfilerStop() {
  if (auto* tell = plain<CUresult()>(__func__)) return tell();
  return API_CALL(cuProfilerStop, nullptr, nullptr, succeed);
}

// Memory

CUresult cuMemAlloc(CUdeviceptr* /*address*/, size_t /*size*/) { return CUDA_SUCCESS; }

CUresult cuMemsetD8(CUdeviceptr /*address*/, unsigned char /*value*/, size_t size) {
  const std::lock_guard lock(gpu_mutex());
  trace_copy();
  if (Counts* range = current_context()->range) (*range)["dram__bytes.sum"] += static_cast<double>(size);
  return CUDA_SUCCESS;
}

// Modules and launches

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  const cuModuleLoadData_params parameters{module, image};
  return API_CALL(cuModuleLoadData, &parameters, nullptr, [&](uint32_t) {
    load(*module = new CUmod_st{++modules, cubin_of(image)});
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleUnload(CUmodule module) {
  tell_of_module(CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING, module);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  const cuModuleGetFunction_params parameters{function, module, name};
  return API_CALL(cuModuleGetFunction, &parameters, nullptr, [&](uint32_t) {
    *function = new CUfunc_st{module, name};
    return CUDA_SUCCESS;
  });
}

CUresult cuFuncGetModule(CUmodule* module, CUfunction function) {
  if (function->is_kernel) return CUDA_ERROR_INVALID_HANDLE;
  *module = function->module;
  return CUDA_SUCCESS;
}

CUresult cuFuncGetName(const char** name, CUfunction function) {
  if (function->is_kernel) return CUDA_ERROR_INVALID_HANDLE;
  *name = function->name.c_str();
  return CUDA_SUCCESS;
}

CUresult cuKernelGetName(const char** name, CUkernel kernel) {
  *name = reinterpret_cast<CUfunction>(kernel)->name.c_str();
  return CUDA_SUCCESS;
}

CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  const cuKernelGetFunction_params parameters{function, kernel};
  return API_CALL(cuKernelGetFunction, &parameters, nullptr, [&](uint32_t) {
    const CUfunc_st& own = *reinterpret_cast<CUfunction>(kernel);
    load(own.module);
    *function = new CUfunc_st{own.module, own.name};
    return CUDA_SUCCESS;
  });
}

// The kind of handle that the CUDA runtime launches by.
extern "C" CUresult standin_runtime_kernel(CUfunction* kernel, const void* image, const char* name) {
  *kernel = new CUfunc_st{new CUmod_st{++modules, cubin_of(image)}, name, true};
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void** arguments, void** extra) {
  if (auto* tell = plain<decltype(cuLaunchKernel)>(__func__)) {
    return tell(f, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra);
  }
  const cuLaunchKernel_params parameters{f, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra};
  return API_CALL(cuLaunchKernel, &parameters, f->name.c_str(), [&](uint32_t correlation) {
    return submit(f, stream, describe(f, gx, bx, stream, arguments), correlation);
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction f, void** arguments, void** extra) {
  const cuLaunchKernelEx_params parameters{config, f, arguments, extra};
  return API_CALL(cuLaunchKernelEx, &parameters, f->name.c_str(), [&](uint32_t correlation) {
    const Launch launch = describe(f, config->gridDimX, config->blockDimX, config->hStream, arguments);
    return submit(f, config->hStream, launch, correlation);
  });
}

// Graphs. One stream at a time can be captured.

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  const cuStreamBeginCapture_v2_params parameters{stream, mode};
  return API_CALL(cuStreamBeginCapture_v2, &parameters, nullptr, [&](uint32_t) {
    const std::lock_guard lock(gpu_mutex());
    capturing = stream;
    captured = new CUgraph_st;
    capture_is_spoilt = false;
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  const cuStreamEndCapture_params parameters{stream, graph};
  return API_CALL(cuStreamEndCapture, &parameters, nullptr, [&](uint32_t) {
    const std::lock_guard lock(gpu_mutex());
    *graph = std::exchange(captured, nullptr);
    return capture_is_spoilt ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  const std::lock_guard lock(gpu_mutex());
  *status = captured && stream == capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  const cuGraphInstantiateWithFlags_params parameters{executable, graph, flags};
  return API_CALL(cuGraphInstantiateWithFlags, &parameters, nullptr, [&](uint32_t) {
    *executable = new CUgraphExec_st{*graph, flags};
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo* result) {
  const cuGraphExecUpdate_v2_params parameters{executable, graph, result};
  return API_CALL(cuGraphExecUpdate_v2, &parameters, nullptr, [&](uint32_t) {
    executable->graph = *graph;
    return CUDA_SUCCESS;
  });
}

// Every node stays enabled.
CUresult cuGraphNodeSetEnabled(CUgraphExec executable, CUgraphNode node, unsigned enabled) {
  const cuGraphNodeSetEnabled_params parameters{executable, node, enabled};
  return API_CALL(cuGraphNodeSetEnabled, &parameters, nullptr, [](uint32_t) { return CUDA_SUCCESS; });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return API_CALL(cuGraphExecDestroy, &executable, nullptr, [&](uint32_t) {
    delete executable;
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphExecGetFlags(CUgraphExec executable, cuuint64_t* flags) {
  *flags = executable->flags;
  return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  *count = graph->nodes.size();
  for (size_t place = 0; nodes && place < *count; place++) nodes[place] = &graph->nodes[place];
  return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode /*node*/, CUgraphNodeType* type) {
  *type = CU_GRAPH_NODE_TYPE_KERNEL;
  return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* parameters) {
  parameters->func = node->function;
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  const cuGraphLaunch_params parameters{executable, stream};
  return API_CALL(cuGraphLaunch, &parameters, nullptr, [&](uint32_t correlation) {
    const std::lock_guard lock(gpu_mutex());
    for (const CUgraphNode_st& node : executable->graph.nodes) run(node.launch, correlation);
    return CUDA_SUCCESS;
  });
}

// What a program does without the driver. NVTX is NVIDIA's own, which loads NVTX_INJECTION64_PATH at its first call.

extern "C" void standin_signal() {
  const std::lock_guard lock(gpu_mutex());
  set_waiting(false);
}

extern "C" void standin_push(const char* text) { nvtxRangePushA(text); }

extern "C" void standin_pop() { nvtxRangePop(); }

extern "C" void standin_mark(const char* text) { nvtxMarkA(text); }
