"""Questions that rules ask about a graph. Nothing here changes one."""
