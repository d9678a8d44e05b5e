"""The library of a kernel."""

import pandas as pd
import pytest

from ncu_batch.labels import libraries


@pytest.mark.parametrize(
    ("name", "op", "expected"),
    [
        ("void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_64x64>(T1::Params)", "", "CUTLASS"),
        ("void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_64x64>(T1::Params)", "aten::mm", "cuBLAS"),
        ("sm90_xmma_fprop_implicit_gemm_f32f32_tf32f32", "", "cuDNN"),
        ("sm90_xmma_gemm_bf16bf16_bf16f32", "", "cuBLAS"),
        ("triton_poi_fused_add_0", "", "Triton"),
        ("loop_add_fusion", "", "XLA"),
        ("ncclDevKernel_AllReduce_Sum_f32_RING_LL", "", "NCCL"),
        ("rung(int)", "", ""),
    ],
)
def test_library(name, op, expected):
    assert libraries(pd.DataFrame({"name": [name], "op": [op]})).tolist() == [expected]
