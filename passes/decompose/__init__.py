"""Rules that spell an op with simpler ones, for targets that lack it."""
