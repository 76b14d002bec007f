"""Fine-tune a pretrained ResNet-18 on Fashion-MNIST, with the prior centred on its weights.

    pip install huggingface_hub safetensors
    python examples/fine_tune.py /usr/share/datasets/fashion-mnist

The network is cut after its third group of blocks. The last block there, of 1.18 million weights,
is trained with a fresh output layer. The layers before it are frozen, so they are applied once.
"""

import sys

import numpy as np
import torch
from torch import nn

import pbverify as pb

SIDE = 32  # the images are padded to this size
# The prior's widths were picked from these lists, so the bound pays for every pair.
BLOCK_WIDTHS = (0.001, 0.002, 0.003, 0.005, 0.007, 0.01, 0.015, 0.02)
HEAD_WIDTHS = (0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3)
BLOCK_WIDTH, HEAD_WIDTH = 0.01, 0.1
STEPS, RATE = 400, 0.6


class Block(nn.Module):
    """A residual block, with the names that the checkpoint uses."""

    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut if stride > 1 else ())

    def forward(self, x):
        inner = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (inner + self.downsample(x)).relu()


def pretrained():
    """The frozen layers and the last block. Batch norm keeps ImageNet's statistics."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    net = nn.ModuleDict({"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64)})
    for number, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256)], start=1):
        net[f"layer{number}"] = nn.Sequential(Block(inputs, outputs), Block(outputs, outputs))
    stored = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    net.load_state_dict({name: stored[name] for name in net.state_dict()})
    net.eval().requires_grad_(False)
    stem = net.conv1, net.bn1, nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, net.layer1, net.layer2, net.layer3[0]), net.layer3[1]


def features(frozen, images):
    """Each image's own, by constants that come from ImageNet."""
    pixels = nn.functional.pad(
        torch.tensor(images).float().view(-1, 1, 28, 28), [SIDE // 2 - 14] * 4
    )
    parts = (((part - 0.45) / 0.225).expand(-1, 3, -1, -1) for part in pixels.split(500))
    return np.concatenate([frozen(part).numpy() for part in parts])


def certify(block, data, steps=STEPS, rate=RATE, widths=(BLOCK_WIDTH, HEAD_WIDTH), **settings):
    size = data[0][0].size
    head = nn.Linear(size, 10, bias=False)
    nn.init.zeros_(head.weight)
    for layer in (block.conv1, block.conv2):
        layer.requires_grad_(True)
    net = nn.Sequential(block, nn.Flatten(), nn.LayerNorm(size, elementwise_affine=False), head)

    def optimiser(params):
        # A step size in proportion to the prior's variance moves each layer where that is cheap.
        groups = zip((params[:-1], params[-1:]), widths, strict=True)
        rates = [{"params": group, "lr": rate * width**2} for group, width in groups]
        sgd = torch.optim.SGD(rates, momentum=0.9)
        return sgd, torch.optim.lr_scheduler.LinearLR(sgd, 1, 0.3, steps)

    return pb.certify(
        optimiser,
        pb.Model.from_torch(net),
        data,
        start="staged",
        centre="params",
        sigma={name: widths[name == "3.weight"] for name, _ in net.named_parameters()},
        candidates=len(BLOCK_WIDTHS) * len(HEAD_WIDTHS),
        steps=steps,
        batch_size=100,
        **settings,
    )


if __name__ == "__main__":
    (frozen, block), (X, y) = pretrained(), pb.load_data(sys.argv[1])[0]
    print(certify(block, (features(frozen, X), y)))
