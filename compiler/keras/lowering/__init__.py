"""Walks the calls of a model and runs the lowering of each layer."""
