"""Constructions that stand in for layers that Kerasify lacks."""
