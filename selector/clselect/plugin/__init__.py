"""The plugin system: hook specifications, and the registries of kernels and operators."""
