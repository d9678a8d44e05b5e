#include "kernels.h"

#include <cxxabi.h>

#include <algorithm>
#include <bitset>
#include <cstring>
#include <future>
#include <memory>
#include <numeric>

#include "records.h"

namespace {

constexpr size_t instruction_size = 16;
constexpr uint64_t family_bits = 0xFFF;
thread_local uint32_t loads_in_call = 0, last_loaded = 0;

// A guess that chooses the counters. The disassembler's text is the proof, and Python checks the two.
CounterSet counters_moved(std::string_view instructions) {
  std::bitset<family_bits + 1> families;
  for (const Pattern& pattern : order()->patterns) families.set(pattern.family);
  CounterSet moved = 0;
  for (size_t at = 0; at + instruction_size <= instructions.size(); at += instruction_size) {
    std::array<uint64_t, 2> words{};
    std::memcpy(words.data(), &instructions[at], instruction_size);
    const uint64_t family = words[0] & family_bits;
    if (!families[family]) continue;
    for (const Pattern& pattern : order()->patterns) {
      if (pattern.family == family && (words[1] & pattern.mask) == pattern.value) moved |= pattern.counters;
    }
  }
  return moved;
}

bool holds_any(const std::string& name, const std::vector<std::string>& parts) {
  return std::any_of(parts.begin(), parts.end(), [&](const auto& part) { return name.find(part) != name.npos; });
}

// The CUDA runtime launches by a handle whose module the driver loads only inside the launch, which is too late to
// choose counters. Another thread loads it, since CUPTI does not promise callbacks for calls made inside one.
CUmodule load_module_of(CUfunction function) {
  CUcontext context = nullptr;
  DRIVER(cuCtxGetCurrent, &context);
  auto load = [&]() -> CUmodule {
    DRIVER(cuCtxSetCurrent, context);
    CUmodule module = nullptr;
    if (DRIVER_TRY(cuFuncGetModule, &module, function) == CUDA_SUCCESS) return module;
    CUfunction loaded = nullptr;
    if (DRIVER_TRY(cuKernelGetFunction, &loaded, reinterpret_cast<CUkernel>(function)) == CUDA_SUCCESS) {
      DRIVER_TRY(cuFuncGetModule, &module, loaded);
    }
    return module;
  };
  return std::async(std::launch::async, load).get();
}

}  // namespace

std::string demangled(const char* name) {
  const bool mangled = std::strncmp(name, "_Z", 2) == 0;  // or a kernel named `f` would become `float`
  const std::unique_ptr<char, decltype(&free)> plain(
      mangled ? abi::__cxa_demangle(name, nullptr, nullptr, nullptr) : nullptr, free);
  return plain ? plain.get() : name;
}

void Kernels::module_loaded(uint32_t module, std::string_view cubin) {
  loads_in_call++;
  last_loaded = module;
  if (!order()->patterns.empty()) cubins_.add(module, cubin);
}

void Kernels::module_unloaded(uint32_t module) {
  cubins_.remove(module);
  unloaded_ = true;
  const std::lock_guard lock(handles_mutex_);
  for (auto each = handles_.begin(); each != handles_.end();) {
    each = each->second == module ? handles_.erase(each) : std::next(each);
  }
}

void Kernels::load_call_begins() { loads_in_call = 0; }

void Kernels::load_call_ends(CUmodule handle) {
  const std::lock_guard lock(handles_mutex_);
  if (loads_in_call == 1) handles_[handle] = last_loaded;
}

const Work& Kernels::kernel(CUfunction function, const char* name) {
  if (unloaded_.exchange(false)) by_handle_.clear();  // the driver uses handles again
  auto known = by_handle_.find(function);
  if (known == by_handle_.end()) {
    const std::string text = name ? name : "";
    known = by_handle_.emplace(function, describe(text, code_of(function, text)).kernel).first;
  }
  return kernels_[known->second - 1];
}

// Where several modules have the name and the driver does not say which is meant, the kernel is taken to be any.
std::vector<Cubins::Code> Kernels::code_of(CUfunction function, const std::string& name) {
  if (order()->patterns.empty() || holds_any(name, order()->collectives)) return {};
  CUmodule handle = load_module_of(function);
  std::vector<Cubins::Code> codes = cubins_.find(name);
  const std::lock_guard lock(handles_mutex_);
  const auto module = handles_.find(handle);
  for (const Cubins::Code& code : codes) {
    if (module != handles_.end() && module->second == code.module) return {code};
  }
  return codes;
}

