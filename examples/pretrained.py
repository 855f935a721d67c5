"""Helpers for the ResNet-18 examples: the weights of timm/resnet18.a1_in1k, and image preprocessing."""

from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file
from skimage import data

IMAGENET_MEAN = np.float32([0.485, 0.456, 0.406])
IMAGENET_STD = np.float32([0.229, 0.224, 0.225])
BATCH_NORM_EPSILON = 1e-5


def load_weights(path: Path | None = None) -> dict[str, np.ndarray]:
    """Load the weights from the safetensors file `path`, or by default from the Hugging Face Hub (47 MB, cached)."""
    return load_file(path or hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def load_photograph(path: Path | None = None) -> np.ndarray:
    """Return the normalized center crop of an image, of shape (1, 224, 224, 3). The default is scikit-image's cat."""
    image = ImageOps.exif_transpose(Image.open(path)) if path else Image.fromarray(data.chelsea())
    pixels = np.asarray(ImageOps.fit(image.convert("RGB"), (224, 224), bleed=0.025), np.float32)
    return ((pixels / 255 - IMAGENET_MEAN) / IMAGENET_STD)[None]


def fold_batch_norm(weights: dict[str, np.ndarray], conv_name: str, norm_name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and bias of convolution `conv_name`, with the batch normalization `norm_name` folded in."""
    scale = weights[f"{norm_name}.weight"] / np.sqrt(weights[f"{norm_name}.running_var"] + BATCH_NORM_EPSILON)
    w = weights[f"{conv_name}.weight"] * scale[:, None, None, None]
    bias = weights[f"{norm_name}.bias"] - weights[f"{norm_name}.running_mean"] * scale
    return w, bias
