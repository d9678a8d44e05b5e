// Launches with a known number of CUDA-core instructions: `arithmetic ROUNDS [graph]`. Round r has three launches, in
// which each thread does 100 r fused multiply-adds in fp32, 10 r in fp64, and r on pairs of fp16.
// With `graph`, the first round is launched as it is, and each later one as a graph.
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdlib>

constexpr int BLOCKS = 64, THREADS = 256;

__device__ float fused(float x) { return __fmaf_rn(x, x, x); }
__device__ double fused(double x) { return __fma_rn(x, x, x); }
__device__ __half2 fused(__half2 x) { return __hfma2(x, x, x); }

template <class Number>
__global__ void repeat(Number* numbers, int turns) {
  Number x = numbers[blockIdx.x * THREADS + threadIdx.x];
#pragma unroll 1
  for (int turn = 0; turn < turns; turn++) x = fused(x);
  numbers[blockIdx.x * THREADS + threadIdx.x] = x;
}

int main(int count, char** arguments) {
  const int rounds = count > 1 ? std::atoi(arguments[1]) : 1;
  void* numbers = nullptr;
  cudaStream_t stream = nullptr;
  cudaStreamCreate(&stream);
  cudaMalloc(&numbers, BLOCKS * THREADS * sizeof(double));
  cudaMemset(numbers, 0, BLOCKS * THREADS * sizeof(double));
  for (int round = 1; round <= rounds; round++) {
    const bool as_graph = count > 2 && round > 1;
    if (as_graph) cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    repeat<<<BLOCKS, THREADS, 0, stream>>>(static_cast<float*>(numbers), 100 * round);
    repeat<<<BLOCKS, THREADS, 0, stream>>>(static_cast<double*>(numbers), 10 * round);
    repeat<<<BLOCKS, THREADS, 0, stream>>>(static_cast<__half2*>(numbers), round);
    if (as_graph) {
      cudaGraph_t graph = nullptr;
      cudaGraphExec_t executable = nullptr;
      cudaStreamEndCapture(stream, &graph);
      cudaGraphInstantiateWithFlags(&executable, graph, 0);
      cudaGraphLaunch(executable, stream);
    }
  }
  return cudaDeviceSynchronize() != cudaSuccess;
}
