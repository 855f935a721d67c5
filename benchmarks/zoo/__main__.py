"""Export whole models with both PyTorch exporters, and compare each with ONNX Runtime. Exit with 1 if one fails."""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

import clselect as cs

from .catalogue import MODELS, VARIANTS, PublishedModel, TorchModel, get_export_path
from .comparison import Comparison, compare_model

_VOCABULARY_RANGE = (1000, 20000)


def generate_inputs(model: TorchModel | PublishedModel, batch: int) -> dict[str, np.ndarray]:
    """Return reproducible inputs. Each token sequence ends in a different amount of padding."""
    rng = np.random.default_rng(0)
    if isinstance(model, TorchModel):
        return {"x": rng.standard_normal((batch, *model.input_shape), np.float32)}
    token_ids = rng.integers(*_VOCABULARY_RANGE, (batch, model.token_count))
    mask = np.arange(model.token_count) < rng.integers(model.token_count // 2, model.token_count, (batch, 1))
    return {"input_ids": token_ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(token_ids)}


def find_model_path(name: str, variant: str, directory: Path) -> Path:
    """Return the ONNX file of a variant. All variants of a published model share one file, which is downloaded."""
    if isinstance(model := MODELS[name], TorchModel):
        return get_export_path(directory, name, variant)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model.repository, model.filename))


def format_comparison(comparison: Comparison) -> str:
    """Return the cells of one line of the results."""
    cells = [
        "ok" if comparison.is_passing else "FAILED",
        f"error {comparison.error:.0e}",
        f"{comparison.step_count} steps",
    ]
    if comparison.seconds:
        own, peer = comparison.seconds
        cells.append(f"{own * 1e3:.1f} ms, ONNX Runtime {peer * 1e3:.1f} ms, {peer / own:.2f}x")
    return "  ".join([*cells, *sorted(comparison.reference_kernels)])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.zoo", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--batch", type=int, default=3, help="the batch size of the dynamic variants")
    parser.add_argument("--rounds", type=int, default=0, help="the number of rounds to time each model for")
    parser.add_argument("--device", help="cpu, gpu or a substring of a device name")
    parser.add_argument(
        "--directory", type=Path, default=user_cache_path("clselect-zoo"), help="the cache of exported models"
    )
    parser.add_argument(
        "--export-python",
        default=sys.executable,
        help="an interpreter with torch, torchvision, timm, transformers and onnxscript, for the missing exports",
    )
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    directory, device = arguments.directory.resolve(), cs.device_info(arguments.device)
    failure_count = 0
    for name in arguments.models:
        paths = {variant: find_model_path(name, variant, directory) for variant in arguments.variants}
        if not all(path.exists() for path in paths.values()):
            command = ["-m", f"{__package__}.export", directory, "--models", name, "--variants", *paths]
            subprocess.run([arguments.export_python, *command], check=True)
        for variant, path in paths.items():
            inputs = generate_inputs(MODELS[name], arguments.batch if variant.endswith("dynamic") else 1)
            try:
                comparison = compare_model(path, inputs, device, arguments.rounds)
            except (cs.Error, ValueError) as error:
                is_passing, result = False, f"FAILED  {error}"
            else:
                is_passing, result = comparison.is_passing, format_comparison(comparison)
            failure_count += not is_passing
            print(f"{name:16}{variant:21}{result}", flush=True)
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
