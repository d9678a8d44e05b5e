// Receives the program's NVTX calls. CUPTI is left out of this, since 13.0 crashes if NVTX starts before it.
#pragma once

#include <cstdint>

// How many steps have ended, by the marks of inject/pytorch.
uint64_t finished_steps();
// Registers the handler for a forked child, once. A child of a process that uses CUDA records nothing.
void watch_forks(bool uses_cuda);
bool is_forked_from_cuda();
