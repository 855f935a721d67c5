"""Benchmarks of clselect against other libraries (peers): `python -m benchmarks --help`."""
