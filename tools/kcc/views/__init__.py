"""Ways to look at a graph: the summary, its table of layers, and the page of passes."""
