"""The built-in operators. Each module holds a layer, its reference, its generator and its one-call function."""
