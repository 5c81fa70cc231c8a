"""Rewrites that only Kerasify needs."""
