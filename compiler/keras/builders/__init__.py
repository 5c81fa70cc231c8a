"""Computations that both layers and functions build from ops. They know nothing of configs."""
