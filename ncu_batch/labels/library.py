"""Finds the library of a kernel from its name and, where that is not enough, from the operator that launched it."""

import re

import numpy as np
import pandas as pd

from ncu_batch.model.launch import text_column

# The first match wins: libraries build on one another, and the outer one is what the user called.
_BY_NAME = {
    "NCCL": r"nccl",
    "Triton": r"^triton_(?!gemm_dot)",
    "cuDNN": r"cudnn|xmma_(fprop|dgrad|wgrad)|implicit_convolve|winograd|nchwToNhwc|nhwcToNchw|[dw]grad\w*_engine"
    r"|nhwcAddPadding|conv2d_grouped_direct|convolve_\w*engine|cask_plugin",
    "FlashAttention": r"flash(::|_fwd|_bwd)|FlashAttn",
    "ATen": r"\bat::|at_cuda_detail|\bc10::|_ZN2at|^fmha_cutlass",
    "cuBLAS": r"cublas|nvjet|xmma_gemm|gemv[2NTk_x]|gemmk1|gemmSN|splitKreduce|\bdot_kernel|reduce_1Block|magma_\wgemm"
    r"|^(void )?(maxwell|volta|turing|ampere|hopper)_\w*gemm",
    "CUTLASS": r"cutlass|\bcute::",
    "cuFFT": r"(?i)cufft|(regular|vector)_fft",
    "cuSPARSE": r"cusparse",
    "cuSOLVER": r"cusolver|getrf|potrf|geqr[f2]",
    "cuRAND": r"curand",
    "CUB": r"\b(cub|thrust)::",
    "XLA": r"xla::|stream_executor|^(\w+_)?fusion(_\w+)?$|^wrapped_\w+$|^triton_gemm_dot|^redzone_",
    "CuPy": r"^cupy_",
    "Numba": r"cudapy",
}
# cuBLAS and cuDNN both ship kernels that were made with CUTLASS, and cuDNN calls cuBLAS's.
_BY_OPERATOR = {
    "cuDNN": r"aten::\w*cudnn\w*|aten::convolution_backward",
    "cuBLAS": r"aten::((add|b|baddb|addb|_int_)?mm|(add)?mv|dot|_addmm_activation)_?",
}


def libraries(launches: pd.DataFrame) -> pd.Categorical:
    """Return each launch's library, from the columns `name` and, if it is there, `op`. Empty where it is unknown."""
    kernels, names = pd.factorize(launches["name"], use_na_sentinel=False)
    calls, ops = pd.factorize(launches.get("op", np.full(len(launches), "")), use_na_sentinel=False)
    places, pairs = pd.factorize(kernels * len(ops) + calls)
    return text_column([library(str(names[pair // len(ops)]), str(ops[pair % len(ops)])) for pair in pairs], places)


def library(name: str, op: str = "") -> str:
    by_name = next((library for library, pattern in _BY_NAME.items() if re.search(pattern, name)), "")
    if by_name not in ("", "CUTLASS"):
        return by_name
    by_operator = next((library for library, pattern in _BY_OPERATOR.items() if re.fullmatch(pattern, op)), "")
    return by_operator or by_name or ("ATen" if op.startswith("aten::") else "")
