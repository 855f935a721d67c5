"""Kernel selection, from a layer and a SelectionContext to a schedule. Nothing here compiles or allocates."""
