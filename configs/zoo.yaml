# Eight well-known models with random weights, one step each, and twenty more for the time.
# Needs torch, torchvision and transformers.
#   ncu-batch sweep configs/zoo.yaml
folder: ..
metrics: [tensor_flops, time]
steps: "2:3"
timed_steps: 20

models:
  - name: resnet50-infer-fp16
    command: python examples/models.py resnet50 --mode infer --precision fp16 --batch 32 --steps 30
    samples: 32

  - name: vgg16-train-tf32
    command: python examples/models.py vgg16 --mode train --precision tf32 --batch 16 --steps 30
    samples: 16

  - name: convnext-tiny-infer-bf16
    command: python examples/models.py convnext_tiny --mode infer --precision bf16 --batch 16 --steps 30
    samples: 16

  - name: vit-b16-train-bf16
    command: python examples/models.py vit_b_16 --mode train --precision bf16 --batch 16 --steps 30
    samples: 16

  - name: swin-tiny-infer-fp16
    command: python examples/models.py swin_t --mode infer --precision fp16 --batch 16 --steps 30
    samples: 16

  - name: bert-base-infer-tf32
    command: python examples/models.py bert --mode infer --precision tf32 --batch 8 --length 128 --steps 30
    samples: 8
    tokens: 8 * 128

  - name: gpt2-train-bf16
    command: python examples/models.py gpt2 --mode train --precision bf16 --batch 4 --length 512 --steps 30
    samples: 4
    tokens: 4 * 512

  - name: llama-1b-infer-bf16
    command: python examples/models.py llama --mode infer --precision bf16 --batch 1 --length 512 --steps 30
    samples: 1
    tokens: 512
