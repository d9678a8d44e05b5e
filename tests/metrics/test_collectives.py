import shutil
import subprocess

import pytest

from ncu_batch.engines.ncu.patterns import none_of
from ncu_batch.model.launch import COMMUNICATION, is_communication

COLLECTIVES = [
    "_Z40ncclDevKernel_AllReduce_Sum_bf16_RING_LL24ncclDevKernelArgsStorageILm4096EE",
    "_Z38ncclKernel_AllReduce_RING_LL_Sum_floatP11ncclDevComm",
    "_Z35ncclSymkDevKernel_AllReduce_AGxLL_Rv",
    "ncclSymDevKernel_AllGather_LL",
    "_Z33ncclAllReduceRingLLKernel_sum_f328ncclColl",
    "ncclReduceScatterLLKernel_sum_f16(ncclColl)",
    "_ZN4vllm26cross_device_reduce_1stageI6__halfLi2EEEvv",
    "void sglang::cross_device_reduce_2stage<__nv_bfloat16, 8>",
    "cross_device_reduce_1stage",
    "_ZN7deep_ep9intranode8dispatchILi8ELi768EEEvv",
    "void deep_ep::internode_ll::combine<7168>",
    "_Z36barrier_on_stream_kernel_threadgroupIL13threadgroup_t1EEvii",
    "_Z29nvshmemi_proxy_rma_entrypointPvS_",
]
OTHERS = [
    "_Z4gemm24ncclDevKernelArgsStorageILm4096EE",
    "_ZN7cutlass6KernelIN7deep_ep9intranode6ConfigEEEvv",
    "_Z12fused_kernelP15nvshmemi_team_t",
    "_ZN4vllm31cross_device_reduce_1stage_gemmEv",
    "ncclDevKernel_AllGatherMatmul",
    "_ZN9deep_gemm13fp8_gemm_implEv",
    "_ZN2at6native13reduce_kernelILi512EEEvv",
    "_ZN7cutlass" + "4gemm6kernel" * 170,
    "a" * 2000,
]
FILTER = """
#include <iostream>
#include <regex>
int main(int count, char **words) {
  std::regex pattern(words[1]);
  for (int at = 2; at < count; at++) if (std::regex_search(words[at], pattern)) std::cout << words[at] << "\\n";
}
"""


def test_collectives_are_told_from_products():
    assert list(filter(is_communication, COLLECTIVES + OTHERS)) == COLLECTIVES
    assert not set(COMMUNICATION) & set(": "), "ncu splits its arguments at these"


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_pattern_means_the_same_in_ncus_dialect(tmp_path):
    subprocess.run(["c++", "-xc++", "-", "-o", tmp_path / "filter"], input=FILTER, text=True, check=True)
    kept = subprocess.check_output([tmp_path / "filter", none_of([COMMUNICATION]), *COLLECTIVES, *OTHERS], text=True)
    assert kept.splitlines() == OTHERS
