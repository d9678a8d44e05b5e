// Finds out what a function handle or a graph will run, and which counters that code can move.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <set>

#include "api.h"
#include "cubins.h"
#include "order.h"

// A kernel, or all kernels of a graph.
struct Work {
  uint32_t kernel = 0, graph = 0;  // the id in the records
  CounterSet needs = 0;
  bool joined = false, delay = false, collective = false;
  bool unknown = false;  // its code was not found, so it must not share a range with known work
};

std::string demangled(const char* name);

// The methods on modules may be called on any thread. The others need the session's lock.
class Kernels {
 public:
  void module_loaded(uint32_t module, std::string_view cubin);
  void module_unloaded(uint32_t module);
  // CUPTI and the driver have different ids for a module. They are paired by the driver call that loads it.
  static void load_call_begins();
  void load_call_ends(CUmodule handle);

  const Work& kernel(CUfunction function, const char* name);

  size_t known() const { return kernels_.size() + graph_count_; }

  const Work& graph(CUgraphExec graph) { return graphs_[graph].work; }
  void graph_defined(CUgraphExec executable, CUgraph graph);
  // For changes to an executable graph. What it held before stays on its list.
  void graph_gains(CUgraphExec executable, const CUDA_KERNEL_NODE_PARAMS& node);
  void graph_gains(CUgraphExec executable, CUgraph child);
  void graph_varies(CUgraphExec executable);
  void graph_destroyed(CUgraphExec executable) { graphs_.erase(executable); }

 private:
  struct Contents {
    std::map<uint32_t, uint32_t> kernels;  // each one's nodes
    bool varies = false;                   // the number of nodes that run
  };
  struct Graph {
    Contents contents;
    Work work;
  };

  std::vector<Cubins::Code> code_of(CUfunction function, const std::string& name);
  Work describe(const std::string& name, const std::vector<Cubins::Code>& codes);
  uint32_t kernel_of(const CUDA_KERNEL_NODE_PARAMS& node);
  void add_nodes(CUgraph graph, Contents& contents, uint32_t weight);
  void publish(CUgraphExec executable, const Contents& contents);

  Cubins cubins_;
  std::mutex handles_mutex_;
  std::unordered_map<CUmodule, uint32_t> handles_;
  std::atomic<bool> unloaded_{false};

  std::deque<Work> kernels_;  // by id, from 1
  std::map<std::pair<std::string, std::vector<std::string>>, uint32_t> by_code_;
  std::unordered_map<CUfunction, uint32_t> by_handle_;
  std::unordered_map<CUgraphExec, Graph> graphs_;
  uint32_t graph_count_ = 0;
};
