"""Loops that keep the GPU busy with steps of varying size: `python varying.py rows|packed`.

With NATIVE=1, it prints the FLOP/s of 200 steps and ends.
"""

import itertools
import os
import random
import sys
import time

import torch
from torch import nn

WIDTH, TOKENS, HEADS = 4096, 32768, 32
FIRST_TIMED, END = 20, 220

random.seed(0)
layers = [layer for _ in range(4) for layer in (nn.Linear(WIDTH, WIDTH, device="cuda"), nn.GELU())]
model = nn.Sequential(*layers).bfloat16()
optimizer = torch.optim.SGD(model.parameters(), 1e-6)
data = torch.randn(TOKENS, WIDTH, device="cuda", dtype=torch.bfloat16)


def rows():
    """The batch size varies. A step's first work is a memset of cuBLAS."""
    count = 8 * random.randint(256, TOKENS // 8)
    model(data[:count]).float().square().mean().backward()
    return 11 * 2 * count * WIDTH**2


def packed():
    """The lengths of the packed sequences vary, and no grid shows it."""
    length = TOKENS // random.choice([2, 4, 8, 16, 32])
    starts = torch.arange(33, device="cuda", dtype=torch.int32).mul(length).clamp(max=TOKENS)
    heads, longest = model[0](data).detach().view(TOKENS, HEADS, -1), TOKENS // 2
    attend = torch.ops.aten._flash_attention_forward
    attended = attend(heads, heads, heads, starts, starts, longest, longest, 0.0, False, False)[0]
    model[2](attended.view(TOKENS, WIDTH)).float().square().mean().backward()
    return 3 * 2 * TOKENS * WIDTH**2 + 4 * TOKENS * length * WIDTH


step, flops, moments = globals()[sys.argv[1]], [], []
for number in itertools.count():
    if os.environ.get("NATIVE") and number in (FIRST_TIMED, END):
        torch.cuda.synchronize()
        moments.append(time.perf_counter())
    if len(moments) == 2:
        break
    flops.append(step())
    optimizer.step()
    optimizer.zero_grad()
print(sum(flops[FIRST_TIMED:]) / (moments[1] - moments[0]))
