"""Gives the weights that lowerings ask for their data: from a file, or from an initializer."""
