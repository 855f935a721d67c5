"""Benchmarks a layer's kernels, searches their configs, and exports the results."""
