"""The file that `Graph.save` writes; docs/saved-graphs.md describes it."""
