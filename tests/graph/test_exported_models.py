"""Small versions of the architectures of `python -m benchmarks.zoo`, exported by PyTorch, against ONNX Runtime."""

from functools import partial

import pytest

import clselect as cs
from benchmarks.zoo import architectures
from benchmarks.zoo.__main__ import generate_inputs
from benchmarks.zoo.catalogue import TorchModel
from benchmarks.zoo.comparison import TOLERANCE, compare_model
from benchmarks.zoo.export import export_model

SMALL_MODELS = {
    "espcn": TorchModel(partial(architectures.build_espcn, width=8), (1, 8, 8)),
    "unet-transposed": TorchModel(partial(architectures.UNet, False, width=4, level_count=2), (3, 9, 8)),
    "unet-bilinear": TorchModel(partial(architectures.UNet, True, width=4, level_count=2), (3, 9, 8)),
    "style-transfer": TorchModel(partial(architectures.build_style_transfer, width=4, residual_count=1), (3, 16, 16)),
    "vae-decoder": TorchModel(partial(architectures.build_vae_decoder, 8, level_count=1, group_count=2), (4, 4, 4)),
}


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_exported_model_matches_onnx_runtime(name, tmp_path):
    # The dynamo exporter needs onnxscript, which the test extra does not have.
    export_model(SMALL_MODELS[name], "torchscript-dynamic", path := tmp_path / "model.onnx")
    comparison = compare_model(path, generate_inputs(SMALL_MODELS[name], batch=3), cs.device_info())
    assert comparison.error <= TOLERANCE
    assert not comparison.reference_kernels


def test_exported_detector_selects_no_reference_kernel(tmp_path):
    detector = TorchModel(partial(architectures.Detector, width=4), (3, 64, 64))
    export_model(detector, "torchscript-dynamic", path := tmp_path / "model.onnx")
    report = cs.load_onnx(path, {"x": (3, *detector.input_shape)}, device="nvidia-h200").explain()
    assert report.unsupported == ()
    assert [row.kernel for row in report.rows if row.kernel.endswith(".reference")] == []
