// Counts one context's launches by kernel and range, for jobs too long to list.
#pragma once

#include <unordered_map>

#include "records.h"

class Tally {
 public:
  void add(const LaunchRecord& launch) {
    if (launch.range != latest_.range || launch.issued - begun_ > longest_unwritten) write();
    if (counts_.empty()) begun_ = launch.issued;
    counts_[uint64_t{launch.graph} << 32U | launch.kernel]++;
    latest_ = launch;
  }

  void write() {
    for (const auto& [work, count] : counts_) {
      const auto kernel = static_cast<uint32_t>(work), graph = static_cast<uint32_t>(work >> 32U);
      records().add(TallyRecord{latest_.issued, count, kernel, graph, latest_.range, latest_.device});
    }
    counts_.clear();
  }

 private:
  static constexpr uint64_t longest_unwritten = 4'000'000'000;

  std::unordered_map<uint64_t, uint64_t> counts_;
  LaunchRecord latest_{};
  uint64_t begun_ = 0;
};
