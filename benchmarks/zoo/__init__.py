"""Whole models, exported by both PyTorch exporters and compared with ONNX Runtime."""
