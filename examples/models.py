"""Well-known models with random weights: two steps of warm-up, then `--steps` steps inside a profiler region.

    ncu-batch run -- python examples/models.py gpt2 --mode train --precision bf16 --batch 4 --length 512

The image models need torchvision, the language models transformers. Nothing is downloaded. A profiler starts a
program several times, so each model imports only its own library and is built directly on the device.
"""

import argparse
from collections.abc import Callable

import torch
from torch import nn

IMAGE_MODELS = ("resnet50", "vgg16", "convnext_tiny", "vit_b_16", "swin_t")
LANGUAGE_MODELS = ("bert", "gpt2", "llama")
DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "tf32": torch.float32, "fp32": torch.float32}
WARM_UP = 2

Forward = Callable[[], torch.Tensor]


def image_model(name: str, batch: int, dtype: torch.dtype) -> tuple[nn.Module, Forward]:
    import torchvision

    model = torchvision.models.get_model(name, weights=None).to(dtype, memory_format=torch.channels_last)
    images = torch.randn(batch, 3, 224, 224, dtype=dtype).to(memory_format=torch.channels_last)
    return model, lambda: model(images)


def language_model(name: str, batch: int, length: int, dtype: torch.dtype) -> tuple[nn.Module, Forward]:
    import transformers

    if name == "bert":  # BERT-base
        model = transformers.BertForMaskedLM(transformers.BertConfig())
    elif name == "gpt2":  # GPT-2 small
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False))
    else:  # the shape of TinyLlama 1.1B
        shape = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22, "num_key_value_heads": 4}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**shape, use_cache=False))
    model.to(dtype)
    ids = torch.randint(1, model.config.vocab_size, (batch, length))
    return model, lambda: model(input_ids=ids).logits


def training(model: nn.Module, forward: Forward, device: str, dtype: torch.dtype) -> Forward:
    """fp32 weights under autocast, and AdamW. The labels are all class 1: their values do not change the work."""
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-5)

    def step() -> torch.Tensor:
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            logits = forward().flatten(0, -2)
            loss = nn.functional.cross_entropy(logits, torch.ones(len(logits), dtype=torch.long, device=device))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def build_step(args: argparse.Namespace) -> Forward:
    dtype = DTYPES[args.precision]
    weights = torch.float32 if args.mode == "train" else dtype
    with torch.device(args.device):
        if args.model in IMAGE_MODELS:
            model, forward = image_model(args.model, args.batch, weights)
        else:
            model, forward = language_model(args.model, args.batch, args.length, weights)
    if args.mode == "train":
        return training(model, forward, args.device, dtype)
    model.eval()
    return torch.no_grad()(forward)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=IMAGE_MODELS + LANGUAGE_MODELS)
    parser.add_argument("--mode", choices=("infer", "train"), default="infer")
    parser.add_argument("--precision", choices=DTYPES, default="bf16")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=128, help="tokens in each sample of a language model")
    parser.add_argument("--steps", type=int, default=1, help="after the warm-up")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    args = parser.parse_args()

    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = args.precision == "tf32"
    step = build_step(args)
    for _ in range(WARM_UP):
        step()
    if args.device == "cuda":
        torch.cuda.synchronize()
        torch.cuda.profiler.start()
    for _ in range(args.steps):
        output = step()
    if args.device == "cuda":
        torch.cuda.synchronize()
        torch.cuda.profiler.stop()
    print(f"{args.model}: {args.steps} x {args.mode} in {args.precision}, output of shape {tuple(output.shape)}")


if __name__ == "__main__":
    main()
