"""Quantisation to int8. Only `options` and `steps` are imported by a compile that has none."""
