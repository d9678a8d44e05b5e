"""Loops with one known fault each, and the same loops mended: `python tuning.py NAME STEPS [--mended]`."""

import sys

import torch
from torch import nn


def optimizer(mended):
    """Many weights and few rows, so AdamW takes much of a step unless it is fused."""
    model = nn.Sequential(*(nn.Linear(4096, 4096, bias=False) for _ in range(16))).cuda().bfloat16()
    return training(model, torch.optim.AdamW(model.parameters(), fused=mended or None), 4096, torch.bfloat16)


def alignment(mended):
    """GPT-2's last layer, whose width is no multiple of 8."""
    model = nn.Linear(768, 50304 if mended else 50257, bias=False).cuda().bfloat16()
    return inference(model, torch.randn(8192, 768, device="cuda", dtype=torch.bfloat16))


def tensor_cores(mended):
    """fp32 products, which use the tensor cores only as TF32."""
    torch.backends.cuda.matmul.allow_tf32 = mended
    model = nn.Sequential(*(nn.Linear(4096, 4096, bias=False) for _ in range(4))).cuda()
    return inference(model, torch.randn(4096, 4096, device="cuda"))


def products(_mended):
    """No fault: one bf16 product of 8192^3 a step."""
    model = nn.Linear(8192, 8192, bias=False).cuda().bfloat16()
    return inference(model, torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16))


def inference(model, rows):
    return torch.no_grad()(lambda: model(rows))


def training(model, optimizer, size, dtype):
    rows = torch.randn(size, size, device="cuda", dtype=dtype)

    def step():
        model(rows).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


if __name__ == "__main__":
    step = globals()[sys.argv[1]]("--mended" in sys.argv)
    for _ in range(int(sys.argv[2])):
        step()
    torch.cuda.synchronize()
