"""Rules that make a graph simpler, on any target."""
