"""PyTorch models for the network benchmark and the tests, and their export to ONNX."""

import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

_EXPANSION = 4
_BLOCKS_PER_STAGE = (3, 4, 6, 3)
# The expansion factor, output channels, block count and stride of each stage of MobileNetV2.
_MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


class Bottleneck(nn.Module):
    """The residual block of ResNet-50."""

    def __init__(self, in_channels: int, width: int, stride: int) -> None:
        super().__init__()
        out_channels = _EXPANSION * width
        self.conv1 = nn.Conv2d(in_channels, width, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, stride, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3 = nn.Conv2d(width, out_channels, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(out_channels)
        projection = [nn.Conv2d(in_channels, out_channels, 1, stride, bias=False), nn.BatchNorm2d(out_channels)]
        self.downsample = nn.Sequential(*projection) if in_channels != out_channels else nn.Sequential()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn1(self.conv1(x)).relu_()
        y = self.bn2(self.conv2(y)).relu_()
        return self.bn3(self.conv3(y)).add_(self.downsample(x)).relu_()


class ResNet50(nn.Module):
    """ResNet-50, with the parameter names of timm/resnet50.a1_in1k."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.pool = nn.MaxPool2d(3, stride=2, padding=1)
        in_channels = 64
        for stage, block_count in enumerate(_BLOCKS_PER_STAGE):
            width = 64 * 2**stage
            blocks = [Bottleneck(in_channels, width, stride=1 if stage == 0 else 2)]
            in_channels = _EXPANSION * width
            blocks += [Bottleneck(in_channels, width, stride=1) for _ in range(block_count - 1)]
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
        self.fc = nn.Linear(in_channels, 1000)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.pool(self.bn1(self.conv1(x)).relu_())
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            x = stage(x)
        return self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


class SkipConnection(nn.Module):
    """The sum of `body` and `shortcut` on one input."""

    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x) + self.shortcut(x)


def _make_normalized_conv(in_channels: int, width: int, window: int, stride: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(in_channels, width, window, stride, window // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(width))


def _make_classifier(in_channels: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(in_channels, 1000))


def build_resnet18() -> nn.Module:
    """Return ResNet-18."""
    model = nn.Sequential(_make_normalized_conv(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
    in_channels = 64
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = width // in_channels
        first, second = _make_normalized_conv(in_channels, width, 3, stride), _make_normalized_conv(width, width, 3)
        shortcut = _make_normalized_conv(in_channels, width, 1, stride) if stride > 1 else nn.Identity()
        body = nn.Sequential(first, nn.ReLU(inplace=True), second)
        model.extend([SkipConnection(body, shortcut), nn.ReLU(inplace=True)])
        in_channels = width
    return model.append(_make_classifier(in_channels))


def build_mobilenet_v2() -> nn.Module:
    """Return MobileNetV2."""
    model, in_channels = nn.Sequential(_make_normalized_conv(3, 32, 3, 2), nn.ReLU6(inplace=True)), 32
    for expansion, out_channels, block_count, first_stride in _MOBILENET_STAGES:
        for stride in (first_stride, *[1] * (block_count - 1)):
            width, body = expansion * in_channels, nn.Sequential()
            if expansion > 1:
                body.extend([_make_normalized_conv(in_channels, width, 1), nn.ReLU6(inplace=True)])
            body.extend([_make_normalized_conv(width, width, 3, stride, groups=width), nn.ReLU6(inplace=True)])
            body.append(_make_normalized_conv(width, out_channels, 1))
            model.append(SkipConnection(body, nn.Identity()) if in_channels == out_channels else body)
            in_channels = out_channels
    return model.extend([_make_normalized_conv(in_channels, 1280, 1), nn.ReLU6(inplace=True), _make_classifier(1280)])


def build_seeded_model(model_factory: Callable[[], nn.Module]) -> nn.Module:
    """Return a model in inference mode, with reproducible random weights and batch normalization statistics."""
    torch.manual_seed(0)
    model = model_factory().eval().requires_grad_(False)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.weight.uniform_(0.8, 1.6)
            module.bias.uniform_(-0.2, 0.2)
            module.running_mean.uniform_(-0.2, 0.2)
            module.running_var.uniform_(0.5, 1.5)
    return model


def load_pretrained_resnet50() -> nn.Module:
    """Return ResNet-50 with the weights of timm/resnet50.a1_in1k, from the Hugging Face Hub."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model = build_seeded_model(ResNet50)
    model.load_state_dict(load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")))
    return model


def export_onnx(model: nn.Module, input_shape: tuple[int, ...], path: Path) -> Path:
    """Write `model` to `path` with a dynamic batch axis and unfolded batch normalization, and return `path`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The TorchScript exporter is deprecated, but needs no additional packages.
        torch.onnx.export(
            model,
            (torch.zeros(input_shape),),
            path,
            dynamo=False,
            opset_version=17,
            input_names=["input"],
            dynamic_axes={"input": {0: "batch"}},
            do_constant_folding=False,
        )
    return path
