"""Four equal layers and a fifth that can be made slower: `python slower.py REPEATS`, with --steps 3:6.

With 2 in place of 1, the module `Net.middle` does its product twice, which is 20% more work in a step.
"""

import sys

import torch
from torch import nn

WIDTH = 4096


class Repeated(nn.Linear):
    def forward(self, x):
        for _ in range(int(sys.argv[1])):
            y = super().forward(x)
        return y


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.before = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH))
        self.middle = Repeated(WIDTH, WIDTH)
        self.after = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH))

    def forward(self, x):
        return self.after(self.middle(self.before(x)))


if __name__ == "__main__":
    torch.manual_seed(0)
    model = Net().to("cuda", torch.bfloat16)
    x = torch.randn(WIDTH, WIDTH, device="cuda", dtype=torch.bfloat16)
    with torch.no_grad():
        for _ in range(10):
            model(x)
    torch.cuda.synchronize()
