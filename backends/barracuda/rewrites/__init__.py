"""Rewrites that only Barracuda needs."""
