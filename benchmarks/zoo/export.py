"""Export models to ONNX files, except those that exist. This module does not import clselect."""

import argparse
import warnings
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import torch
from torch import nn

from .catalogue import MODELS, VARIANTS, TorchModel, get_export_path

_TORCHSCRIPT_OPSET = 17
_DYNAMIC_EXAMPLE_BATCH = 2  # torch.export specializes a dimension of size 1.
_CALIBRATION_BATCH = 4


class TensorOutputs(nn.Module):
    """A wrapper that turns a model's dict of outputs into a tuple of its first two tensors."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor | tuple[torch.Tensor, ...]:
        outputs = self.model(x)
        return tuple(outputs.values())[:2] if isinstance(outputs, Mapping) else outputs


def randomize_parameters(model: nn.Module, input_shape: tuple[int, ...]) -> None:
    """Make every layer affect the output: replace uniform parameters, and measure batch normalization statistics."""
    for name, parameter in model.named_parameters():
        if parameter.min() == parameter.max():
            parameter.uniform_(*((-0.2, 0.2) if name.endswith("bias") else (0.5, 1.0)))
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    if not norms:
        return
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    # Images of different contrast keep the variance of globally pooled features away from zero.
    contrast = torch.linspace(0.5, 1.5, _CALIBRATION_BATCH).view(-1, 1, 1, 1)
    model(contrast * torch.randn(_CALIBRATION_BATCH, *input_shape))
    model.eval()
    for norm in norms:
        norm.running_var.add_(0.1 * norm.running_var.mean())


@cache
def build_model(description: TorchModel) -> nn.Module:
    """Return a model in inference mode, with reproducible weights."""
    torch.manual_seed(0)
    model = description.build().eval().requires_grad_(False)
    if not description.is_pretrained:
        randomize_parameters(model, description.input_shape)
    return TensorOutputs(model).eval()


def export_model(description: TorchModel, variant: str, path: Path) -> None:
    """Write one variant of a model to `path`. Its input is named "x"."""
    exporter, batch_kind = variant.split("-")
    is_dynamic = batch_kind == "dynamic"
    example = torch.zeros(_DYNAMIC_EXAMPLE_BATCH if is_dynamic else 1, *description.input_shape)
    if exporter == "dynamo":
        dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},) if is_dynamic else None
        options = {"dynamo": True, "dynamic_shapes": dynamic_shapes, "external_data": False, "verbose": False}
    else:
        dynamic_axes = {"x": {0: "batch"}} if is_dynamic else None
        options = {"dynamo": False, "dynamic_axes": dynamic_axes, "opset_version": _TORCHSCRIPT_OPSET}
    partial_path = path.with_suffix(".partial.onnx")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(build_model(description), (example,), partial_path, input_names=["x"], **options)
    partial_path.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.zoo.export", description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    for variant in arguments.variants:
        for name in arguments.models:
            description, path = MODELS[name], get_export_path(arguments.directory, name, variant)
            if isinstance(description, TorchModel) and not path.exists():
                try:
                    export_model(description, variant, path)
                except Exception as error:  # The exporters have no common exception type.
                    print(f"cannot export {name} as {variant}: {type(error).__name__}: {error}", flush=True)


if __name__ == "__main__":
    main()
