"""The passes of `clselect.graph.pipeline`."""
