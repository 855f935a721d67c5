"""The models and their export variants. torch, torchvision, timm and transformers are imported only to build one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import nn

VARIANTS = ("torchscript-static", "dynamo-static", "torchscript-dynamic", "dynamo-dynamic")
"""The exporter, and whether the batch axis is dynamic."""


@dataclass(frozen=True)
class TorchModel:
    """A PyTorch model with one float32 input.

    Attributes:
        build: A function that returns the model.
        input_shape: The shape of the input, without the batch axis.
        is_pretrained: Whether `build` loads trained weights. Otherwise they are randomized.
    """

    build: Callable[[], "nn.Module"]
    input_shape: tuple[int, ...]
    is_pretrained: bool = False


@dataclass(frozen=True)
class PublishedModel:
    """An ONNX file on the Hugging Face Hub, whose inputs are token sequences of shape (batch, `token_count`)."""

    repository: str
    filename: str
    token_count: int


def _call_factory(module: str, name: str, *arguments: Any, **options: Any) -> Any:
    return getattr(import_module(module), name)(*arguments, **options)


def _load_detr() -> "nn.Module":
    from transformers import DetrForObjectDetection

    return DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")


def _load_whisper_encoder() -> "nn.Module":
    from transformers import WhisperModel

    return WhisperModel.from_pretrained("openai/whisper-tiny").get_encoder()


_torchvision = partial(partial, _call_factory, "torchvision.models", "get_model")
_timm = partial(partial, _call_factory, "timm", "create_model")
_local = partial(partial, _call_factory, f"{__package__}.architectures")
_IMAGE = (3, 224, 224)

MODELS: dict[str, TorchModel | PublishedModel] = {
    "espcn": TorchModel(_local("build_espcn"), (1, 128, 128)),
    "unet-transposed": TorchModel(_local("UNet", is_bilinear=False), (3, 128, 128)),
    "unet-bilinear": TorchModel(_local("UNet", is_bilinear=True), (3, 128, 128)),
    "style-transfer": TorchModel(_local("build_style_transfer"), (3, 128, 128)),
    "vae-decoder": TorchModel(_local("build_vae_decoder"), (4, 16, 16)),
    "detector": TorchModel(_local("Detector"), (3, 320, 320)),
    "shufflenet": TorchModel(_torchvision("shufflenet_v2_x1_0"), _IMAGE),
    "ghostnet": TorchModel(_timm("ghostnet_100"), _IMAGE),
    "googlenet": TorchModel(
        _torchvision("googlenet", transform_input=True, aux_logits=False, init_weights=False), _IMAGE
    ),
    "convnext": TorchModel(_torchvision("convnext_tiny"), _IMAGE),
    "mobilevit": TorchModel(_timm("mobilevit_xxs"), (3, 256, 256)),
    "vit": TorchModel(_timm("vit_tiny_patch16_224"), _IMAGE),
    "swin": TorchModel(_torchvision("swin_t"), _IMAGE),
    "deeplabv3": TorchModel(_torchvision("deeplabv3_mobilenet_v3_large", weights_backbone=None), (3, 256, 256)),
    "whisper-encoder": TorchModel(_load_whisper_encoder, (80, 3000), is_pretrained=True),
    "detr": TorchModel(_load_detr, (3, 320, 320), is_pretrained=True),
    "minilm": PublishedModel("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", token_count=128),
}


def get_export_path(directory: Path, name: str, variant: str) -> Path:
    """Return the path of a variant's ONNX file in `directory`."""
    return directory / f"{name}.{variant}.onnx"
