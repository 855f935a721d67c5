"""Device-independent descriptions: layers, operands, keys, post-ops, dispatch data and settings."""
