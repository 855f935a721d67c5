"""Train a small PyTorch network twice from the same weights: on PyTorch's convolutions, and on clselect's."""

import copy

import torch
from torch import nn

import clselect.torch

STEP_COUNT = 40


def train_model(model: nn.Module, images: torch.Tensor, targets: torch.Tensor) -> list[float]:
    """Fit `model` to map `images` to `targets`, and return the loss of each step."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    losses = []
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(images), targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    torch.manual_seed(0)
    clean_images = nn.functional.interpolate(torch.randn(8, 1, 4, 4), scale_factor=4, mode="bilinear")
    noisy_images = clean_images + 0.2 * torch.randn_like(clean_images)
    denoiser = nn.Sequential(
        nn.Conv2d(1, 8, 4, stride=2, padding=1, padding_mode="reflect"),
        nn.Tanh(),
        nn.ConvTranspose2d(8, 1, 4, stride=2, padding=1),
    )
    converted = clselect.torch.convert_module(copy.deepcopy(denoiser))
    for name, model in (("PyTorch", denoiser), ("clselect", converted)):
        losses = train_model(model, noisy_images, clean_images)
        print(f"{name}: the loss fell from {losses[0]:.6f} to {losses[-1]:.6f}")
