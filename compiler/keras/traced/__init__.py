"""Lowers the functions that TensorFlow traced into a SavedModel. They are read, and never run."""
