"""Sequential and functional models, as the user's code puts them together."""
