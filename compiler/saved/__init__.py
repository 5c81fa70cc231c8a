"""The file that `Graph.save` writes; docs/reference/saved-graphs.md describes it."""
