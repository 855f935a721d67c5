"""Classify a photograph with a pretrained ResNet-18, keeping all intermediate tensors on the device.

If PyTorch is installed, also compare the logits with PyTorch's.
"""

import argparse
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from pretrained import fold_batch_norm, load_photograph, load_weights

import clselect as cs

# The name and the stride of each residual block.
BLOCKS = [
    ("layer1.0", 1),
    ("layer1.1", 1),
    ("layer2.0", 2),
    ("layer2.1", 1),
    ("layer3.0", 2),
    ("layer3.1", 1),
    ("layer4.0", 2),
    ("layer4.1", 1),
]


class ResNet18:
    """ResNet-18 as one plan per layer. Each plan is created on the first call, from the spec of its input."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self.weights = weights
        self.plans: dict[str, cs.Plan] = {}

    def __call__(self, x: cs.Tensor) -> cs.Tensor:
        x = self.run_conv(x, "conv1", "bn1", stride=2)
        x = self.run_max_pool(x)
        for block, stride in BLOCKS:
            shortcut = x
            if stride > 1:
                shortcut = self.run_conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride, activation=None)
            x = self.run_conv(x, f"{block}.conv1", f"{block}.bn1", stride)
            x = self.run_conv(x, f"{block}.conv2", f"{block}.bn2", residual=shortcut)
        return self.run_classifier(x)

    def run_conv(
        self,
        x: cs.Tensor,
        name: str,
        norm_name: str,
        stride: int = 1,
        activation: str | None = "relu",
        residual: cs.Tensor | None = None,
    ) -> cs.Tensor:
        if name not in self.plans:
            w, bias = fold_batch_norm(self.weights, name, norm_name)
            layer = cs.Conv(
                input=x.spec,
                weights=w.shape,
                stride=stride,
                padding=w.shape[-1] // 2,
                bias=True,
                residual=residual is not None,
                activation=activation,
            )
            self.plans[name] = cs.plan(layer, w, bias, device=x.device)
        return self.plans[name](x, residual=residual)

    def run_max_pool(self, x: cs.Tensor) -> cs.Tensor:
        if "maxpool" not in self.plans:
            self.plans["maxpool"] = cs.plan(cs.MaxPool(input=x.spec, window=3, stride=2, padding=1), device=x.device)
        return self.plans["maxpool"](x)

    def run_classifier(self, x: cs.Tensor) -> cs.Tensor:
        if "avgpool" not in self.plans:
            self.plans["avgpool"] = cs.plan(cs.AvgPool(input=x.spec, window=x.shape[1:3]), device=x.device)
        features = self.plans["avgpool"](x).reshape(-1, 512)
        if "fc" not in self.plans:
            w = self.weights["fc.weight"]
            bias = self.weights["fc.bias"]
            layer = cs.Gemm(a=features.shape, b=w.shape, c=bias.shape, trans_b=True)
            self.plans["fc"] = cs.plan(layer, w, bias, device=x.device)
        return self.plans["fc"](features)


def compute_pytorch_logits(weights: dict[str, np.ndarray], image: np.ndarray) -> np.ndarray:
    import torch
    import torch.nn.functional as F

    tensors = {name: torch.from_numpy(array) for name, array in weights.items()}

    def run_conv(x: torch.Tensor, name: str, norm_name: str, stride: int = 1) -> torch.Tensor:
        w = tensors[f"{name}.weight"]
        statistics = (tensors[f"{norm_name}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, w, stride=stride, padding=w.shape[-1] // 2), *statistics)

    x = torch.from_numpy(image).permute(0, 3, 1, 2)
    x = run_conv(x, "conv1", "bn1", stride=2).relu()
    x = F.max_pool2d(x, 3, stride=2, padding=1)
    for block, stride in BLOCKS:
        shortcut = run_conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride) if stride > 1 else x
        x = run_conv(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        x = (run_conv(x, f"{block}.conv2", f"{block}.bn2") + shortcut).relu()
    return F.linear(x.mean((2, 3)), tensors["fc.weight"], tensors["fc.bias"]).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", type=Path)
    parser.add_argument("--weights", type=Path, help="a safetensors file, instead of the download")
    parser.add_argument("--device", help="cpu, gpu or a substring of a device name")
    options = parser.parse_args()

    weights = load_weights(options.weights)
    image = load_photograph(options.photograph)
    network = ResNet18(weights)
    x = cs.to_device(image, layout="NHWC", device=options.device)
    logits = network(x).numpy()[0]
    start = time.perf_counter()
    network(x).numpy()
    milliseconds = (time.perf_counter() - start) * 1e3

    for name, plan in network.plans.items():
        print(f"{name:24}{plan.kernel}")
    print(f"\n{milliseconds:.2f} ms on {x.device.info}")
    probabilities = np.exp(logits - logits.max())
    probabilities /= probabilities.sum()
    for index in logits.argsort()[::-1][:3]:
        print(f"ImageNet class {index}: {probabilities[index]:.1%}")
    if find_spec("torch"):
        max_difference = np.abs(logits - compute_pytorch_logits(weights, image)).max()
        print(f"maximum difference from PyTorch's logits: {max_difference:.1e}")


if __name__ == "__main__":
    main()