Work Kernels::describe(const std::string& name, const std::vector<Cubins::Code>& codes) {
  Work work;
  work.joined = order()->joined.count(name);
  work.delay = holds_any(name, order()->delays);
  work.collective = holds_any(name, order()->collectives);
  work.needs = order()->always;
  std::set<std::string> distinct;
  for (const Cubins::Code& code : codes) {
    const std::string hash =
        std::to_string(std::hash<std::string>{}(code.instructions)) + '-' + std::to_string(code.instructions.size());
    distinct.insert(hash);
    write_whole_file(order()->records + "/code/" + hash, code.instructions);
    const auto known = order()->known_code.find(hash);
    work.needs |= known == order()->known_code.end() ? counters_moved(code.instructions) : known->second;
  }
  work.unknown = codes.empty() && !work.collective && !order()->patterns.empty();
  const std::vector<std::string> hashes(distinct.begin(), distinct.end());
  const auto [place, is_new] = by_code_.emplace(std::pair(name, hashes), kernels_.size() + 1);
  work.kernel = place->second;
  if (is_new) {
    kernels_.push_back(work);
    Event event("kernel");
    event.with("id", work.kernel).with("kernel", name).with("name", demangled(name.c_str()));
    event.with("codes", hashes).write();
  }
  return work;
}

uint32_t Kernels::kernel_of(const CUDA_KERNEL_NODE_PARAMS& node) {
  // A launch takes either kind of handle in one argument, and so does a node.
  CUfunction function = node.func ? node.func : reinterpret_cast<CUfunction>(node.kern);
  const char* name = nullptr;
  if (DRIVER_TRY(cuFuncGetName, &name, function) != CUDA_SUCCESS) {
    DRIVER(cuKernelGetName, &name, reinterpret_cast<CUkernel>(function));
  }
  return kernel(function, name).kernel;
}

void Kernels::add_nodes(CUgraph graph, Contents& contents, uint32_t weight) {
  for (std::vector<CUgraph> waiting = {graph}; !waiting.empty();) {
    size_t count = 0;
    DRIVER(cuGraphGetNodes, waiting.back(), nullptr, &count);
    std::vector<CUgraphNode> nodes(count);
    if (count) DRIVER(cuGraphGetNodes, waiting.back(), nodes.data(), &count);
    waiting.pop_back();
    for (CUgraphNode node : nodes) {
      CUgraphNodeType type{};
      DRIVER(cuGraphNodeGetType, node, &type);
      if (type == CU_GRAPH_NODE_TYPE_KERNEL) {
        CUDA_KERNEL_NODE_PARAMS parameters{};
        DRIVER(cuGraphKernelNodeGetParams, node, &parameters);
        contents.kernels[kernel_of(parameters)] += weight;
      }
      if (type == CU_GRAPH_NODE_TYPE_GRAPH) DRIVER(cuGraphChildGraphNodeGetGraph, node, &waiting.emplace_back());
      // The driver does not show a conditional node's body. Its kernels are traced, but their code is unknown.
      contents.varies |= type == CU_GRAPH_NODE_TYPE_CONDITIONAL;
    }
  }
}

void Kernels::graph_defined(CUgraphExec executable, CUgraph graph) {
  Contents contents;
  contents.varies = graphs_[executable].contents.varies;  // disabled nodes stay so through an update
  add_nodes(graph, contents, 1);
  publish(executable, contents);
}

void Kernels::graph_gains(CUgraphExec executable, const CUDA_KERNEL_NODE_PARAMS& node) {
  Contents contents = graphs_[executable].contents;
  contents.kernels.try_emplace(kernel_of(node));
  publish(executable, contents);
}

void Kernels::graph_gains(CUgraphExec executable, CUgraph child) {
  Contents contents = graphs_[executable].contents;
  add_nodes(child, contents, 0);
  publish(executable, contents);
}

void Kernels::graph_varies(CUgraphExec executable) {
  Contents contents = graphs_[executable].contents;
  contents.varies = true;
  publish(executable, contents);
}

void Kernels::publish(CUgraphExec executable, const Contents& contents) {
  auto& [before, work] = graphs_[executable];
  const bool same = before.kernels == contents.kernels && before.varies == contents.varies;
  if (work.graph && same) return;
  before = contents;
  work = Work{0, ++graph_count_};
  std::vector<uint32_t> ids, counts;
  for (const auto& [id, count] : contents.kernels) {
    ids.push_back(id);
    counts.push_back(count);
    work.needs |= kernels_[id - 1].needs;
    work.unknown |= kernels_[id - 1].unknown;
    work.collective |= kernels_[id - 1].collective;
  }
  work.joined = order()->joined.count("(graph)");
  Event event("graph");
  event.with("id", work.graph).with("kernels", ids).with("counts", counts);
  event.with("nodes", std::accumulate(counts.begin(), counts.end(), 0U)).with("varies", contents.varies).write();
}
