"""Runs as much of the user's Python as a model needs."""
