"""Small programs of known FLOPs: `python frameworks.py NAME`."""

import os
import sys


def triton_two_types():
    """Sixty launches with fp16 and then sixty with bf16: one name, two kernels. Each does 2 x 64^3 FLOPs."""
    global tl
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def square(source, target):
        places = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
        tile = tl.load(source + places)
        tl.store(target + places, tl.dot(tile, tile))

    target = torch.empty(64, 64, device="cuda")
    for dtype in (torch.float16, torch.bfloat16):
        source = torch.ones(64, 64, dtype=dtype).cuda()
        for _ in range(60):
            square[(1,)](source, target)
    torch.cuda.synchronize()


def jax_matmul():
    """2 x 1024^3 FLOPs of bf16, once autotuning is over. XLA's untuned kernel does twice that."""
    import jax.numpy as jnp

    from ncu_batch.inject import driver

    matrix = jnp.ones((1024, 1024), jnp.bfloat16)
    (matrix @ matrix).block_until_ready()
    driver.profiler_start(0)
    (matrix @ matrix).block_until_ready()
    driver.profiler_stop(0)


def extra_gemm():
    """Eighty bf16 products of 2 x 1024^3 FLOPs, and only under ncu, one of fp16 at the very end."""
    import torch

    matrix = torch.ones(1024, 1024, dtype=torch.bfloat16).cuda()
    other = torch.ones(1024, 1024, dtype=torch.float16).cuda()
    for _ in range(80):
        matrix @ matrix
    if "NV_NSIGHT_INJECTION_PORT_RANGE_END" in os.environ:
        other @ other
    torch.cuda.synchronize()


def ddp():
    """For torchrun. Its profiler region has 40 steps, each with two bf16 products of 2 x 1024^3 FLOPs."""
    import torch
    import torch.distributed as dist

    dist.init_process_group("nccl")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    model = torch.nn.Linear(1024, 1024, bias=False, device="cuda", dtype=torch.bfloat16)
    model = torch.nn.parallel.DistributedDataParallel(model)
    batches = torch.utils.data.DataLoader(torch.ones(43, 1024, 1024, dtype=torch.bfloat16), None, num_workers=2)
    for step, batch in enumerate(batches):
        if step == 3:
            torch.cuda.profiler.start()
        model(batch.cuda()).sum().backward()
    torch.cuda.synchronize()
    torch.cuda.profiler.stop()
    dist.destroy_process_group()


def four_threads():
    """Four threads multiply four types on streams of their own, 50 times each, and the process leaves by `os._exit`.

    A product does 2 x 1024^3 FLOPs.
    """
    import threading

    import torch

    torch.backends.cuda.matmul.allow_tf32 = True
    matrices = [torch.ones(1024, 1024, dtype=t).cuda() for t in (torch.half, torch.bfloat16, torch.float, torch.double)]

    def multiply(matrix):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(50):
                matrix @ matrix

    threads = [threading.Thread(target=multiply, args=(matrix,)) for matrix in matrices]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    os._exit(0)


def own_profiler():
    """Thirty bf16 products of 2 x 1024^3 FLOPs, the middle ten under torch's profiler."""
    import torch

    matrix = torch.ones(1024, 1024, dtype=torch.bfloat16).cuda()

    def multiply():
        for _ in range(10):
            matrix @ matrix
        torch.cuda.synchronize()

    multiply()
    with torch.profiler.profile() as profile:
        multiply()
    multiply()
    print(len(profile.events()), "events")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
