"""Normalizes the configs of every generation of Keras to one form."""
